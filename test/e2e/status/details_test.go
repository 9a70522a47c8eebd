package status

import (
	"net/http"
	"strings"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestStatusShowsURLLabelsAndPrepareStep(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	address, releaseFile := fixture.NewListenAddress(), r.Agent.Home+"/release"
	hook := r.WriteScript("hook", "echo hook started; until [ -e "+releaseFile+" ]; do sleep 0.02; done")
	c := r.StartWithSocket("ONEJOB_BEFORE_HOOK="+hook, "ONEJOB_LISTEN="+address, "ONEJOB_LABELS=big box,", "ONEJOB_DEFAULT_LABELS=false")
	c.WaitForLine("hook started")
	fixture.AssertContains(t, r.AssertStatus(0), "phase:    prepare", "step:     hook\n", "url:      "+r.Service.URL()+"\n", "labels:   big box,onejob\n")
	for _, text := range []string{r.AssertStatus(0, "--json"), r.AssertHTTP(http.MethodGet, address+"/status", http.StatusOK)} {
		fixture.AssertContains(t, text, `"step":"hook"`, `"url":"`+r.Service.URL()+`"`, `"labels":["big box","onejob"]`)
	}
	r.WriteFile("release", "")
	c.WaitForPhase("idle")
	fixture.AssertNotContains(t, r.AssertStatus(0, "--json"), `"step"`, `"last_job"`)
}

func TestStatusShowsLastJobResult(t *testing.T) {
	fixture.ForEachRepeatPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		c := r.StartWithSocket("ONEJOB_REPEAT=true")
		c.WaitForPhase("idle")
		r.AssertJobResult(r.Service.QueueJob(sim.NewScriptJob("exit 1")), "failed")
		c.WaitForNthPhase("idle", 2)
		fixture.AssertContains(t, strings.ToLower(r.AssertStatus(0)), `last job: "build" failed`)
		fixture.AssertContains(t, r.AssertStatus(0, "--json"), `"last_job":{"name":"build"`)
	})
}
