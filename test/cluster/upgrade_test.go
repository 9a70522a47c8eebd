//go:build cluster

package cluster

import (
	"maps"
	"net/http"
	"path"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestUpgradeDeletesThePendingPodsOfOldValuesAndCutsNoJob(t *testing.T) {
	f := newFleet(t, sim.PlatformGitHub)
	// The check would have stopped the bad values.
	f.values["check"] = object{"enabled": false}
	// Had the running job's pod been deleted, this would cut it.
	f.values["stopTimeout"] = "1s"
	f.helm("install")
	busy := f.startJob("true")

	// A pod of the new values waits for a node, here for one with the default room on its disk and a thousand cores.
	f.values["resources"] = object{"requests": object{"cpu": "1000"}}
	f.helm("upgrade")
	tooLarge := f.scale(1)[0]
	f.kubectl("wait", "pods", "--selector=job-name="+path.Base(tooLarge), "--for=create", timeout)
	fixture.AssertContains(t, f.kubectl("get", "pods", "--selector=job-name="+path.Base(tooLarge), "--output=jsonpath={.items[0].spec.containers[0].resources}"),
		`"limits":{"memory":"4Gi"}`, `"ephemeral-storage":"5Gi"`)
	f.helm("upgrade")
	if deleted := f.kubectl("get", "pods", "--selector=job-name="+path.Base(tooLarge), "--output=jsonpath={..deletionTimestamp}"); deleted != "" {
		t.Errorf("an upgrade that changed nothing deleted a Pending pod at %s", deleted)
	}

	stuck := []string{tooLarge}
	f.values["resources"] = object{"requests": object{"cpu": "10m", "memory": "16Mi", "ephemeral-storage": "1Mi"}}
	good := f.values
	for _, bad := range []object{{"image": "localhost/misspelt:1", "imagePullPolicy": "Never"}, {"nodeSelector": object{"disk": "misspelt"}}} {
		f.values = maps.Clone(good)
		maps.Copy(f.values, bad)
		f.must(f.tryHelm("upgrade", "--no-hooks"))
		stuck = append(stuck, f.scale(1)[0])
		f.kubectl("wait", "pods", "--selector=job-name="+path.Base(stuck[len(stuck)-1]), "--for=create", timeout)
	}
	f.values = good
	f.helm("upgrade")
	// KEDA counts a Job until it has finished.
	f.kubectl(append([]string{"wait", "--for=condition=Failed", timeout}, stuck...)...)
	if left := f.kubectl("get", "serviceaccounts,roles,rolebindings", "--selector=app.kubernetes.io/name=onejob", "--output=name"); left != "" {
		t.Errorf("the hook left %s", left)
	}
	busy.finish()
}

func TestOnlyTheSettingsOrTheCredentialBlockAnUpgrade(t *testing.T) {
	each(t, func(t *testing.T, f *fleet) {
		f.helm("install")

		t.Log("during an outage")
		outage := f.Service.InjectFault(sim.Fault{On: sim.AllOps, Do: sim.RespondStatus(http.StatusServiceUnavailable)})
		f.values["image"] = agentImage(f.Service.Platform(), "2")
		if !f.IsGitHub() {
			f.values["azure"] = object{"capabilities": object{"gpu": true}}
		}
		f.must(f.tryHelm("upgrade"))
		outage.Clear()
		if f.untilPlaceholder(); !f.IsGitHub() && !f.Service.Records()[0].HasMarker("gpu") {
			t.Errorf("the placeholder did not catch up after the outage: %+v", f.Service.Records())
		}

		t.Log("with the quota used up")
		f.Service.SetSwitches(func(s *sim.Switches) { s.RateLimit = 1 })
		f.must(f.tryHelm("upgrade"))
		f.Service.SetSwitches(func(s *sim.Switches) { s.RateLimit = 0 })

		t.Log("with a wrong proxy, which looks like an outage")
		f.values["proxy"] = object{"url": "http://" + bridge.String() + ":1"}
		f.wantFailure("upgrade", "FAIL", "proxy")
		delete(f.values, "proxy")

		t.Log("with a revoked token")
		f.Service.RevokeToken(f.Service.Token())
		f.wantFailure("upgrade", "FAIL", "401")
	})
}
