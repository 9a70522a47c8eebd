package proc

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"onejob/supervisor/hint"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Entry is a process in the process table.
type Entry struct {
	Pid, ParentPid int
	ResidentBytes  int64
	name           string
	startTicks     int
}

// CompareByStartTime orders processes from oldest to newest.
func CompareByStartTime(a, b Entry) int { return cmp.Or(a.startTicks-b.startTicks, a.Pid-b.Pid) }

// HasName reports whether the file name of the process's executable is name.
func (e Entry) HasName(name string) bool {
	const maxNameLength = 15 // the kernel truncates the name to this length
	return e.name == name[:min(len(name), maxNameLength)]
}

// IsProtectedFrom reports whether uid lacks the permission to signal the process.
func (e Entry) IsProtectedFrom(uid uint32) bool {
	status, _ := os.ReadFile(fmt.Sprint("/proc/", e.Pid, "/status")) // the process can exit at any time
	_, ids, _ := strings.Cut(string(status), "\nUid:")
	var realUID, effectiveUID, savedUID uint32
	_, err := fmt.Sscan(ids, &realUID, &effectiveUID, &savedUID)
	return err == nil && uid != 0 && uid != realUID && uid != savedUID
}

// CheckProcMount returns an error unless /proc belongs to this PID namespace, because its pids are used to send signals.
func CheckProcMount() error {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return hint.Wrap(errors.New("cannot list processes: /proc is missing or belongs to another PID namespace"), "mount a new /proc")
	}
	return nil
}

// ListProcesses lists the processes that onejob may terminate: as PID 1, all others in the container; otherwise its descendants.
func ListProcesses() []Entry {
	self := os.Getpid()
	var all []Entry
	children := map[int][]Entry{}
	for _, pid := range listPIDs() {
		if entry, isRunning := readEntry(pid); isRunning && pid != self {
			all = append(all, entry)
			children[entry.ParentPid] = append(children[entry.ParentPid], entry)
		}
	}
	if self == 1 {
		return all
	}
	descendants := children[self]
	for i := 0; i < len(descendants); i++ {
		descendants = append(descendants, children[descendants[i].Pid]...)
	}
	return descendants
}

// MatchDescendants returns a predicate that matches each process for which isAncestor is true, and its descendants.
func MatchDescendants(isAncestor func(Entry) bool) func(Entry) bool {
	table := map[int]Entry{}
	for _, p := range ListProcesses() {
		table[p.Pid] = p
	}
	return func(p Entry) bool {
		// The loop is bounded, because a reused pid could form a cycle.
		for range len(table) + 1 {
			if isAncestor(p) {
				return true
			}
			parent, ok := table[p.ParentPid]
			if !ok {
				break
			}
			p = parent
		}
		return false
	}
}

// ListZombies lists the children of parent that have exited and have not been reaped.
func ListZombies(parent int) (zombies []Entry) {
	for _, pid := range listPIDs() {
		if entry, isRunning := readEntry(pid); !isRunning && entry.ParentPid == parent {
			zombies = append(zombies, entry)
		}
	}
	return zombies
}

func listPIDs() (all []int) {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	names, _ := dir.Readdirnames(-1) // a partial list is still useful
	_ = dir.Close()
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			all = append(all, pid)
		}
	}
	return all
}

func readEntry(pid int) (entry Entry, isRunning bool) {
	const state, parentPid, threads, started, pages = 0, 1, 17, 19, 21 // fields 3, 4, 20, 22 and 24 of proc_pid_stat(5)
	name, fields := readStat(strconv.Itoa(pid))
	if len(fields) <= pages {
		return Entry{}, false
	}
	// The state is that of the main thread, which other threads can outlive.
	isRunning = !bytes.ContainsAny(fields[state], "ZX") || parseInt(fields[threads]) > 1
	memory := int64(parseInt(fields[pages])) * int64(os.Getpagesize())
	return Entry{Pid: pid, ParentPid: parseInt(fields[parentPid]), ResidentBytes: memory, name: name, startTicks: parseInt(fields[started])}, isRunning
}

func parseInt(field []byte) int {
	value, _ := strconv.Atoi(string(field)) // the kernel's output is always valid
	return value
}

// readStat returns the name in /proc/PID/stat, and the fields that follow it.
func readStat(pid string) (name string, fields [][]byte) {
	stat, _ := os.ReadFile("/proc/" + pid + "/stat") // the process can exit at any time
	return parseStat(stat)
}

func parseStat(stat []byte) (name string, fields [][]byte) {
	// The name can contain spaces and parentheses.
	open, closing := bytes.IndexByte(stat, '('), bytes.LastIndexByte(stat, ')')
	if open < 0 || closing < open {
		return "", nil
	}
	return string(stat[open+1 : closing]), bytes.Fields(stat[closing+1:])
}

// SignalAllExcept sends signal to each process of ListProcesses for which isExcluded (unless nil) is false.
func SignalAllExcept(signal syscall.Signal, isExcluded func(Entry) bool) {
	for _, entry := range ListProcesses() {
		if isExcluded == nil || !isExcluded(entry) {
			_ = unix.Kill(entry.Pid, signal) // the process may have exited, or belong to another user
		}
	}
}

// SignalAll sends signal to each process of ListProcesses. As PID 1, it is atomic with respect to fork.
func SignalAll(signal syscall.Signal) {
	if os.Getpid() == 1 {
		_ = unix.Kill(-1, signal)
	} else {
		SignalAllExcept(signal, nil)
	}
}

// KillAll kills each process of ListProcesses, including any that are forked during the call.
func KillAll() {
	if os.Getpid() == 1 {
		_ = unix.Kill(-1, syscall.SIGKILL)
		return
	}
	KillAllExcept(func(Entry) bool { return false })
}

// KillAllExcept is KillAll for the processes for which isExcluded is false. A process that forks fast enough can escape it.
func KillAllExcept(isExcluded func(Entry) bool) {
	const maxPasses = 10 // bounded, because another user's process cannot be killed
	killed := map[int]bool{}
	for range maxPasses {
		previousCount := len(killed)
		SignalAllExcept(syscall.SIGKILL, func(e Entry) bool {
			wasKilled := killed[e.Pid]
			killed[e.Pid] = true
			return wasKilled || isExcluded(e)
		})
		if len(killed) == previousCount {
			return
		}
	}
}
