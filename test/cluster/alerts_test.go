//go:build cluster

package cluster

import (
	"net/http"
	"regexp"
	"testing"

	"onejob/test/sim"
)

// test/deploy shows that the alerts fire on what kube-state-metrics would export. This shows that real failures leave those states.
func TestFailuresLeaveWhatTheAlertsLookFor(t *testing.T) {
	f := newFleet(t, sim.PlatformAzure)
	f.values["env"] = []object{{"name": "ONEJOB_REMOVE_TIMEOUT", "value": "1s"}}
	f.values["stopTimeout"] = "5s"
	f.helm("install")
	rules := f.must(f.tryHelm("template", "--set=monitoring.podMonitor=true,monitoring.alerts=true,keda.version=2.20.2"))
	agents := regexp.MustCompile("^" + regexp.MustCompile(`pod=~"(.*?)"`).FindStringSubmatch(rules)[1] + "$")
	wantFailed := func(job, reason string) {
		t.Helper()
		f.kubectl("wait", job, "--for=condition=Failed", timeout)
		if got := f.kubectl("get", job, `--output=jsonpath={.status.conditions[?(@.type=="Failed")].reason}`); got != reason {
			t.Errorf("%s failed with the reason %q, want %q", job, got, reason)
		}
	}

	t.Log("a job is lost to a drain")
	lost := f.startJob()
	f.untilServed(lost.pod, "/metrics", `onejob_phase{phase="busy"} 1`)
	f.kubectl("delete", "pod", lost.pod.Metadata.Name, "--wait=false")
	wantFailed(lost.job, "BackoffLimitExceeded")

	t.Log("a job runs, and only its registration is left")
	f.Service.InjectFault(sim.Fault{On: sim.OpDelete, Do: sim.RespondStatus(http.StatusServiceUnavailable)})
	f.Service.QueueJob(sim.NewScriptJob("true"))
	wantFailed(f.scale(1)[0], "PodFailurePolicy")

	t.Log("an agent cannot start")
	f.Service.RevokeToken(f.Service.Token())
	refused := f.scale(1)[0]
	wantFailed(refused, "BackoffLimitExceeded")
	if phase := f.podsOf(refused)[0].Status.Phase; phase != "Failed" {
		t.Errorf("its pod is %s", phase)
	}

	for selector, want := range map[string]bool{"app.kubernetes.io/component=agent": true, "app.kubernetes.io/component!=agent": false} {
		for _, pod := range f.pods(selector) {
			if agents.MatchString(pod.Metadata.Name) != want {
				t.Errorf("the alerts know agents' pods by %s, which is wrong for %s", agents, pod.Metadata.Name)
			}
		}
	}
}

func TestAWarmAgentCountsALostJobAndGoesOn(t *testing.T) {
	f := newFleet(t, sim.PlatformGitHub)
	f.values["keda"], f.values["warmAgents"], f.values["jobTimeout"] = object{"enabled": false}, 1, "5s"
	f.helm("install")
	f.Service.QueueJob(sim.NewScriptJob("sleep 1000"))
	f.wantJobsToSucceed(1, "true")
	agent := f.readyPod("app.kubernetes.io/component=agent")
	f.untilServed(agent, "/metrics", "onejob_jobs_total 2\n")
	f.untilServed(agent, "/metrics", "onejob_jobs_lost_total 1\n")
}
