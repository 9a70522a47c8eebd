//go:build cluster

package cluster

import (
	"testing"

	"onejob/test/sim"
)

func TestRoundsOfParallelJobsWithSurplusPodsLeaveNoAgent(t *testing.T) {
	const rounds, parallel, surplus = 3, 10, 3
	each(t, func(t *testing.T, f *fleet) {
		f.values["idleTimeout"] = "5s"
		f.helm("install")
		for range rounds {
			together := f.newLatch()
			var ids []sim.JobID
			for range parallel {
				ids = append(ids, f.Service.QueueJob(sim.NewScriptJob(together.step)))
			}
			jobs := f.scale(parallel + surplus)
			together.untilHeld(parallel)
			together.open()

			for _, id := range ids {
				f.AssertJobResult(id, sim.Succeeded)
			}
			f.wantOutcomes(f.wantComplete(jobs...), map[string]int{"completed": parallel, "retired": surplus})
			f.wantEmptyPool()
		}
	})
}
