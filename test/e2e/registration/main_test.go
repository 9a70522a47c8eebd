// Package registration tests Azure's registration through the API, and the isolation of the "configure" command.
package registration

import (
	"os"
	"strings"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestMain(m *testing.M) { os.Exit(fixture.MainIsolated(m)) }

const (
	useAPI = "ONEJOB_AZURE_REGISTRATION=api"
	// noRollback leaves a job's changes for the integrity check to find.
	noRollback = "ONEJOB_CLEAN=false"

	msgFallback  = "registering with configure instead of the API"
	msgDownload  = "downloading the agent"
	msgReinstall = "replacing the agent, which was modified after the container was created"
	msgExcluded  = "the agent registers without the files that an earlier job could have written"
)

// publishAgent makes the service offer the fake agent, and returns the settings that download it.
func publishAgent(r *fixture.Fixture) []string {
	published, err := harness.BuildPackage(r.Service.Platform())
	fixture.Must(r.T, err)
	r.Service.PublishPackage(published)
	return []string{"ONEJOB_AGENT_VERSION=" + published.Version, "ONEJOB_AGENT_MIRROR=" + r.Service.MirrorURL()}
}

// assertLogCount checks the number of records with msg that c has logged so far.
func assertLogCount(t *testing.T, c *fixture.Container, msg string, want int) {
	t.Helper()
	if got := strings.Count(c.Output(), `"msg":"`+msg+`"`); got != want {
		t.Errorf("%q was logged %d times, want %d", msg, got, want)
	}
}

// assertNoConfigure checks that "configure" sent no request.
func assertNoConfigure(r *fixture.Fixture) {
	r.T.Helper()
	if calls := r.Service.Counters().Configure; len(calls) != 0 {
		r.T.Errorf("configure sent %v", calls)
	}
}

func setAPIResponse(r *fixture.Fixture, response sim.APIRegistrationResponse) {
	r.Service.SetSwitches(func(s *sim.Switches) { s.APIRegistration = response })
}
