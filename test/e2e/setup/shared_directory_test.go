package setup

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// neighbour is a container that shares r's agent directory, and has a home and a /tmp of its own.
func neighbour(r *fixture.Fixture) *fixture.Fixture {
	other := r.NewSibling()
	agent := *other.Agent
	agent.Dir = r.Agent.Dir
	other.Agent = &agent
	return other
}

func startIdle(r *fixture.Fixture, spec harness.Spec) (*fixture.Container, string) {
	c := r.Run(spec)
	c.WaitForPhase("idle")
	records := r.Service.Records()
	return c, records[len(records)-1].Name
}

func TestContainersThatShareAnAgentEachRunAJob(t *testing.T) {
	t.Parallel()
	for _, platform := range sim.Platforms {
		for _, sharedTmp := range []bool{false, true} {
			fixture.RunSubtest(t, fmt.Sprint(platform, " shared tmp ", sharedTmp), platform, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
				var names []string
				var containers []*fixture.Container
				for range 3 {
					other := neighbour(r)
					spec := other.NewSpec()
					if sharedTmp {
						spec.Env = append(spec.Env, "ONEJOB_RUN_DIR="+r.Agent.Home)
					}
					c, name := startIdle(other, spec)
					containers, names = append(containers, c), append(names, name)
				}
				r.AssertPool(names...)
				fixture.AssertContains(t, fixture.GetWarnings(containers[1]), "another onejob is running the agent in "+r.Agent.Dir)
				for index, c := range containers {
					id := r.Service.QueueJob(sim.JobSpec{Agent: names[index], Steps: []sim.Step{{Run: "mkdir ../only-mine"}}})
					c.AssertExit(0)
					r.AssertJobResult(id, sim.Succeeded)
					r.AssertPool(names[index+1:]...)
				}
			})
		}
	}
}

func TestASecondContainerWithNoRoomForACopySaysSo(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	_, first := startIdle(r, r.NewSpec())
	other := neighbour(r)
	second := other.Start("ONEJOB_RUN_DIR=/proc/none")
	second.AssertExit(64)
	fixture.AssertContains(t, second.WaitForReport().Reason, "another onejob is running the agent", "mount a writable volume")
	r.AssertPool(first)
}

func TestARestartFindsItsOwnStateFileAfterItsNeighbourHasLeft(t *testing.T) {
	fixture.ForEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		first, _ := startIdle(r, r.NewSpec())
		other := neighbour(r)
		second, killed := startIdle(other, other.NewSpec())
		second.Kill()
		first.Signal(syscall.SIGTERM)
		first.AssertExit(0)
		r.AssertPool(killed)

		_, restarted := startIdle(other, other.NewSpec())
		r.AssertPool(restarted)
	})
}

// snapshot lists what any change to a file or a folder would alter.
func snapshot(t *testing.T, dirs ...string) (all []string) {
	for _, dir := range dirs {
		fixture.Must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
			if err == nil {
				file := info.Sys().(*syscall.Stat_t)
				all = append(all, fmt.Sprint(path, " ", file.Ino, file.Uid, info.Mode()))
			}
			return err
		}))
	}
	return all
}

func TestCheckChangesNothing(t *testing.T) {
	t.Parallel()
	for _, relocated := range []bool{false, true} {
		for _, running := range []bool{false, true} {
			fixture.RunSubtest(t, fmt.Sprint("relocated ", relocated, " running ", running), sim.PlatformGitHub, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
				spec := r.NewSpec()
				if relocated {
					spec.Mounts = []harness.Mount{harness.ReadOnly(r.Agent.Dir)}
				}
				if running {
					startIdle(r, spec)
				}
				before := snapshot(t, r.Agent.Dir, r.Agent.Home)
				c := r.Run(spec.WithArgs("check"))
				c.AssertExit(0)
				fixture.AssertContains(t, c.Output(), "ok    agent       version 2.")
				if after := snapshot(t, r.Agent.Dir, r.Agent.Home); !slices.Equal(before, after) {
					t.Errorf("new or changed: %q", slices.DeleteFunc(after, func(file string) bool { return slices.Contains(before, file) }))
				}
			})
		}
	}
}
