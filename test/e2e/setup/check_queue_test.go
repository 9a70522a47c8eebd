package setup

import (
	"fmt"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestCheckQueueNamesWhatKEDACouldNotWatch(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, sim.PlatformGitHub, sim.Options{Scope: sim.Organization})
	list := "--repositories=widgets"
	for i := range 17 {
		r.GitHub().AddRepository(fmt.Sprint("app-", i))
		list += fmt.Sprint(", app-", i)
	}
	r.GitHub().AddRepository("last")
	reader := []string{"ONEJOB_TOKEN=" + r.Service.IssueToken(sim.TokenSpec{ReadOnly: true})}
	app := append(r.GitHub().AppEnv(), "ONEJOB_TOKEN")
	for _, test := range []struct {
		env, args []string
		code      int
		want      string
	}{
		{reader, []string{list}, 0, "may watch 18 repositories of acme"},
		{app, []string{list + ",last"}, 64, "38 calls, so the quota of 5000 an hour allows one only every 31s"},
		{reader, []string{list + ",last", "--every=31s"}, 0, "may watch 19"},
		{reader, nil, 64, "19 repositories costs 39 calls"},
		{reader, []string{"--every=off"}, 0, "may watch 19"},
		{app, []string{"--repositories=widgets,misspelt", "--allow-outage"}, 77, "acme/misspelt"},
		{reader, []string{"--owner=octocat", "--every=off"}, 0, "may watch 19 repositories of octocat"},
		{reader, []string{"--owner=misspelt"}, 77, "repositories of misspelt"},
		{[]string{"ONEJOB_TOKEN=wrong"}, []string{"--allow-outage"}, 77, "401"},
	} {
		c := r.Run(r.NewSpec(test.env...).WithArgs(append([]string{"check-queue", "--owner=acme"}, test.args...)...))
		c.AssertExit(test.code)
		fixture.AssertContains(t, c.Output(), test.want)
	}
}

// The chart passes --every=600s where KEDA uses ETags.
func TestCheckQueueLimitsFullPollsToTheQuota(t *testing.T) {
	t.Parallel()
	for repositoryCount, expectedCode := range map[int]int{368: 0, 369: 64, 3001: 64} {
		r := fixture.New(t, sim.PlatformGitHub, sim.Options{Scope: sim.Organization})
		for index := range repositoryCount - 1 {
			r.GitHub().AddRepository(fmt.Sprint("app-", index))
		}
		c := r.Run(r.NewSpec().WithArgs("check-queue", "--owner=acme", "--every=600s"))
		c.AssertExit(expectedCode)
		fixture.AssertContains(t, c.Output(), fmt.Sprint(repositoryCount, " repositories"))
	}
}

func TestAnOutageFailsACheckUnlessItIsAllowed(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.Service.RefuseConnections(sim.AllOps)
		commands := [][]string{{"check"}}
		if r.IsGitHub() {
			commands = append(commands, []string{"check-queue", "--owner=acme"})
		}
		for _, args := range commands {
			r.Run(r.NewSpec().WithArgs(args...)).AssertExit(69)
			c := r.Run(r.NewSpec().WithArgs(append(args, "--allow-outage")...))
			c.AssertExit(0)
			fixture.AssertContains(t, c.Output(), "not tested")
			fixture.AssertNotContains(t, c.Output(), "ONEJOB_ALLOW_OUTAGE") // the flag has no variable
		}
		r.Run(r.NewSpec("ONEJOB_IDLE_TIMEOUT=soon").WithArgs("check", "--allow-outage")).AssertExit(64)
	})
}
