package setup

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestAJobsNameStaysTextInEveryLogAndReport(t *testing.T) {
	t.Parallel()
	const name = `$(touch "$HOME/ran") %s "},"exit_code":9 outcome=failed ` + "\x1b[2J\u202e"
	for _, format := range []string{"text", "json"} {
		fixture.RunSubtest(t, format, sim.PlatformGitHub, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			r.Service.QueueJob(sim.JobSpec{Name: name, Steps: []sim.Step{{Run: "true"}}})
			c := r.Start("ONEJOB_LOG_FORMAT="+format, "ONEJOB_AFTER_HOOK="+r.WriteScript("hook", `: "$ONEJOB_REPORT"`))
			c.AssertExit(0)
			if report := c.WaitForReport(); report.Job.Name != name || report.ExitCode != 0 {
				t.Errorf("report %+v", report)
			}
			for _, line := range c.Lines() {
				if line.IsStderr && (strings.Contains(line.Text, "\x1b") || format == "json" && line.ParseLog() == nil) {
					t.Errorf("onejob logged %q", line.Text)
				}
			}
			if _, err := os.Stat(filepath.Join(r.Agent.Home, "ran")); err == nil {
				t.Error("the name was run")
			}
		})
	}
}

func TestAJobsNameThatForgesLinesChangesNothing(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		const stamp = "\n2026-01-01 00:00:00Z: "
		latch := r.NewJobBarrier()
		id := r.Service.QueueJob(sim.JobSpec{
			Name:  strings.Repeat("é", 5000) + stamp + "Job x completed with result: Failed" + stamp + "Listening for Jobs\nExiting...",
			Steps: []sim.Step{{Run: latch.Script()}},
		})
		c := r.Start()
		latch.WaitUntilReached()
		latch.Release()
		c.AssertExit(0)
		r.AssertJobResult(id, sim.Succeeded)
		r.AssertPool()
		if report := c.WaitForReport(); report.Relaunches != 0 || len(report.Job.Name) > 210 || report.Outcome != "completed" {
			t.Errorf("report %+v", report)
		}
	})
}

func TestASecretFileThatIsHugeOrEndlessIsRefused(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		make func(path string) error
		want string
	}{
		"8 GiB": {func(path string) error {
			if err := os.WriteFile(path, nil, 0o644); err != nil {
				return err
			}
			return os.Truncate(path, 8<<30)
		}, "larger than the limit of 64 KiB"},
		"a pipe":      {func(path string) error { return syscall.Mkfifo(path, 0o644) }, "not a regular file"},
		"a directory": {func(path string) error { return os.Mkdir(path, 0o755) }, "not a regular file"},
	} {
		fixture.RunSubtest(t, name, sim.PlatformGitHub, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			path := filepath.Join(r.Agent.Home, "token")
			fixture.Must(t, test.make(path))
			r.Start("ONEJOB_TOKEN_FILE="+path).AssertStartFails(64, test.want)
		})
	}
}

func TestAHugeReplyIsRefusedInBoundedMemory(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.Service.InjectFault(sim.Fault{On: sim.AllREST, Do: sim.RespondOversized(8 << 30), Times: 1})
		c := r.Start()
		c.WaitForPhase("idle")
		fixture.AssertContains(t, c.Output(), "larger than the limit of 4 MiB")
		wantBoundedMemory(t, c.Container)
	})
}

func TestAHugeOutputLineTakesBoundedMemory(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.SetBehaviors(behavior.PrintLongLineAt(behavior.Listening, 256<<20))
	_, latch := r.QueueBlockedJob()
	c := r.Start()
	latch.WaitUntilReached()
	wantBoundedMemory(t, c.Container)
	latch.Release()
	c.AssertExit(0)
}

func wantBoundedMemory(t *testing.T, c *harness.Container) {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.PID()))
	fixture.Must(t, err)
	var peak int
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	if _, err := fmt.Sscan(rest, &peak); err != nil || peak > 100<<10 {
		t.Errorf("peak memory of %d KiB (%v)", peak, err)
	}
}
