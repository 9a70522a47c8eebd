//go:build cluster

package cluster

import (
	"bytes"
	"path"
	"testing"
	"time"

	"onejob/test/sim"
)

// Throughout, the sweeper's default of ten minutes keeps it from hiding a leak.
func TestStoppedPodsFinishTheirJobsAndLeaveNoAgent(t *testing.T) {
	each(t, func(t *testing.T, f *fleet) {
		f.helm("install")

		t.Log("deleted while idle")
		job := f.scale(1)[0]
		f.WaitForOnlineAgent()
		f.kubectl("delete", "pod", f.readyPod("job-name="+path.Base(job)).Metadata.Name, "--wait=false")
		f.wantOutcomes(f.wantComplete(job), map[string]int{"stopped": 1})
		f.wantEmptyPool()

		t.Log("deleted in mid-job")
		deleted := f.startJob("true")
		f.kubectl("delete", "pod", deleted.pod.Metadata.Name, "--wait=false")
		f.untilStopping(deleted.pod)
		deleted.finish()

		t.Log("evicted in mid-job")
		evicted := f.startJob("true")
		name := evicted.pod.Metadata.Name
		eviction := f.encode(object{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": object{"name": name}})
		f.must(f.try(bytes.NewReader(eviction), "kubectl", "create", "--filename=-", "--raw=/api/v1/namespaces/"+f.namespace+"/pods/"+name+"/eviction"))
		f.untilStopping(evicted.pod)
		evicted.finish()
	})
}

func TestSweeperRemovesTheAgentOfAPodDeletedByForce(t *testing.T) {
	each(t, func(t *testing.T, f *fleet) {
		// A service takes minutes to notice a killed agent.
		f.Service.SetSwitches(func(s *sim.Switches) { s.BusyTimeout = time.Second })
		f.values["sweeper"] = object{"enabled": false}
		f.helm("install")
		killed := f.startJob()
		f.Service.SetSwitches(func(s *sim.Switches) { s.SessionLifetime = time.Second })

		f.kubectl("patch", "pod", killed.pod.Metadata.Name, `--patch={"metadata":{"$deleteFromPrimitiveList/finalizers":["`+finalizer+`"]}}`)
		f.kubectl("delete", "pod", killed.pod.Metadata.Name, "--force", "--grace-period=0")
		agent := f.AssertJobResult(killed.id, sim.Abandoned).AgentID
		f.WaitUntil("the killed agent to be left offline", func() bool {
			record, exists := f.Service.FindRecord(agent)
			return exists && !record.Online
		})

		f.values["sweeper"] = object{"every": "1s", "minAge": "1s"}
		f.helm("upgrade")
		f.wantEmptyPool()
		f.kubectl("rollout", "status", "deployment/"+release+"-sweeper", timeout)
		f.untilServed(f.readyPod("app.kubernetes.io/component=sweeper"), "/metrics", "onejob_sweep_removals_total 1\n")
	})
}
