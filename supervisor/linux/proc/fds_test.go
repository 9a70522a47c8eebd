package proc

import (
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestWritingAsAChildDoesNotWaitForAFullPipe(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = reader.Close(), writer.Close() }()
	pid, err := syscall.ForkExec("/bin/sleep", []string{"sleep", "600"}, &syscall.ProcAttr{Files: []uintptr{0, writer.Fd(), writer.Fd()}})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = syscall.Kill(pid, syscall.SIGKILL); _, _ = syscall.Wait4(pid, nil, 0, nil) }()

	child, line, lines := Entry{Pid: pid, ParentPid: os.Getpid()}, strings.Repeat("x", 299)+"\n", 0
	for WriteToChildOutput(child, line) {
		lines++
	}
	got := make([]byte, CountUnreadBytes(reader))
	if _, err := io.ReadFull(reader, got); err != nil || lines == 0 || string(got) != strings.Repeat(line, lines) {
		t.Errorf("read %d bytes after %d lines (%v), want only whole lines", len(got), lines, err)
	}
}
