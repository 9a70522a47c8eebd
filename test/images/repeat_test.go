//go:build images

package images

import (
	"testing"

	"onejob/test/fakeagent/journal"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestOneContainerServesJobAfterJob(t *testing.T) {
	const files = `[ ! -e litter ] && [ ! -e "$HOME/litter" ] && [ ! -e /tmp/litter ] && [ ! -e /dev/shm/litter ] && ! grep -x sleep /proc/*/comm || exit 1
		touch litter "$HOME/litter" /tmp/litter /dev/shm/litter; setsid sleep 600 >/dev/null 2>&1 &
		`
	const engine = `[ -z "$(docker ps --all --quiet; docker images --quiet)" ]
		sudo sh -c 'setsid sleep 600 >/dev/null 2>&1 &'
		` + buildImage + "docker run --detach --restart always --network none built /bin/sleep 600"
	for name, test := range map[string]struct {
		kind, platform, script string
		flags                  []string
	}{
		"by default":     {ready, sim.PlatformAzure, files, nil},
		"read-only root": {ready, sim.PlatformGitHub, files, []string{"--read-only", "--cap-drop", "ALL", "--volume", "/tmp", "--env", "ONEJOB_CLEAN=true"}},
		"with an engine": {full, sim.PlatformGitHub, files + engine, []string{"--env", "ONEJOB_DOCKER=start", "--env", "ONEJOB_CLEAN=true"}},
	} {
		t.Run(name, func(t *testing.T) {
			c := alone(t, test.kind, test.platform)
			c.Service.SetSwitches(func(s *sim.Switches) { s.SecondJobRace = false }) // these jobs can end before their agent is disabled
			create := c.create
			if test.kind == full {
				create = c.createWithEngine
			}
			// The stand-in can write its journal in the clock tick in which its worker starts.
			keep := "ONEJOB_CLEAN_KEEP=/azp/" + journal.FileName + ",/home/runner/" + journal.FileName + ",/tmp/onejob-github/" + journal.FileName
			started := create(append(test.flags, "--env", "ONEJOB_REPEAT=true", "--env", keep)...).start()
			for range 3 {
				c.AssertJobResult(c.Service.QueueJob(sim.NewScriptJob(test.script)), sim.Succeeded)
			}
			started.WaitForNthPhase("idle", 4)
			c.docker("stop", c.name)
			started.AssertExit(0)
			fixture.AssertNotContains(t, started.Output(), "ONEJOB_REPEAT:", "ONEJOB_CLEAN:", `"level":"ERROR"`)
		})
	}
}
