//go:build cluster

package cluster

import (
	"testing"
	"time"

	"onejob/test/sim"
)

func TestOneWarmAgentRunsTenShortJobsInOneContainer(t *testing.T) {
	each(t, func(t *testing.T, f *fleet) {
		f.values["keda"], f.values["warmAgents"] = object{"enabled": false}, 1
		// On a busy machine, a short job can end before its agent has been disabled.
		f.Service.SetSwitches(func(s *sim.Switches) { s.SecondJobRace = false })
		f.helm("install")
		f.WaitForOnlineAgent()
		began := time.Now()
		f.wantJobsToSucceed(10, "test ! -e litter && test ! -e /tmp/litter && touch litter /tmp/litter && sleep 2")
		// With a restart after each, Kubernetes' back-off alone would take over 20 minutes.
		if took := time.Since(began); took > 2*time.Minute {
			t.Errorf("they took %s", took)
		} else {
			t.Log("they took", took)
		}
		const agent = "app.kubernetes.io/component=agent"
		f.untilServed(f.readyPod(agent), "/metrics", "onejob_jobs_total 10\n")
		if restarts := f.kubectl("get", "pods", "--selector="+agent, "--output=jsonpath={..restartCount}"); restarts != "0" {
			t.Errorf("the container was restarted %s times", restarts)
		}
	})
}

func TestWarmAgentsStartCleanAndDrainAtAnUpgrade(t *testing.T) {
	each(t, func(t *testing.T, f *fleet) {
		f.values["keda"], f.values["warmAgents"] = object{"enabled": false}, 1
		// The workspace is then a volume, which outlasts a restart.
		f.enableDocker()
		f.helm("install")
		const litter = `test ! -e litter && test ! -e /tmp/litter && test ! -e roots && touch litter /tmp/litter`
		// A container leaves a folder that only root can empty.
		const asRoot = `
			tar -c -C / bin/busybox | docker import - step
			docker run --rm --network none -v "$PWD:/work" step /bin/busybox sh -c '/bin/busybox mkdir /work/roots && : >/work/roots/file'`
		f.AssertJobResult(f.Service.QueueJob(sim.NewScriptJob(litter, asRoot)), sim.Succeeded)

		const setAsideIsGone = `while ls -d /srv/onejob/work/.onejob-left-*; do sleep 1; done`
		hold := f.newLatch()
		second := f.Service.QueueJob(sim.NewScriptJob(hold.step, litter, setAsideIsGone))
		hold.untilHeld(1)
		old := f.readyPod("app.kubernetes.io/component=agent")
		f.values["image"] = agentImage(f.Service.Platform(), "2")
		f.helm("upgrade")
		f.untilStopping(old)
		hold.open()
		f.AssertJobResult(second, sim.Succeeded)

		f.must(f.try(nil, "helm", "uninstall", release))
		f.wantEmptyPool()
	})
}
