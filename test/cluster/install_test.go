//go:build cluster

package cluster

import (
	"fmt"
	"maps"
	"regexp"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func (f *fleet) wantFailure(command string, causes ...string) {
	f.T.Helper()
	_, err := f.tryHelm(command)
	if err == nil {
		f.T.Fatalf("helm %s succeeded with %v", command, f.values)
	}
	fixture.AssertContains(f.T, err.Error(), causes...)
}

func TestInstallFailsWithTheCauseAndMakesNoFleet(t *testing.T) {
	each(t, func(t *testing.T, f *fleet) {
		good := f.values
		for _, wrong := range []struct {
			values object
			causes []string
		}{
			{object{"auth": object{"existingSecret": "misspelt"}}, []string{"no Secret misspelt with the key token"}},
			{object{"auth": object{"token": "wrong"}}, []string{"FAIL", "credential", "401"}},
			{object{"pool": "misspelt"}, []string{"FAIL", "it has: Default"}},
		} {
			f.values = maps.Clone(good)
			maps.Copy(f.values, wrong.values)
			f.wantFailure("install", wrong.causes...)
			if made := f.kubectl("get", "scaledjobs,deployments,jobs,secrets", "--selector=app.kubernetes.io/name=onejob", "--output=name"); made != "" {
				t.Errorf("with %v, it left %s", wrong.values, made)
			}
			f.AssertPool()
			f.must(f.try(nil, "helm", "uninstall", release, "--ignore-not-found"))
		}
	})
}

func TestUpgradeDuringAJobChangesOnlyLaterAgents(t *testing.T) {
	each(t, func(t *testing.T, f *fleet) {
		f.helm("install")
		before := f.startJob("true")

		const mark = "upgraded"
		f.values["image"] = agentImage(f.Service.Platform(), "2")
		if f.IsGitHub() {
			f.values["github"] = object{"labels": []string{mark}}
		} else {
			f.values["azure"] = object{"capabilities": object{mark: "$(ONEJOB_TOKEN)", "java": 21, "python": 3.11}}
		}
		f.helm("upgrade")
		if record, _ := f.Service.FindRecord(before.finish().AgentID); record.HasMarker(mark) {
			t.Errorf("the first agent has the new mark: %+v", record)
		}

		if record, _ := f.Service.FindRecord(f.startJob().finish().AgentID); !record.HasMarker(mark) {
			t.Errorf("the second agent lacks the new mark: %+v", record)
		}
		if !f.IsGitHub() {
			if got := f.Service.Records()[0].Capabilities; got[mark] != "$(ONEJOB_TOKEN)" || got["java"] != "21" || got["python"] != "3.11" {
				t.Errorf("the placeholder's capabilities are %q", got)
			}
			// The version is the one on the definition.
			fixture.AssertContains(t, f.kubectl("get", "scaledjob", release, "--output=jsonpath={.spec.scalingStrategy}"), "accurate")

			f.must(f.try(nil, "helm", "rollback", release, timeout))
			f.untilPlaceholder()
			if placeholder := f.Service.Records()[0]; placeholder.HasMarker(mark) {
				t.Errorf("the placeholder keeps the capability after a rollback: %+v", placeholder)
			}
		}
	})
}

func TestAnAppOrAWorkloadIdentityServesAgentsAndSweeper(t *testing.T) {
	each(t, func(t *testing.T, f *fleet) {
		if f.IsGitHub() {
			f.values["auth"] = object{"app": object{"id": sim.AppID, "installationId": sim.AppInstallationID, "key": string(sim.AppKeyPEM())}}
		} else {
			f.values["auth"] = object{"workloadIdentity": object{"tenantId": sim.EntraTenantID, "clientId": sim.EntraClientID}}
			f.values["env"] = []object{{"name": "AZURE_AUTHORITY_HOST", "value": f.Azure().AuthorityURL()}}
		}
		f.helm("install")
		f.startJob().finish()
		f.untilServed(f.readyPod("app.kubernetes.io/component=sweeper"), "/metrics", "onejob_sweep_last_success_timestamp_seconds")
	})
}

func TestInstallFailsOnWhatKEDACannotWatch(t *testing.T) {
	f := newFleet(t, sim.PlatformGitHub)
	for i := range 499 {
		f.GitHub().AddRepository(fmt.Sprint("app-", i))
	}
	f.wantFailure("install", "500 repositories", "every 814s", "actions-runner-controller")

	f.values["keda"] = object{"repositories": []string{"widgets", "misspelt"}, "auth": object{"token": f.Service.IssueToken(sim.TokenSpec{ReadOnly: true})}}
	f.wantFailure("upgrade", "acme/misspelt")
	f.wantNothingLeft()

	f.values["keda"].(object)["repositories"] = []string{"widgets", "app-1"}
	fixture.AssertContains(t, f.helm("upgrade"), "KEDA watches only widgets,app-1", "make a runner group that only the watched repositories may use")
}

func TestUninstallLeavesNothingAndOneCommandRemovesThePlaceholder(t *testing.T) {
	f := newFleet(t, sim.PlatformAzure)
	f.values["auth"] = object{"token": f.Service.Token()}
	command := regexp.MustCompile(`kubectl .* --remove-placeholder .*`).FindString(f.helm("install"))
	f.readyPod("app.kubernetes.io/component=sweeper")

	f.values["auth"] = object{"token": f.Service.IssueToken(sim.TokenSpec{ReadOnly: true})}
	f.wantFailure("upgrade", "Agent Pools (read, manage)")

	f.AssertPool(f.placeholderName())
	f.must(runCommand(nil, "sh", "-c", command))
	f.AssertPool()
	f.must(f.try(nil, "helm", "uninstall", release))
	f.wantNothingLeft()
}
