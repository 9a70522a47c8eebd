package compat_test

import (
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestExitCodesOfTheOtherCommands(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	agent, err := harness.BuildPackage(sim.PlatformAzure)
	fixture.Must(t, err)
	r.Service.PublishPackage(agent)
	r.Service.SeedRecord(sim.StaleAgent("dead", time.Hour))
	seen := observations{}
	note := func(when string, env []string, args ...string) *fixture.Container {
		code, c := runCommand(r, env, args...)
		seen[strings.Join(args, " ")+", "+when] = strconv.Itoa(code)
		return c
	}
	install := func(when string, env ...string) {
		note(when, append(env, "ONEJOB_AGENT_DIR="+r.NewSibling().Agent.Home), "install")
	}

	note("a plain command", nil, "/etc/passwd")
	note("a plain command", nil, "sh", "-c", "kill -KILL $$")
	note("all is well", nil, "check")
	note("a wrong token", []string{"ONEJOB_TOKEN=wrong"}, "check")
	note("a missing pool", []string{"ONEJOB_POOL=Nowhere"}, "check")
	note("a wrong token", []string{"ONEJOB_TOKEN=wrong"}, "sweep")
	note("a missing pool", []string{"ONEJOB_POOL=Nowhere"}, "sweep")
	install("all is well")
	install("a wrong token", "ONEJOB_TOKEN=wrong")
	install("a wrong checksum", "ONEJOB_AGENT_VERSION="+agent.Version, "ONEJOB_AGENT_MIRROR="+r.Service.MirrorURL(), "ONEJOB_AGENT_SHA256="+strings.Repeat("0", 64))

	r.Service.InjectFault(sim.Fault{On: sim.OpDelete, Do: sim.RespondStatus(http.StatusBadRequest)})
	decision := note("a removal that fails", nil, "sweep", "--json").Stdout()
	seen["the action on that agent"], _ = seen.addFields(t, "decision", decision)["action"].(string)

	for _, name := range []string{"sweep", "install"} {
		gate := sim.NewRequestBarrier()
		r.Service.InjectFault(sim.Fault{On: sim.AllREST, Do: gate.Block(sim.Before), Times: 1})
		c := r.Run(r.NewSpec("ONEJOB_AGENT_DIR=" + r.NewSibling().Agent.Home).WithArgs(name))
		r.WaitForBlockedRequest(gate)
		c.Signal(syscall.SIGTERM)
		seen[name+", TERM"] = strconv.Itoa(c.WaitForExit().Code)
	}

	r.Service.RefuseConnections(sim.AllOps)
	note("an outage", nil, "check")
	note("an outage", nil, "check", "--allow-outage")
	assertMatchesRecording(t, "exits", seen)
}

func TestCheckQueueExitCodes(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, sim.PlatformGitHub, sim.Options{Scope: sim.Organization})
	seen := observations{}
	recordExitCode := func(condition, flags string) {
		code, _ := runCommand(r, nil, strings.Fields("check-queue --owner=acme "+flags)...)
		seen[condition+": "+flags] = strconv.Itoa(code)
	}
	recordExitCode("within the quota", "--repositories=widgets")
	recordExitCode("over the quota", "--repositories=widgets --every=1s")
	recordExitCode("quota ignored", "--every=off")
	recordExitCode("missing repository", "--repositories=missing")
	r.Service.RefuseConnections(sim.AllOps)
	recordExitCode("outage", "--repositories=widgets")
	recordExitCode("outage", "--allow-outage")
	assertMatchesRecording(t, "check-queue", seen)
}
