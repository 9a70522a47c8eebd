package main

import (
	"cmp"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"onejob/test/sim"
)

// actionArchiveSizes are the sizes in bytes of these repositories' tar.gz archives at v7.
var actionArchiveSizes = map[string]int{"actions/checkout": 480_000, "actions/setup-node": 1_840_000, "actions/upload-artifact": 1_910_000}

// benchActions times a job that runs three actions, with the image's action cache for onejob and no cache for run.sh.
func benchActions() []row {
	durations := samples{}
	for range cmp.Or(*runs, 5) {
		durations.add(onejob, timeActionsJob(onejob, true).Seconds())
		durations.add(runSh, timeActionsJob(runSh, false).Seconds())
	}
	medians := durations.each(median)
	return []row{
		realRunner.row("A job with three actions at 10 Mbit/s, with the action cache and without", medians.as("%.2f s")).
			want("≤ half of `run.sh`", medians[onejob] <= medians[runSh]/2),
	}
}

// timeActionsJob returns the time from the job's assignment to its report.
func timeActionsJob(c contender, hasCache bool) time.Duration {
	defer takeTurn()()
	t := newRealTrial(c, imageVariables...)
	defer t.close()
	github := t.service.(*sim.GitHub)
	var spec sim.JobSpec
	var actions []string
	for repository, size := range actionArchiveSizes {
		github.PublishAction(repository, "v7", size)
		actions = append(actions, repository+"@v7")
		spec.Steps = append(spec.Steps, sim.Step{Uses: repository + "@v7"})
	}
	if hasCache {
		cacheVariable := "ACTIONS_RUNNER_ACTION_ARCHIVE_CACHE=" + filepath.Join(t.agent.Home, "action-cache")
		command := exec.Command("images/github/cache-actions.sh", actions...)
		command.Env = append(t.agent.Env(), cacheVariable, "ACTIONS_API_URL="+github.APIURL())
		if output, err := command.CombinedOutput(); err != nil {
			check(fmt.Errorf("%s: %w\n%s", command, err, output))
		}
		t.spec.Env = append(t.spec.Env, cacheVariable)
	}
	github.InjectFault(sim.Fault{On: sim.OpDownloadAction, Do: sim.LimitBandwidth(10_000_000)})
	t.start()
	t.untilPolling(time.Time{})
	job := t.runJob(spec)
	return job.FinishedAt.Sub(job.AssignedAt)
}
