package runner_test

import (
	"strings"
	"syscall"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestFiveJobsFromOneContainerFindNothingOfEachOther(t *testing.T) {
	r := newFixture(t)
	c := r.Run(r.NewOverlay("echo image >home/user/.profile").NewSpec("ONEJOB_REPEAT=true"))
	const (
		look = `find /agent/_work "$HOME" /tmp -name 'litter*' | sed 's/^/found /'; sed 's/^/found /;/image/d' "$HOME/.profile"
			grep -lx sleep /proc/*/comm | sed 's/^/found /'; echo "worker logs: $(ls /agent/_diag | grep -c Worker_)"`
		// Without the runner's own mark, the process outlives the worker's tidying.
		litter = `echo secret | tee litter ../litter "$HOME/litter" /tmp/litter >>"$HOME/.profile"; RUNNER_TRACKING_ID= setsid sleep 1000 >/dev/null 2>&1 &`
	)
	agents := map[int64]bool{}
	for range 5 {
		job := r.AssertJobResult(r.Service.QueueJob(sim.NewScriptJob(look, litter, look)), sim.Succeeded)
		before, after, _ := strings.Cut(job.Log, "worker logs: 1")
		fixture.AssertNotContains(t, before, "Z found ")
		fixture.AssertContains(t, after, "Z found /tmp/litter", "Z found /home/user/litter", "Z found secret", "Z found /proc/")
		agents[job.AgentID] = true
	}
	c.WaitForNthPhase("idle", 6)
	c.Signal(syscall.SIGTERM)
	c.AssertExit(0)
	r.AssertPool()
	if len(agents) != 5 {
		t.Errorf("the jobs ran on %d registrations", len(agents))
	}
	fixture.AssertNotContains(t, c.Output(), `"level":"WARN"`, `"level":"ERROR"`)
}
