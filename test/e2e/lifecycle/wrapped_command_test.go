package lifecycle

import (
	"bufio"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestACommandsEndBecomesTheExitCode(t *testing.T) {
	type end struct {
		command []string
		code    int
	}
	runTableOn(t, sim.PlatformAzure, map[string]end{
		"0":              {[]string{"true"}, 0},
		"42":             {[]string{"sh", "-c", "exit 42"}, 42},
		"255 after --":   {[]string{"--", "sh", "-c", "exit 255"}, 255},
		"TERM":           {[]string{"sh", "-c", "kill -TERM $$"}, 143},
		"KILL":           {[]string{"sh", "-c", "kill -KILL $$"}, 137},
		"not in PATH":    {[]string{"no-such-program"}, 127},
		"no such file":   {[]string{"/no/such/program"}, 127},
		"not executable": {[]string{"/etc/passwd"}, 126},
		"a directory":    {[]string{"/etc"}, 126},
		"with a daemon":  {[]string{"sh", "-c", daemon + " & exit 9"}, 9},
	}, func(t *testing.T, r *fixture.Fixture, e end) {
		c := r.Run(r.NewSpec().WithArgs(e.command...))
		c.AssertExit(e.code)
		assertEqual(t, "requests", len(r.Service.Calls()), 0)
		if e.code == 126 || e.code == 127 {
			fixture.AssertContains(t, c.Output(), e.command[0])
		}
	})
}

func TestACommandGetsEverySignal(t *testing.T) {
	r := newFixture(t, sim.PlatformAzure)
	signals := []syscall.Signal{
		syscall.SIGHUP, sigINT, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGPIPE, syscall.SIGALRM,
		syscall.SIGCONT, syscall.SIGTSTP, syscall.SIGWINCH, syscall.SIGPWR, 37,
	}
	script := ""
	for _, signal := range signals {
		script += fmt.Sprintf("trap 'echo got %d' %[1]d\n", signal)
	}
	c := r.Run(r.NewSpec().WithArgs("sh", "-c", script+"sleep 600 & echo ready; while :; do wait; done"))
	untilOutput(r, c, "ready")
	for _, signal := range signals {
		c.Signal(signal)
		untilOutput(r, c, "got "+strconv.Itoa(int(signal)))
	}
	c.Signal(sigTERM)
	c.AssertExit(143)
}

func TestACommandsOrphansAreReaped(t *testing.T) {
	r := newFixture(t, sim.PlatformAzure)
	latch := r.NewJobBarrier()
	c := r.Run(r.NewSpec().WithArgs("sh", "-c", makeOrphans+"; "+latch.Script()))
	latch.WaitUntilReached()
	r.PollUntil("the zombies to be reaped", func() bool { return zombies(c) == 0 })
	latch.Release()
	c.AssertExit(0)
}

func openTerminal(t *testing.T) (keyboard, terminal *os.File) {
	t.Helper()
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		fixture.SkipUnsupported(t, "no terminals: "+err.Error())
	}
	keyboard = os.NewFile(uintptr(fd), "ptmx")
	t.Cleanup(func() { _ = keyboard.Close() })
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)
	}
	if err == nil {
		terminal, err = os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|unix.O_NOCTTY, 0)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = terminal.Close() })
	return keyboard, terminal
}

func TestACommandOwnsTheTerminal(t *testing.T) {
	type session struct {
		command []string
		last    string
		code    int
	}
	runTableOn(t, sim.PlatformAzure, map[string]session{
		"an interactive shell": {[]string{"sh", "-i"}, "exit 3\n", 3},
		"Ctrl-C":               {[]string{"sh", "-c", `read -r line; eval "$line"; exec cat`}, "\x03", 130},
	}, func(t *testing.T, r *fixture.Fixture, s session) {
		keyboard, terminal := openTerminal(t)
		spec := r.NewSpec().WithArgs(s.command...)
		// A session leader that opens a terminal makes it its own, as "docker run -it" does.
		spec.Command = append([]string{"/bin/sh", "-c", `exec "$@" <>"$0" >&0 2>&0`, terminal.Name()}, spec.Command...)
		c := r.Run(spec)

		_ = keyboard.SetDeadline(time.Now().Add(r.WaitTimeout))
		_, _ = keyboard.WriteString("echo answer $((6*7)) >/dev/tty\n")
		for screen, line := bufio.NewReader(keyboard), ""; !strings.Contains(line, "answer 42"); {
			var err error
			if line, err = screen.ReadString('\n'); err != nil {
				t.Fatalf("the command did not answer: %v", err)
			}
		}
		if s.code == 130 {
			c.WaitForProcess("cat")
		}
		_, _ = keyboard.WriteString(s.last)
		c.AssertExit(s.code)
	})
}

func TestAnInheritedVendorCommandStillRegisters(t *testing.T) {
	runTable(t, map[string]func(*fixture.Fixture) []string{
		"run.sh":           func(*fixture.Fixture) []string { return []string{"./run.sh"} },
		"the listener":     func(r *fixture.Fixture) []string { return []string{"./bin/" + r.Agent.ListenerName(), "run"} },
		"the shell's form": func(*fixture.Fixture) []string { return []string{"/bin/sh", "-c", "./run.sh --once"} },
	}, func(_ *testing.T, r *fixture.Fixture, command func(*fixture.Fixture) []string) {
		runBusy(r, r.NewSpec().WithArgs(command(r)...), "").finishJob(r)
	})
}

func TestTwoDashesRunTheListenerUnregistered(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		c := r.Run(r.NewSpec().WithArgs("--", r.Agent.ListenerPath(), "--version"))
		c.AssertExit(0)
		assertEqual(t, "it printed a version", strings.Count(c.Output(), "."), 2)
		assertEqual(t, "requests", len(r.Service.Calls()), 0)
	})
}
