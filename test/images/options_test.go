//go:build images

package images

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

var lockedDown = []string{"--read-only", "--user", "12345", "--cap-drop", "ALL", "--security-opt", "no-new-privileges"}

func TestLockedDownContainerRunsAJob(t *testing.T) {
	each(t, ready, func(t *testing.T, c *container) {
		c.create(slices.Concat(lockedDown, []string{"--tmpfs", "/tmp:exec,mode=1777"})...)
		log := c.wantJob(`touch file "$HOME/file" "$(mktemp)" && ! touch /var/tmp/file && echo "uid $(id -u)" && grep CapBnd /proc/self/status`)
		fixture.AssertContains(t, log, "uid 12345", "CapBnd:\t0000000000000000")
	})
}

func TestLockedDownContainerSaysWhatToMount(t *testing.T) {
	for name, test := range map[string]struct {
		flags  []string
		remedy string
	}{
		"no volume":     {nil, "mount a writable volume at /tmp"},
		"noexec volume": {[]string{"--tmpfs", "/tmp"}, "--tmpfs /tmp:exec"},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, ready, func(t *testing.T, c *container) {
				started := c.create(slices.Concat(lockedDown, test.flags)...).start()
				started.AssertExit(64)
				fixture.AssertContains(t, wantOutcome(t, started, "misconfigured").Reason, test.remedy)
				if calls := c.Service.Calls(); len(calls) > 0 {
					t.Errorf("the service was called: %+v", calls)
				}
			})
		})
	}
}

func TestRootHandsTheJobToAnotherUser(t *testing.T) {
	each(t, ready, func(t *testing.T, c *container) {
		log := c.create("--user", "0", "--env", "ONEJOB_USER=1001").wantJob(`touch file "$HOME/file" && echo "uid $(id -u)"`)
		fixture.AssertContains(t, log, "uid 1001")
	})
}

func TestBehindDockersInitAJobRuns(t *testing.T) {
	each(t, ready, func(t *testing.T, c *container) {
		fixture.AssertContains(t, c.create("--init").wantJob("cat /proc/1/comm"), "docker-init")
	})
}

func TestBehindDockersInitAStopCancelsTheJob(t *testing.T) {
	each(t, ready, func(t *testing.T, c *container) {
		_, latch := c.QueueBlockedJob()
		started := c.create("--init").start()
		latch.WaitUntilReached()
		c.docker("stop", c.name)
		started.AssertExit(143)
		wantOutcome(t, started, "cancelled")
	})
}

func TestInteractiveShellGetsTheTerminalAndRegistersNothing(t *testing.T) {
	each(t, ready, func(t *testing.T, c *container) {
		keyboard, terminal := openTerminal(t)
		press := func(keys string) {
			_, err := keyboard.WriteString(keys)
			fixture.Must(t, err)
		}
		spec := c.create("--interactive", "--tty", "--", "bash").attached("--interactive")
		spec.Stdin = terminal
		shell := c.Run(spec)
		// The sums tell a command's output from its echo.
		press(`sh -c 'echo "asleep $((1 + 1))"; exec sleep 600'` + "\n")
		shell.WaitForLine("asleep 2")
		press("\x03") // Ctrl-C must end the command and spare the shell
		press("exit $(($? - 100))\n")
		shell.AssertExit(30)
		if strings.Contains(shell.Output(), "no job control") || len(c.Service.Calls()) > 0 {
			t.Errorf("want a shell with job control and no call, got %d calls", len(c.Service.Calls()))
		}
	})
}

func openTerminal(t *testing.T) (keyboard, terminal *os.File) {
	open := func(path string) *os.File {
		file, err := os.OpenFile(path, os.O_RDWR|unix.O_NOCTTY, 0)
		fixture.Must(t, err)
		t.Cleanup(func() { _ = file.Close() })
		return file
	}
	keyboard = open("/dev/ptmx")
	fixture.Must(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	fixture.Must(t, err)
	return keyboard, open(fmt.Sprint("/dev/pts/", number))
}

func TestRunInstallsTheAgentThatTheImageLacks(t *testing.T) {
	each(t, noAgent, func(t *testing.T, c *container) {
		agent, err := harness.BuildPackage(c.Service.Platform())
		fixture.Must(t, err)
		c.Service.PublishPackage(agent)
		// The proxy keeps a faulty build from the vendors' hosts.
		c.create("--user", "1001", "--env", "https_proxy="+c.Service.MirrorURL(), "--env", "no_proxy=127.0.0.1",
			"--", "onejob", "--platform", c.Service.Platform())
		fixture.AssertContains(t, c.wantJob("pwd"), "/tmp/onejob-"+c.Service.Platform()+"/_work")
	})
}

func TestAnExpiredRunnerIsReplacedUnderAReadOnlyRoot(t *testing.T) {
	c := onGitHub(t, ready)
	agent, err := harness.BuildPackage(sim.PlatformGitHub)
	fixture.Must(t, err)
	c.GitHub().DeprecateVersion(agent.Version, sim.Deprecation{Runtime: time.Now().Add(-time.Hour)})
	agent.Version = "9.0.0"
	c.Service.PublishPackage(agent)
	c.create(slices.Concat(lockedDown, []string{"--tmpfs", "/tmp:exec,mode=1777", "--env", "ONEJOB_AGENT_UPDATE=true"})...)
	started := c.start()
	started.WaitForLine("installed the agent")
	id := c.Service.QueueJob(sim.NewScriptJob("true"))
	started.AssertExit(0)
	c.AssertJobResult(id, sim.Succeeded)
	c.AssertPool()
}
