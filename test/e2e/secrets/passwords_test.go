package secrets

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

const password = "dummy-p%40ssword"

// withProxy has a proxy that the simulator's address bypasses.
func withProxy(env ...string) []string {
	return append(env, "http_proxy=http://me:"+password+"@127.0.0.1:1", "no_proxy=127.0.0.1", "ONEJOB_LOG_LEVEL=debug")
}

// wrapListener runs a script before each command of the stand-in.
func wrapListener(r *fixture.Fixture, script string) {
	r.RequireFakeAgent()
	moved := r.Agent.Dir + "/moved/" + r.Agent.ListenerName()
	fixture.Must(r.T, os.Mkdir(r.Agent.Dir+"/moved", 0o755))
	fixture.Must(r.T, os.Rename(r.Agent.ListenerPath(), moved))
	r.WriteScript("../agent/bin/"+r.Agent.ListenerName(), script+"\nexec "+moved+` "$@"`)
}

// The line is the one that Azure's agent prints, as it does not send the password.
func TestAProxysPasswordThatConfigurePrintsIsNotInTheLogOrTheReport(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	wrapListener(r, `echo "The proxy tunnel request to proxy '$http_proxy/' failed with status code '407'." >&2; exit 1`)
	c := r.Start(withProxy("ONEJOB_OUTAGE_TIMEOUT=1s")...)
	reason := c.WaitForReport().Reason
	fixture.AssertContains(t, reason, "http://me:***@127.0.0.1:1/")
	fixture.AssertNotContains(t, reason+c.Output(), password)
}

func TestAProxysPasswordThatTheListenerPrintsIsNotInTheLogOrTheStatus(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		const longLine = `printf "%16370s%s\n" "" "$http_proxy"`
		wrapListener(r, `[ "$1" != run ] || { `+longLine+`; echo "2026-01-01 00:00:00Z: Agent connect error: proxy '$http_proxy' failed." >&2; exec sleep 600; }`)
		env := withProxy("ONEJOB_STATUS_SOCKET="+r.Agent.Home+"/status", "ONEJOB_EXIT_TIMEOUT=1s")
		c := r.Start(env...)
		c.WaitForLine("connect error")
		var status string
		r.PollUntil("the status to show the error", func() bool {
			asked := r.Run(r.NewSpec(append(env, "ONEJOB_REPORT_FILE")...).WithArgs("status"))
			asked.WaitForExit()
			status = asked.Output()
			return strings.Contains(status, "trouble")
		})
		stopAndAssertSuccess(c)
		fixture.AssertContains(t, status, "http://me:***@127.0.0.1:1")
		fixture.AssertNotContains(t, status+c.Output(), "ssword")
	})
}

func TestAURLWithAPasswordIsTheJobsButNoCapability(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	log := runJobForLog(r, r.NewSpec(withProxy("PIP_INDEX_URL=https://me:"+password+"@pypi.example/", "MIRROR=https://me@mirror.example/")...), `echo "$http_proxy $PIP_INDEX_URL"`)
	fixture.AssertContains(t, log, password+"@127", password+"@pypi")
	record, _ := r.Service.FindRecord(r.Service.Jobs()[0].AgentID)
	fixture.AssertContains(t, fmt.Sprint(record), "mirror.example")
	fixture.AssertNotContains(t, fmt.Sprint(record), password)
}
