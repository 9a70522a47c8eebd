package repeat

import (
	"net/http"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestTheNextRunRemovesAnAgentWhoseRemovalWasRefused(t *testing.T) {
	forEachNameMode(t, func(t *testing.T, r *fixture.Fixture, name string) {
		hook := r.NewJobBarrier()
		refusal := r.Service.InjectFault(sim.Fault{On: sim.OpDisable, Do: sim.RespondStatus(http.StatusUnauthorized)})
		c := r.Start(repeat, name, "ONEJOB_REMOVE_TIMEOUT=1s", "ONEJOB_AFTER_HOOK="+r.WriteScript("after", `[ -e $0.done ] || `+hook.Script()+`; touch $0.done`))
		r.RunNextJob("true")
		hook.WaitUntilReached()
		refusal.Clear()
		hook.Release()
		c.WaitForNthPhase("idle", 2)
		r.StopAndAssertEmptyPool(c)
		assertRuns(t, c, "completed/left", "stopped/removed")
	})
}

func TestADeadAgentThatIsDisabledGivesUpItsName(t *testing.T) {
	const name = "ONEJOB_NAME=standing"
	r := fixture.NewRepeat(t, sim.PlatformAzure)
	hook := r.NewJobBarrier()
	killed := r.NewSibling().Start(repeat, name, "ONEJOB_AFTER_HOOK="+r.WriteScript("after", hook.Script()))
	r.RunNextJob("true")
	hook.WaitUntilReached()
	killed.Kill()
	if dead := r.Service.Records()[0]; dead.Enabled || dead.Online {
		t.Fatalf("the kill left %+v", dead)
	}
	c := r.Start(name)
	r.RunNextJob("true")
	c.AssertExit(0)
	r.AssertPool()
}
