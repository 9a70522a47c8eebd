package proc

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// A thread that is not locked runs any goroutine, and so could be the one that a dead volume holds up.
func TestTheMainThreadRunsNoOtherGoroutine(t *testing.T) {
	stacks := make([]byte, 1<<20)
	stacks = stacks[:runtime.Stack(stacks, true)]
	if !regexp.MustCompile(`(?m)^goroutine 1 .*locked to thread`).Match(stacks) {
		t.Error("the main goroutine does not hold its thread")
	}
}

func TestAChildsParentThreadRunsNoOtherGoroutine(t *testing.T) {
	child, _ := start(t, "sleep", "600")
	reaper(t).forker.run(func() {
		const lookAtThisThreadsChildren = unix.WEXITED | unix.WNOHANG | unix.WNOWAIT | unix.WNOTHREAD
		if err := unix.Waitid(unix.P_PID, child.Pid, new(unix.Siginfo), lookAtThisThreadsChildren, nil); err != nil {
			t.Errorf("the forker is not the child's parent: %v", err)
		}
		if !regexp.MustCompile(`^goroutine .*locked to thread`).Match(debug.Stack()) {
			t.Error("the forker does not hold its thread")
		}
	})
}

// showChildsMask is the part of a program that prints the signals that its child has blocked.
func showChildsMask() int {
	code, err := RunAsInit([]string{"grep", "SigBlk", "/proc/self/status"}, new(Signals))
	if err != nil {
		fmt.Println(err)
	}
	return code
}

func TestAChildInheritsNoSignalThatWasBlockedAtOurStart(t *testing.T) {
	reaper(t)
	t.Setenv(partVariable, "starter")
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = reader.Close() }()

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var blocked, old unix.Sigset_t
	blocked.Val[0] = 1<<(unix.SIGTERM-1) | 1<<(unix.SIGUSR1-1)
	if err := unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, &old); err != nil {
		t.Fatal(err)
	}
	_, err = syscall.ForkExec(os.Args[0], os.Args[:1], &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, writer.Fd(), 2}})
	if err := errors.Join(err, unix.PthreadSigmask(unix.SIG_SETMASK, &old, nil), writer.Close()); err != nil {
		t.Fatal(err)
	}
	if text, _ := io.ReadAll(reader); string(text) != "SigBlk:\t0000000000000000\n" {
		t.Errorf("got %q", text)
	}
}
