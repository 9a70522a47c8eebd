// Package install tests onejob install, and the same step of onejob run, against the simulator.
package install

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestMain(m *testing.M) { os.Exit(fixture.Main(m)) }

// installFixture is a container with no agent, whose service publishes one.
type installFixture struct {
	*fixture.Fixture
	published sim.Package
}

func forEachPlatform(t *testing.T, scenario func(*testing.T, installFixture)) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.RequireFakeAgent()
		published, err := harness.BuildPackage(r.Service.Platform())
		if err == nil {
			err = os.RemoveAll(filepath.Join(r.Agent.Dir, "bin"))
		}
		if err != nil {
			t.Fatal(err)
		}
		r.Service.PublishPackage(published)
		scenario(t, installFixture{r, published})
		r.AssertPool()
	})
}

// startOnejob has a proxy that keeps a faulty build from the vendors' hosts.
func (s installFixture) startOnejob(command string, env ...string) *fixture.Container {
	spec := s.NewSpec(append(env, "https_proxy="+s.Service.MirrorURL(), "no_proxy=127.0.0.1")...)
	return s.Run(spec.WithArgs(command))
}

func (s installFixture) getPinnedEnv(env ...string) []string {
	return append(env, "ONEJOB_AGENT_VERSION="+s.published.Version, "ONEJOB_AGENT_MIRROR="+s.Service.MirrorURL())
}

func (s installFixture) countCalls(op sim.Op) int {
	return len(slices.DeleteFunc(s.Service.Calls(), func(call sim.Call) bool { return call.Op != op }))
}

func (s installFixture) assertJobRuns(env ...string) {
	s.T.Helper()
	id := s.Service.QueueJob(sim.NewScriptJob("true"))
	s.startOnejob("run", env...).AssertExit(0)
	s.AssertJobResult(id, sim.Succeeded)
}

// assertNothingInstalled checks that no file was left and nothing registered.
func (s installFixture) assertNothingInstalled() {
	s.T.Helper()
	err := filepath.WalkDir(s.Agent.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && entry.Name() != ".onejob-lock" {
			s.T.Errorf("%s is left", path)
		}
		return err
	})
	if err != nil {
		s.T.Error(err)
	}
	if s.countCalls(sim.OpRegister) > 0 {
		s.T.Error("an agent was registered")
	}
}

func TestInstallFromAMirrorNeedsNoCredential(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, s installFixture) {
		s.startOnejob("install", s.getPinnedEnv("ONEJOB_URL", "ONEJOB_TOKEN")...).AssertExit(0)
		downloads := s.countCalls(sim.OpDownload)
		if all := len(s.Service.Calls()); downloads != 2 || all != 2 {
			t.Errorf("%d calls with %d downloads, want only the checksum and the package", all, downloads)
		}
		s.assertJobRuns()
		if s.countCalls(sim.OpDownload) != downloads {
			t.Error("run downloaded an agent that was installed")
		}
	})
}

func TestInstallTakesWhatTheServiceOffers(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, s installFixture) {
		if s.IsGitHub() {
			s.published.Token = "for-this-download"
			s.Service.PublishPackage(s.published)
		}
		c := s.startOnejob("install")
		c.AssertExit(0)
		c.WaitForLine(s.published.Version)
		if _, err := os.Stat(s.Agent.ListenerPath()); err != nil || s.countCalls(sim.OpRegister) > 0 {
			t.Errorf("want an agent and no registration, got %v and %d", err, s.countCalls(sim.OpRegister))
		}
	})
}

func TestRunInstallsThePinnedAgent(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, s installFixture) {
		s.assertJobRuns(s.getPinnedEnv()...)
		if s.countCalls(sim.OpPackages) > 0 {
			t.Error("the service was asked for its agent")
		}
	})
}

func TestRunInstallsWhatTheServiceOffersDespiteFailedRequests(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, s installFixture) {
		for _, op := range []sim.Op{sim.OpPackages, sim.OpDownload} {
			s.Service.InjectFault(sim.Fault{On: op, Do: sim.RespondStatus(503), Times: 1})
		}
		s.assertJobRuns()
		if offers, downloads := s.countCalls(sim.OpPackages), s.countCalls(sim.OpDownload); offers != 2 || downloads != 2 {
			t.Errorf("%d offers and %d downloads, want two of each", offers, downloads)
		}
	})
}

func TestFailureInstallsAndRegistersNothing(t *testing.T) {
	wrongSum := strings.Repeat("0", 64)
	for name, test := range map[string]struct {
		arrange func(installFixture) (env []string)
		code    int
		says    string
	}{
		"pinned checksum": {func(s installFixture) []string { return s.getPinnedEnv("ONEJOB_AGENT_SHA256=" + wrongSum) }, 70, "cannot verify"},
		"offered checksum": {func(s installFixture) []string {
			s.published.SHA256 = wrongSum
			s.Service.PublishPackage(s.published)
			return nil
		}, 70, "cannot verify"},
		"unknown version": {func(s installFixture) []string { return append(s.getPinnedEnv(), "ONEJOB_AGENT_VERSION=1.0.0") }, 64, "1.0.0"},
		"refused token":   {func(installFixture) []string { return []string{"ONEJOB_TOKEN=wrong"} }, 77, "the credential is valid"},
	} {
		t.Run(name, func(t *testing.T) {
			forEachPlatform(t, func(t *testing.T, s installFixture) {
				env := test.arrange(s)
				for _, command := range []string{"install", "run"} {
					c := s.startOnejob(command, env...)
					c.AssertExit(test.code)
					c.WaitForLine(test.says)
					s.assertNothingInstalled()
				}
			})
		})
	}
}

func TestAMountAmongTheAgentsFilesIsNotEmptied(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, s installFixture) {
		s.startOnejob("install", s.getPinnedEnv()...).AssertExit(0)
		bin := filepath.Dir(s.Agent.ListenerPath())
		spec := s.NewSpec(s.getPinnedEnv()...).WithArgs("install")
		spec.Mounts = []harness.Mount{harness.Bind(bin, bin)}
		c := s.Run(spec)
		c.AssertExit(64)
		if _, err := os.Stat(s.Agent.ListenerPath()); err != nil {
			t.Fatal(err)
		}
		c.WaitForLine("/bin is a mount")
	})
}

func TestStopDuringTheDownloadLeavesNothing(t *testing.T) {
	// An install that was cut short must fail a build. A run that had no job is simply stopped.
	for command, code := range map[string]int{"install": 143, "run": 0} {
		t.Run(command, func(t *testing.T) {
			forEachPlatform(t, func(t *testing.T, s installFixture) {
				gate := s.Service.BlockRequest(sim.OpDownload, sim.Before)
				c := s.startOnejob(command)
				s.WaitForBlockedRequest(gate)
				c.Signal(syscall.SIGTERM)
				c.AssertExit(code)
				s.assertNothingInstalled()
			})
		})
	}
}

func TestRunRecoversFromAKilledInstall(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, s installFixture) {
		gate := s.Service.BlockRequest(sim.OpDownload, sim.Before)
		c := s.startOnejob("run")
		s.WaitForBlockedRequest(gate)
		c.Kill()
		s.assertNothingInstalled()
		gate.Release()
		s.assertJobRuns()
	})
}
