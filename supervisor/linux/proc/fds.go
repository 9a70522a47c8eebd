package proc

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// ListOpenFiles lists the paths that process pid has open, without accessing them.
// Without CAP_SYS_PTRACE, which a container's root lacks, the functions in this file must run as the process's user.
func ListOpenFiles(pid int) (paths []string) {
	entries, _ := os.ReadDir(formatFDDir(pid)) // the process can exit at any time
	for _, entry := range entries {
		if path, err := os.Readlink(formatFDDir(pid) + entry.Name()); err == nil {
			paths = append(paths, path)
		}
	}
	return paths
}

// WriteToChildOutput writes text, without blocking, to the stderr or stdout of child, and reports whether it succeeded.
// It writes only to a pipe that child shares with its parent, so a redirection cannot make it write to another file.
func WriteToChildOutput(child Entry, text string) bool {
	parentFiles := ListOpenFiles(child.ParentPid)
	return slices.ContainsFunc([]string{"2", "1"}, func(stream string) bool {
		// O_PATH has no side effects, and pins the file between the check and the write.
		pinnedFD, err := unix.Open(formatFDDir(child.Pid)+stream, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return false
		}
		defer func() { _ = unix.Close(pinnedFD) }()
		path := formatFDDir(os.Getpid()) + strconv.Itoa(pinnedFD)
		if name, _ := os.Readlink(path); !strings.HasPrefix(name, "pipe:") || !slices.Contains(parentFiles, name) {
			return false
		}
		pipe, err := unix.Open(path, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err == nil {
			_, err = unix.Write(pipe, []byte(text))
			_ = unix.Close(pipe)
		}
		return err == nil
	})
}

func formatFDDir(pid int) string { return "/proc/" + strconv.Itoa(pid) + "/fd/" }

// OpenStdoutPipe opens, as an additional reader, the pipe that is the stdout of process pid.
func OpenStdoutPipe(pid int) (*os.File, error) {
	if target, _ := os.Readlink(formatFDDir(pid) + "1"); !strings.HasPrefix(target, "pipe:") {
		return nil, os.ErrNotExist
	}
	return os.OpenFile(formatFDDir(pid)+"1", os.O_RDONLY|syscall.O_NONBLOCK, 0)
}
