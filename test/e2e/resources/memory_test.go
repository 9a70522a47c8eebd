package resources

import (
	"regexp"
	"testing"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

const paperLimit = 1 << 30

func inPaperCgroup(r *fixture.Fixture, s harness.Spec) (harness.Spec, harness.FakeCgroup) {
	g, err := r.Agent.NewFakeCgroup(paperLimit)
	fixture.Must(r.T, err)
	s.Mounts = append(s.Mounts, g.Mount())
	return s, g
}

func TestAStepThatFloodsItsOutputStillHearsThatMemoryRanOut(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.RequireFakeAgent()
		at, flooding, tidying := fixture.NewListenAddress(), r.NewJobBarrier(), r.NewJobBarrier()
		id := r.Service.QueueJob(sim.JobSpec{Steps: []sim.Step{{Run: "yes >&2 & " + flooding.Script()}, {Run: tidying.Script(), Always: true}}})
		s, g := inPaperCgroup(r, r.NewSpecWithSocket("ONEJOB_LISTEN="+at))
		c := r.Run(s)
		flooding.WaitUntilReached()
		fixture.Must(t, g.WriteFile("memory.current", paperLimit-32<<20))
		tidying.WaitUntilReached()
		fixture.AssertContains(t, r.AssertHTTP("GET", at+"/metrics", 200), "\nonejob_memory_kills_total 1\n")
		tidying.Release()

		c.AssertExit(0)
		log := r.AssertJobResult(id, sim.Failed).Log
		fixture.AssertContains(t, log[max(0, len(log)-1000):], "The job ran out of memory", "1024 MiB")
		if report := c.WaitForReport(); report.MemoryKills != 1 {
			t.Errorf("the report is %+v", report)
		}
		r.AssertPool()
	})
}

func TestTheMemoryGuardDoesNotWakeAPausedListener(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.SetBehaviors(behavior.ScaleTime(0.005))
	tidying := r.NewJobBarrier()
	id, running := r.QueueBlockedJob(sim.Step{Run: tidying.Script(), Always: true})
	s, g := inPaperCgroup(r, r.NewSpecWithSocket("ONEJOB_BEFORE_HOOK="+r.WriteScript("hook", "tail -f /dev/null >/dev/null 2>&1 &")))
	c := r.Run(s)
	running.WaitUntilReached()
	r.Service.InjectFault(sim.Fault{On: sim.OpRenew, Do: sim.ResetConnection()})
	c.WaitForLine("protecting the job")
	listener, daemon := c.WaitForProcess(r.Agent.ListenerName()).PID, c.WaitForProcess("tail").PID
	r.PollUntil("the listener to stop", func() bool { return harness.IsStopped(listener) })

	fixture.Must(t, g.WriteFile("memory.current", paperLimit-32<<20))
	tidying.WaitUntilReached()
	r.PollUntil("the hook's daemon to go on", func() bool { return !harness.IsStopped(daemon) })
	if !harness.IsStopped(listener) || len(c.FindProcesses("tail")) != 1 {
		t.Error("the listener was woken, or the hook's daemon killed")
	}
	tidying.Release()
	c.AssertExit(0)
	r.AssertJobResult(id, sim.Failed)
	r.AssertPool()
}

func TestCheckSaysWhatTheMemoryLimitWouldDo(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	s, _ := inPaperCgroup(r, r.NewCommandSpec("check"))
	for setting, want := range map[string]string{"true": "1024 MiB is killed, and the agent keeps running", "false": "1024 MiB also stops the agent"} {
		s.Env = append(s.Env, "ONEJOB_MEMORY_GUARD="+setting)
		c := r.Run(s)
		c.AssertExit(0)
		fixture.AssertContains(t, c.Stdout(), want)
	}
}

func TestMemoryGuardKillsOnlyTheConcurrentStepAtFault(t *testing.T) {
	t.Parallel()
	// The shell holds 150 MB, which exceeds twice the margin.
	const allocate = "data=$(head -c 150000000 /dev/zero | tr '\\0' x)\n"
	for name, faultyIndex := range map[string]int{"the background step": 0, "the foreground step": 1} {
		t.Run(name, func(t *testing.T) {
			r := fixture.NewParallel(t, sim.PlatformGitHub)
			r.RequireFakeAgent()
			barriers := []*fixture.JobBarrier{r.NewJobBarrier(), r.NewJobBarrier()}
			scripts := []string{barriers[0].Script(), barriers[1].Script()}
			scripts[faultyIndex] = allocate + scripts[faultyIndex]
			scripts[1-faultyIndex] += "\necho the other step survived"
			id := r.Service.QueueJob(sim.JobSpec{Steps: []sim.Step{
				{Run: scripts[0], Background: true},
				{Run: "tail -f /dev/null >/dev/null 2>&1 &"},
				{Run: scripts[1]},
			}})
			spec, cgroup := inPaperCgroup(r, r.NewSpecWithSocket())
			c := r.Run(spec)
			barriers[0].WaitUntilReached()
			barriers[1].WaitUntilReached()
			fixture.Must(t, cgroup.WriteFile("memory.current", paperLimit-32<<20))
			c.WaitForLine("so its step is killed")
			if len(c.FindProcesses("tail")) != 1 {
				t.Error("the daemon of an earlier step was killed")
			}
			barriers[1-faultyIndex].Release()

			c.AssertExit(0)
			log := r.AssertJobResult(id, sim.Failed).Log
			fixture.AssertContains(t, log, "the other step survived", "The job ran out of memory")
			isInBackgroundLog := regexp.MustCompile(`(?s)<step 0>.*ran out of memory.*</step 0>`).MatchString(log)
			if isInBackgroundLog != (faultyIndex == 0) {
				t.Errorf("the annotation is in the wrong step's log:\n%s", log)
			}
		})
	}
}
