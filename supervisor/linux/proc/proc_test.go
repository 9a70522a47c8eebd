package proc

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// The tests share one reaper and look at all its descendants, so none runs in parallel.
var theReaper = sync.OnceValues(NewReaper)

const partVariable = "PROC_TEST_PART"

// init plays the parts that no shell can. It runs on the first thread.
func init() {
	switch os.Getenv(partVariable) {
	case "headless":
		go time.Sleep(time.Hour)
		_, _, _ = unix.Syscall(unix.SYS_EXIT, 0, 0, 0) // this thread alone
	case "secretive":
		err := HideSecrets()
		dumpable, _ := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)
		fmt.Println(err, dumpable, os.Getenv(partVariable))
		time.Sleep(time.Hour)
	case "starter":
		os.Exit(showChildsMask())
	}
}

func reaper(t *testing.T) *Reaper {
	t.Helper()
	r, err := theReaper()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		KillAll()
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		if err := r.WaitChildless(ctx); err != nil {
			t.Errorf("processes are left: %v", ListProcesses())
		}
	})
	return r
}

func start(t *testing.T, args ...string) (*Process, *bufio.Reader) {
	t.Helper()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = reader.Close() })
	defer func() { _ = writer.Close() }()
	_ = reader.SetReadDeadline(time.Now().Add(time.Minute))
	p, err := reaper(t).Start(Command{Args: args, Env: os.Environ(), Stdout: writer, Stderr: writer})
	if err != nil {
		t.Fatal(err)
	}
	return p, bufio.NewReader(reader)
}

func readPid(t *testing.T, output io.Reader) (pid int) {
	t.Helper()
	if _, err := fmt.Fscanln(output, &pid); err != nil {
		t.Fatal(err)
	}
	return pid
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waiting for " + what)
		}
	}
}

func TestNoStatusIsLostAmongQuickChildrenAndOrphans(t *testing.T) {
	r := reaper(t)
	var starters sync.WaitGroup
	for code := range 8 {
		starters.Go(func() {
			for range 25 {
				p, err := r.Start(Command{Args: []string{"sh", "-c", "true & exit " + strconv.Itoa(code)}, Stdout: os.Stderr, Stderr: os.Stderr})
				if err != nil {
					t.Error(err)
				} else if status := p.Wait(); status != (ExitStatus{Code: code}) {
					t.Errorf("got %s, want exit code %d", status, code)
				}
			}
		})
	}
	starters.Wait()
}

func TestAnAdoptedOrphansStatusIsKept(t *testing.T) {
	parent, output := start(t, "sh", "-c", "sleep 600 & echo $!; wait")
	orphan := reaper(t).WatchDescendant(readPid(t, output))
	parent.Signal(syscall.SIGKILL)
	parent.Wait()
	if _, reaped := orphan.TryWait(); reaped {
		t.Fatal("a live orphan counts as ended")
	}
	orphan.Signal(syscall.SIGTERM)
	if status := orphan.Wait(); status.ShellCode() != 143 {
		t.Errorf("got %s, want SIGTERM", status)
	}
}

func TestUnwatchRemovesOnlyItsOwnEntry(t *testing.T) {
	_, output := start(t, "sh", "-c", "true & wait; echo $!")
	pid := readPid(t, output)
	r := reaper(t)
	isWatched := func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.watched[pid] != nil
	}
	previous, current := r.WatchDescendant(pid), r.WatchDescendant(pid)
	if previous.Unwatch(); !isWatched() {
		t.Error("Unwatch removed the entry of a later process with the same pid")
	}
	if current.Unwatch(); isWatched() {
		t.Error("the entry remains after Unwatch")
	}
}

// As after "docker exec", nothing tells the reaper that it has a child again.
func TestAChildThatComesUnannouncedIsReaped(t *testing.T) {
	if !reaper(t).IsChildless() {
		t.Fatalf("processes are left: %v", ListProcesses())
	}
	for range 20 {
		pid, err := syscall.ForkExec("/bin/sh", []string{"sh", "-c", ":"}, nil)
		if err != nil {
			t.Fatal(err)
		}
		eventually(t, "it to be reaped", func() bool { return unix.Kill(pid, 0) == unix.ESRCH })
	}
}

func TestPathIsSearchedAsExecvpDoes(t *testing.T) {
	denied, allowed := t.TempDir(), t.TempDir()
	if err := errors.Join(
		os.WriteFile(filepath.Join(denied, "tool"), nil, 0o644),
		os.WriteFile(filepath.Join(allowed, "tool"), []byte(`exit "$1"`), 0o755), // with no "#!"
	); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", denied+":"+allowed)
	if p, _ := start(t, "tool", "5"); p.Wait().Code != 5 {
		t.Errorf("got %s, want the second directory's script to run", p.Wait())
	}
	t.Setenv("PATH", denied)
	for name, want := range map[string]error{"tool": syscall.EACCES, "other": syscall.ENOENT, "": syscall.ENOENT} {
		if _, err := reaper(t).Start(Command{Args: []string{name}, Stdout: os.Stderr, Stderr: os.Stderr}); !errors.Is(err, want) {
			t.Errorf("starting %q: got %v, want %v", name, err, want)
		}
	}
}

func TestOthersAreOnlyDescendantsAndKillOthersEndsThemAll(t *testing.T) {
	_, output := start(t, "sh", "-c", "setsid sh -c 'sleep 600 & echo $!; wait' &")
	grandchild := readPid(t, output)
	others := ListProcesses()
	if len(others) > 3 || !slices.ContainsFunc(others, func(e Entry) bool { return e.Pid == grandchild }) {
		t.Fatalf("got %v, want the two shells at most, and %d", others, grandchild)
	}
	KillAll()
	eventually(t, "all to end", reaper(t).IsChildless)
}

func TestAProcessWhoseFirstThreadHasEndedIsStillAlive(t *testing.T) {
	t.Setenv(partVariable, "headless")
	p, _ := start(t, os.Args[0])
	eventually(t, "the thread to end", func() bool {
		_, fields := readStat(strconv.Itoa(p.Pid))
		return len(fields) > 0 && string(fields[0]) == "Z"
	})
	defer p.Signal(syscall.SIGKILL)
	if others := ListProcesses(); len(others) != 1 {
		t.Errorf("got %v, want process %d", others, p.Pid)
	}
}

func TestAZombieIsGoneButNotCollected(t *testing.T) {
	parent, output := start(t, "sh", "-c", "sleep 600 & echo $!; exec sleep 600")
	pid := readPid(t, output)
	eventually(t, "the shell to become a program that never reaps", func() bool {
		entry, _ := readEntry(parent.Pid)
		return entry.HasName("sleep")
	})
	_ = unix.Kill(pid, unix.SIGKILL)
	WaitForExit(pid)
	WaitUntilReaped(pid, 10*time.Millisecond)
	if _, alive := readEntry(pid); alive || unix.Kill(pid, 0) != nil {
		t.Fatal("it is no zombie")
	}
	parent.Signal(syscall.SIGKILL)
	WaitUntilReaped(pid, time.Minute)
	if unix.Kill(pid, 0) == nil {
		t.Error("it is still there")
	}
}

func TestHiddenSecretsStayReadableToOurselvesOnly(t *testing.T) {
	t.Setenv(partVariable, "secretive")
	p, output := start(t, os.Args[0])
	if line, _ := output.ReadString('\n'); line != "<nil> 0 secretive\n" {
		t.Errorf("error, dumpable and variable: %q", line)
	}
	// Only root can still open it.
	if environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", p.Pid)); bytes.Contains(environ, []byte("secretive")) {
		t.Error("the environment can be read")
	}
}

func TestWatchDirMissesNoFileEvenInADirectoryThatComesLater(t *testing.T) {
	for name, dir := range map[string]string{"watched": t.TempDir(), "polled": filepath.Join(t.TempDir(), "later")} {
		stop := make(chan struct{})
		loop := WatchDir(dir, stop, sync.OnceFunc(func() { close(stop) }))
		if err := os.MkdirAll(filepath.Join(dir, "new"), 0o755); err != nil {
			t.Fatal(err)
		}
		loop()
		select {
		case <-stop:
		default:
			t.Errorf("%s: the loop ended with no change", name)
		}
	}
}

// A process chooses its own name, and so could pose as a zombie or as another's child.
func FuzzParseStat(f *testing.F) {
	for _, name := range []string{"", "sleep", "a) Z 1 (b", "((", "))", "new\nline", "\xff \x00"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		parseStat([]byte(name)) // whatever it is, it must not panic
		got, fields := parseStat([]byte("7 (" + name + ") S 42 7\n"))
		if rest := string(bytes.Join(fields, []byte(" "))); got != name || rest != "S 42 7" {
			t.Errorf("got name %q and fields %q", got, rest)
		}
	})
}
