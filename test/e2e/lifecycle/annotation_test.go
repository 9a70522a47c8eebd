package lifecycle

import (
	"os"
	"strings"
	"testing"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// wantTold checks that the job's log has one error line of onejob's, in the vendor's form.
func wantTold(r *fixture.Fixture, job sim.JobID, phrases ...string) {
	r.T.Helper()
	start := "\n##vso[task.logissue type=error]onejob"
	if r.Agent.IsReal {
		start = "##[error]onejob" // it has understood the command
	} else if r.IsGitHub() {
		start = "\n::error::onejob"
	}
	log := r.Service.Job(job).Log
	assertEqual(r.T, "error lines in "+log, strings.Count(log, start), 1)
	fixture.AssertContains(r.T, log, phrases...)
}

func TestAStopTellsTheJobWhichSettingWouldHaveSavedIt(t *testing.T) {
	runTable(t, map[string]string{
		"a plain step":            "",
		"in the middle of a line": "printf 'half a line' >&2",
		"with stderr closed":      "exec 2>&-",
	}, func(t *testing.T, r *fixture.Fixture, prelude string) {
		b := startBusy(r, prelude)
		b.Signal(sigTERM)
		report := assertRemoved(r, b.Container, 143, "cancelled")
		assertInterrupted(r, b.job)
		const cause = "got SIGTERM, and the job did not end within ONEJOB_STOP_TIMEOUT (10s)"
		wantTold(r, b.job, cause, "grace period")
		fixture.AssertContains(t, logged(b.Container, "WARN"), cause)
		fixture.AssertContains(t, report.Reason, cause)
	})
}

func TestTheJobTimeoutTellsTheJob(t *testing.T) {
	forEachPlatform(t, func(_ *testing.T, r *fixture.Fixture) {
		r.SetBehaviors(behavior.ScaleTime(0.02))
		b := startBusy(r, "", "ONEJOB_JOB_TIMEOUT=5s")
		assertRemoved(r, b.Container, 70, "failed")
		wantTold(r, b.job, "longer than ONEJOB_JOB_TIMEOUT (5s)")
	})
}

func TestAnotherUsersJobIsToldButNoFileOfItsChoiceIsWritten(t *testing.T) {
	runTable(t, map[string]string{
		"a plain step":      "",
		"a file of root's":  `exec 2<"$TRAP"`,
		"a file of its own": `exec 2>>"$OWN"`,
		"a named pipe":      `mkfifo fifo; cat fifo >>"$OWN" & exec 2>fifo`,
		"its own pipe":      `exec 2> >(cat >>"$OWN")`,
	}, func(t *testing.T, r *fixture.Fixture, prelude string) {
		fixture.RequireSecondUser(t)
		r.SetBehaviors(behavior.ScaleTime(0.02))
		trap, own := r.WriteFile("trap", ""), r.WriteFile("own", "")
		fixture.Must(t, os.Chmod(own, 0o666))
		spec := r.NewSpec("ONEJOB_USER=1001:1001", "TRAP="+trap, "OWN="+own)
		spec.AsRoot = true
		job := r.Service.QueueJob(sim.NewScriptJob(prelude + "\necho ready; exec sleep 600"))
		c := r.Run(spec)
		r.WaitUntil("the step to be ready", func() bool { return strings.Contains(r.Service.Job(job).Log, "ready") })
		c.Signal(sigINT)
		assertRemoved(r, c, 130, "cancelled")
		wantTold(r, job, "got SIGINT", "ONEJOB_STOP_TIMEOUT")
		for _, path := range []string{trap, own} {
			text, err := os.ReadFile(path)
			fixture.Must(t, err)
			assertEqual(t, path, string(text), "")
		}
	})
}
