package install

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

const (
	oldVersion = "2.300.0"
	day        = 24 * time.Hour
)

var (
	past     = time.Date(2020, 3, 16, 0, 0, 0, 0, time.UTC)
	noUpdate = []string{"ONEJOB_AGENT_UPDATE=false"}
	future   = time.Date(2120, 4, 29, 0, 0, 0, 0, time.UTC)
)

// withOldRunner is a site with a runner of that age, whose service offers a newer one.
func withOldRunner(t *testing.T, age time.Duration) installFixture {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.RequireFakeAgent()
	published, err := harness.BuildPackage(sim.PlatformGitHub)
	fixture.Must(t, err)
	r.Service.PublishPackage(published)
	manifest := r.Agent.ListenerPath() + ".deps.json"
	fixture.Must(t, os.WriteFile(manifest, []byte(`{"libraries": {"Runner.Listener/`+oldVersion+`": {}}}`), 0o644))
	fixture.Must(t, os.Chtimes(manifest, time.Time{}, time.Now().Add(-age)))
	return installFixture{r, published}
}

// wantJobOn runs a job in a container that has been started, and checks which runner it got.
func (s installFixture) wantJobOn(c *fixture.Container, version string) {
	s.T.Helper()
	id := s.Service.QueueJob(sim.NewScriptJob(`cat "$(dirname "$(readlink /proc/$PPID/exe)")/Runner.Listener.deps.json"`))
	c.AssertExit(0)
	fixture.AssertContains(s.T, s.AssertJobResult(id, sim.Succeeded).Log, "Runner.Listener/"+version)
}

// refuseUntilDownload turns the runner away until a new one is being fetched.
func (s installFixture) refuseUntilDownload(env ...string) *fixture.Container {
	s.Service.SetSwitches(func(s *sim.Switches) { s.VersionRejected = true })
	gate := s.Service.BlockRequest(sim.OpDownload, sim.Before)
	c := s.startOnejob("run", env...)
	s.WaitForBlockedRequest(gate)
	s.Service.SetSwitches(func(s *sim.Switches) { s.VersionRejected = false })
	gate.Release()
	return c
}

func TestCheckTellsWhenTheRunnerExpires(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		dates *sim.Deprecation
		env   []string
		code  int
		says  string
	}{
		"Enterprise Server":    {nil, nil, 0, "ok    expiry"},
		"no date":              {&sim.Deprecation{}, nil, 0, "ok    expiry"},
		"a date to come":       {&sim.Deprecation{Runtime: future}, nil, 0, "warn  expiry      version 2.300.0 of the agent expires on 2120-04-29"},
		"no more jobs":         {&sim.Deprecation{Registration: future, Runtime: past}, noUpdate, 7, "FAIL  expiry      version 2.300.0 of the agent expired on 2020-03-16"},
		"no more registration": {&sim.Deprecation{Registration: past, Runtime: future}, noUpdate, 7, "expired on 2020-03-16"},
		"it will be replaced":  {&sim.Deprecation{Registration: past}, nil, 0, "downloads the latest agent"},
	} {
		t.Run(name, func(t *testing.T) {
			s := withOldRunner(t, day)
			if test.dates != nil {
				s.GitHub().DeprecateVersion(oldVersion, *test.dates)
			}
			c := s.startOnejob("check", test.env...)
			c.AssertExit(test.code)
			fixture.AssertContains(t, c.Output(), test.says)
		})
	}
}

func TestCheckSaysThatOnlyAnAccessTokenCanAsk(t *testing.T) {
	s := withOldRunner(t, 20*day)
	c := s.startOnejob("check", "ONEJOB_TOKEN", "ONEJOB_REGISTRATION_TOKEN="+s.GitHub().IssueRegistrationToken())
	c.AssertExit(0)
	fixture.AssertContains(t, c.Output(), "querying its expiry date needs an access token")
}

func TestAFreshRunnerCostsNoCall(t *testing.T) {
	s := withOldRunner(t, 13*day)
	s.wantJobOn(s.startOnejob("run"), oldVersion)
	if calls := s.countCalls(sim.OpDeprecation); calls > 0 {
		t.Errorf("%d calls", calls)
	}
}

func TestAnAnswerThatNeverComesDelaysNeitherTheJobNorTheExit(t *testing.T) {
	s := withOldRunner(t, 15*day)
	gate := s.Service.BlockRequest(sim.OpDeprecation, sim.Before)
	c := s.startOnejob("run")
	s.WaitForBlockedRequest(gate)
	s.wantJobOn(c, oldVersion)
	s.AssertPool()
}

func TestAStartAnnouncesTheDateAndGoesOn(t *testing.T) {
	t.Parallel()
	for says, date := range map[string]time.Time{"the agent version will expire": future, "the agent version has expired": past} {
		t.Run(says, func(t *testing.T) {
			s := withOldRunner(t, 15*day)
			s.GitHub().DeprecateVersion(oldVersion, sim.Deprecation{Runtime: date})
			c := s.startOnejob("run", noUpdate...)
			fixture.AssertContains(t, c.WaitForLine(says).ParseLog().Text("expires_at"), date.Format(time.DateOnly))
			s.wantJobOn(c, oldVersion)
			if asked, downloads := s.countCalls(sim.OpDeprecation), s.countCalls(sim.OpDownload); asked != 1 || downloads > 0 {
				t.Errorf("asked %d times, with %d downloads", asked, downloads)
			}
		})
	}
}

func TestAnExpiredRunnerIsReplaced(t *testing.T) {
	s := withOldRunner(t, 60*day)
	s.GitHub().DeprecateVersion(oldVersion, sim.Deprecation{Runtime: past})
	gate := s.Service.BlockRequest(sim.OpDownload, sim.Before)
	c := s.startOnejob("run")
	s.WaitForBlockedRequest(gate)
	s.AssertPool() // so no job can be assigned while no listener runs
	gate.Release()
	s.wantJobOn(c, s.published.Version)
	s.AssertPool()
}

func TestAnExpiredRunnerGoesOnIfTheNewOneFailsItsChecksum(t *testing.T) {
	s := withOldRunner(t, 60*day)
	s.GitHub().DeprecateVersion(oldVersion, sim.Deprecation{Runtime: past})
	s.published.SHA256 = strings.Repeat("0", 64)
	s.Service.PublishPackage(s.published)
	c := s.startOnejob("run")
	c.WaitForLine("cannot verify")
	s.wantJobOn(c, oldVersion)
	s.AssertPool()
}

func TestARefusedRunnerIsReplaced(t *testing.T) {
	t.Parallel()
	for name, env := range map[string]func(installFixture) []string{
		"by default":              func(installFixture) []string { return nil },
		"with the version latest": func(installFixture) []string { return []string{"ONEJOB_AGENT_VERSION=latest"} },
		"for myoung34's user":     func(s installFixture) []string { return []string{"ONEJOB_URL", "REPO_URL=" + s.Service.URL()} },
		"from a mirror, past a pinned version": func(s installFixture) []string {
			return append(s.getPinnedEnv("ONEJOB_AGENT_UPDATE=true"), "ONEJOB_AGENT_VERSION="+oldVersion, "ONEJOB_AGENT_SHA256="+strings.Repeat("0", 64))
		},
		"for another user": func(s installFixture) []string {
			fixture.RequireSecondUser(s.T)
			return []string{"ONEJOB_USER=1001"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := withOldRunner(t, day)
			s.wantJobOn(s.refuseUntilDownload(env(s)...), s.published.Version)
			s.AssertPool()
		})
	}
}

func TestARefusalThatNoUpdateCuresExits7(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		arrange   func(installFixture) (env []string)
		downloads int
	}{
		"updates are off":               {func(installFixture) []string { return noUpdate }, 0},
		"the version is given":          {func(installFixture) []string { return []string{"ONEJOB_AGENT_VERSION=" + oldVersion} }, 0},
		"myoung34's switch":             {func(installFixture) []string { return []string{"DISABLE_AUTO_UPDATE=1"} }, 0},
		"the older controller's switch": {func(installFixture) []string { return []string{"RUNNER_ORG=acme", "DISABLE_RUNNER_UPDATE=true"} }, 0},
		"the runner's own switch":       {func(installFixture) []string { return []string{"ACTIONS_RUNNER_INPUT_DISABLEUPDATE=true"} }, 0},
		"the new one is refused too":    {func(installFixture) []string { return nil }, 1},
		"nothing newer is offered": {func(s installFixture) []string {
			s.published.Version = oldVersion
			s.Service.PublishPackage(s.published)
			return nil
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s := withOldRunner(t, day)
			s.Service.SetSwitches(func(s *sim.Switches) { s.VersionRejected = true })
			s.startOnejob("run", test.arrange(s)...).AssertExit(7)
			s.AssertPool()
			if got := s.countCalls(sim.OpDownload); got != test.downloads {
				t.Errorf("%d downloads, want %d", got, test.downloads)
			}
		})
	}
}

func TestAControllersRunnerIsNeverReplaced(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"ONEJOB_AGENT_UPDATE=", "ONEJOB_AGENT_UPDATE=true"} {
		t.Run(setting, func(t *testing.T) {
			s := withOldRunner(t, day)
			jit, _ := s.GitHub().GenerateJITConfig("arc-1")
			s.Service.SetSwitches(func(s *sim.Switches) { s.VersionRejected = true })
			c := s.startOnejob("run", "ONEJOB_TOKEN", "ACTIONS_RUNNER_INPUT_JITCONFIG="+jit, setting)
			if c.AssertExit(7); slices.Contains(c.Phases(), "update") {
				t.Errorf("the phases were %q", c.Phases())
			}
			if said := strings.Contains(c.Output(), "ONEJOB_AGENT_UPDATE: not used"); said != strings.HasSuffix(setting, "true") {
				t.Errorf("it says that the setting is not used: %t", said)
			}
		})
	}
}

func TestAStopDuringTheUpdateLeavesTheOldRunnerWhole(t *testing.T) {
	s := withOldRunner(t, day)
	s.Service.SetSwitches(func(s *sim.Switches) { s.VersionRejected = true })
	gate := s.Service.BlockRequest(sim.OpDownload, sim.Before)
	c := s.startOnejob("run")
	s.WaitForBlockedRequest(gate)
	c.Signal(syscall.SIGTERM)
	c.AssertExit(0)
	s.AssertPool()

	s.Service.SetSwitches(func(s *sim.Switches) { s.VersionRejected = false })
	s.wantJobOn(s.startOnejob("run"), oldVersion)
}
