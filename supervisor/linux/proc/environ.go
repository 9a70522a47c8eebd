package proc

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// HideSecrets makes this process's memory and environment unreadable to other processes of the same user.
// The Go runtime keeps a private copy of the environment.
func HideSecrets() error {
	// The wipe comes first, because the prctl revokes the access to /proc/self that it needs.
	err := errors.Join(wipeEnvironment(), unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
	if err != nil {
		return fmt.Errorf("cannot hide the environment from jobs: %w", err)
	}
	return nil
}

// ListAncestorsAndSiblings lists the processes that may have inherited the same environment as this one: its ancestors
// and PID 1, and the processes that those started. It excludes "docker exec" and exec probes, whose parent is outside
// the PID namespace.
func ListAncestorsAndSiblings() (ancestors, siblings []Entry) {
	ownAncestry := slices.DeleteFunc(listAncestry(os.Getpid()), func(e Entry) bool { return e.Pid == 1 && os.Getpid() != 1 })
	if len(ownAncestry) == 0 {
		return nil, nil
	}
	oldestAncestor := ownAncestry[len(ownAncestry)-1] // an older process could have inherited the environment only from PID 1
	for _, pid := range listPIDs() {
		switch ancestry := listAncestry(pid); {
		case len(ancestry) == 0 || pid == os.Getpid():
		case pid == 1 || slices.ContainsFunc(ownAncestry, func(e Entry) bool { return e.Pid == pid }):
			ancestors = append(ancestors, ancestry[0])
		case ancestry[0].startTicks >= oldestAncestor.startTicks && slices.ContainsFunc(ancestry, func(e Entry) bool { return e.Pid == 1 || e.Pid == oldestAncestor.Pid }):
			siblings = append(siblings, ancestry[0])
		}
	}
	return ancestors, siblings
}

// listAncestry returns the process pid followed by its ancestors.
func listAncestry(pid int) (ancestry []Entry) {
	for entry, isRunning := readEntry(pid); isRunning; entry, isRunning = readEntry(entry.ParentPid) {
		ancestry = append(ancestry, entry)
	}
	return ancestry
}

func (e Entry) String() string { return fmt.Sprintf("%s (PID %d)", e.name, e.Pid) }

// wipeEnvironment zeroes the memory behind /proc/self/environ, which os.Unsetenv does not modify.
func wipeEnvironment() error {
	environ, err := os.ReadFile("/proc/self/environ")
	if err != nil {
		return err
	}
	memory, err := os.Open("/proc/self/mem")
	if err != nil {
		return err
	}
	defer func() { _ = memory.Close() }()
	// Reading through the file turns a wrong address into an error instead of a crash. gVisor's file is not writable.
	start, actual := findEnvironmentAddress(), make([]byte, len(environ))
	if _, err := memory.ReadAt(actual, int64(uintptr(start))); err != nil || !bytes.Equal(actual, environ) {
		return errors.New("the environment block is not at the expected address")
	}
	clear(unsafe.Slice((*byte)(start), len(environ)))
	return nil
}

// findEnvironmentAddress returns the address of the first environment variable.
func findEnvironmentAddress() unsafe.Pointer {
	const envStartField = 50 - 3                               // proc_pid_stat(5)
	arguments := unsafe.Pointer(unsafe.StringData(os.Args[0])) // Go does not copy the arguments
	if _, fields := readStat("self"); len(fields) > envStartField && parseInt(fields[envStartField]) > 0 {
		return unsafe.Add(arguments, parseInt(fields[envStartField])-int(uintptr(arguments)))
	}
	// gVisor reports 0 in that field. The environment follows the arguments.
	return unsafe.Add(arguments, len(strings.Join(os.Args, "\x00"))+1)
}
