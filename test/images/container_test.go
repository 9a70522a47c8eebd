//go:build images

package images

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// container is one of the engine's, against a service of its own.
type container struct {
	*fixture.Fixture
	name, image string
}

// each runs a scenario on both platforms, and checks that it leaves the pool empty.
func each(t *testing.T, kind string, scenario func(*testing.T, *container)) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.WaitTimeout = 2 * time.Minute // builds go on beside it
		scenario(t, &container{Fixture: r, image: image(t, kind, r.Service.Platform()).name})
		r.AssertPool()
	})
}

// create takes the flags of docker run. A command follows "--".
func (c *container) create(flags ...string) *container {
	c.T.Helper()
	var command []string
	if i := slices.Index(flags, "--"); i >= 0 {
		flags, command = flags[:i], flags[i+1:]
	}
	name := generateName()
	// The volume carries the latches and the report.
	args := []string{"create", "--pull", "never", "--name", name, "--network", "host", "--volume", c.Agent.Home + ":" + c.Agent.Home}
	own := []string{"ONEJOB_LOG_FORMAT=json", c.reportSetting(), behavior.ScaleVariable + "=0.1", harness.RealisticWorkerStartup}
	for _, setting := range slices.Concat(c.Service.Env(), own) {
		// The image must know its platform.
		if !strings.HasPrefix(setting, "ONEJOB_PLATFORM=") {
			args = append(args, "--env", setting)
		}
	}
	c.docker(slices.Concat(args, flags, []string{c.image}, command)...)
	c.name = name
	c.T.Cleanup(func() { c.docker("rm", "--force", "--volumes", name) })
	return c
}

// listIsolationVariables configures a proxy that keeps the real runner, and its jobs' tools, from any host but loopback.
func (c *container) listIsolationVariables() []string {
	return []string{"http_proxy=" + c.Service.MirrorURL(), "https_proxy=" + c.Service.MirrorURL(), "no_proxy=127.0.0.1"}
}

func buildEnvFlags(variables []string) (flags []string) {
	for _, variable := range variables {
		flags = append(flags, "--env", variable)
	}
	return flags
}

func (c *container) reportSetting() string {
	return "ONEJOB_REPORT_FILE=" + filepath.Join(c.Agent.Home, "report.json")
}

// attached is the client that starts the container, and has its output and its exit code.
func (c *container) attached(flags ...string) harness.Spec {
	return harness.Spec{
		Command: slices.Concat([]string{"docker", "start", "--attach"}, flags, []string{c.name}),
		Env:     append(os.Environ(), c.reportSetting()),
		NotPID1: true,
	}
}

func (c *container) start() *fixture.Container {
	c.T.Helper()
	return c.Run(c.attached())
}

func (c *container) docker(args ...string) string {
	c.T.Helper()
	output, err := runCommand("docker", args...)
	fixture.Must(c.T, err)
	return output
}

// wantJob starts the container, which must run the script as its job and exit 0. It gives the job's log.
func (c *container) wantJob(script string) string {
	c.T.Helper()
	id := c.Service.QueueJob(sim.NewScriptJob(script))
	started := c.start()
	if started.AssertExit(0).Code != 0 {
		c.T.FailNow()
	}
	wantOutcome(c.T, started, "completed")
	return c.AssertJobResult(id, sim.Succeeded).Log
}

func wantOutcome(t testing.TB, started *fixture.Container, outcome string) harness.Report {
	t.Helper()
	report := started.WaitForReport()
	if report.Outcome != outcome || len(report.LeftBehind) > 0 {
		t.Errorf("the report is %+v, want %s with nothing left behind", report, outcome)
	}
	return report
}

func (c *container) untilRemoved(id int64) {
	c.T.Helper()
	c.WaitUntil("the registration to be removed", func() bool {
		_, exists := c.Service.FindRecord(id)
		return !exists
	})
}
