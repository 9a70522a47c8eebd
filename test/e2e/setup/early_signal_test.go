package setup

import (
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// The Go runtime traces each package that it initialises. On a pipe that holds one write, it can get no further than its reader.
func TestAStopSignalIsHeardBeforeTheLibrariesAreInitialised(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT} {
		fixture.RunSubtest(t, signal.String(), sim.PlatformGitHub, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			var ends [2]int
			fixture.Must(t, unix.Pipe2(ends[:], unix.O_DIRECT|unix.O_CLOEXEC))
			_, err := unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, 1)
			fixture.Must(t, err)
			reader, writer := os.NewFile(uintptr(ends[0]), "trace"), os.NewFile(uintptr(ends[1]), "stderr")
			t.Cleanup(func() { _ = reader.Close() })
			spec := r.NewSpec("ONEJOB_STOP_TIMEOUT=2m")
			spec.Command, spec.Stderr = []string{"/bin/sh", "-c", `GODEBUG=inittrace=1 exec "$0"`, spec.Command[0]}, writer
			c := r.Run(spec)
			_ = writer.Close()

			for trace, write := "", make([]byte, os.Getpagesize()); !strings.Contains(trace, "init os @"); {
				n, err := reader.Read(write)
				fixture.Must(t, err)
				trace += string(write[:n])
			}
			c.Signal(signal)
			go func() { _, _ = io.Copy(io.Discard, reader) }()
			if c.AssertExit(0); c.WaitForReport().Outcome != "stopped" {
				t.Errorf("the report is %+v", c.WaitForReport())
			}
			r.AssertPool()
		})
	}
}
