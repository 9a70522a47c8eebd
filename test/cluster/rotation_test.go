//go:build cluster

package cluster

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// rotate puts a new token in the Secret, and gives it.
func (f *fleet) rotate() string {
	token := f.Service.IssueToken(sim.TokenSpec{})
	f.kubectl("patch", "secret", "credential", "--patch="+string(f.encode(object{"stringData": object{"token": token}})))
	return token
}

// untilListening waits until that many agents listen, none of them among the old, and gives them.
func (f *fleet) untilListening(count int, old ...int64) (ids []int64) {
	f.T.Helper()
	f.WaitUntil("new agents to listen", func() bool {
		ids = nil
		for _, record := range f.Service.Records() {
			if record.Online {
				ids = append(ids, record.ID)
			}
		}
		return len(ids) == count && !slices.ContainsFunc(ids, func(id int64) bool { return slices.Contains(old, id) })
	})
	return ids
}

// wantJobsToSucceed queues them all at once.
func (f *fleet) wantJobsToSucceed(count int, script string) {
	f.T.Helper()
	var ids []sim.JobID
	for range count {
		ids = append(ids, f.Service.QueueJob(sim.NewScriptJob(script)))
	}
	for _, id := range ids {
		f.AssertJobResult(id, sim.Succeeded)
	}
}

func TestRotatingATokenInAVariableLosesNoJob(t *testing.T) {
	f := newFleet(t, sim.PlatformAzure)
	f.values["keda"], f.values["warmAgents"] = object{"enabled": false}, 2
	f.values["env"] = []object{{"name": "ONEJOB_REMOVE_TIMEOUT", "value": "5s"}}
	f.helm("install")
	first := f.untilListening(2)

	t.Log("as the manual says: the old token is revoked last")
	second := f.rotate()
	f.helm("upgrade")
	agents := f.untilListening(2, first...)
	f.WaitUntil("the old agents to be removed", func() bool { return f.Service.RecordCount() == 3 })
	f.Service.RevokeToken(f.Service.Token())

	t.Log("with nothing but a change of the Secret, and the old token revoked at once")
	f.rotate()
	f.Service.RevokeToken(second)
	f.untilListening(2, agents...)
	// Azure has a second job for any agent that ends its first without having been disabled.
	early, late := f.newLatch(), f.newLatch()
	var jobs []sim.JobID
	for _, hold := range []*latch{early, early, late, late} {
		jobs = append(jobs, f.Service.QueueJob(sim.NewScriptJob(hold.step)))
	}
	early.untilHeld(2)
	f.WaitUntil("the busy agents to be disabled", func() bool {
		return !slices.ContainsFunc(f.Service.Records(), func(r sim.Record) bool { return r.Online && r.Enabled })
	})
	early.open()
	late.untilHeld(2)
	late.open()
	for _, id := range jobs {
		f.AssertJobResult(id, sim.Succeeded)
	}
}

func TestAgentsFollowAMountedTokenThatJobsCannotRead(t *testing.T) {
	if version, _, _ := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION); int(version) < 2 {
		fixture.SkipUnsupported(t, "hiding a file needs Linux 5.19 or later, with Landlock on")
	}
	f := newFleet(t, sim.PlatformAzure)
	f.values["auth"].(object)["asFile"] = true
	f.values["env"] = []object{{"name": "ONEJOB_CHECK_INTERVAL", "value": "1s"}}
	f.helm("install")
	job := f.scale(1)
	f.WaitForOnlineAgent()

	token := f.rotate()
	f.Service.RevokeToken(f.Service.Token())
	// A change to a pod makes the kubelet update its volumes now, and not in a minute.
	f.kubectl("annotate", "pods", "--selector=app.kubernetes.io/component=agent", "onejob.test/rotated=true")
	f.WaitUntil("the new token to be used", func() bool {
		return slices.ContainsFunc(f.Service.Calls(), func(call sim.Call) bool { return call.Op == sim.OpGet && call.Token == token })
	})
	f.wantJobsToSucceed(1, "test -d /var/run/onejob/credential && ! cat /var/run/onejob/credential/secret")
	f.wantOutcomes(f.wantComplete(job...), map[string]int{"completed": 1})
	f.wantEmptyPool()
}
