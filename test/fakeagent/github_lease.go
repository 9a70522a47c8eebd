package main

import (
	"context"
	"fmt"
	"net/http"
	"time"
)

// renew tries five times, and says so only in its log.
func (b *githubBroker) renew(ctx context.Context, job *jobMessage) error {
	target := job.serviceURL() + "renewjob"
	for left := 4; ; left-- {
		var lease struct{ LockedUntil time.Time }
		err := b.call(ctx, http.MethodPost, target, object{"planId": job.Plan.PlanID, "jobId": job.JobID}, &lease)
		if err == nil {
			b.trace("RUNNER", "INFO", "JobDispatcher",
				fmt.Sprintf("Successfully renew job %s, job is valid till %s", job.JobID, lease.LockedUntil.Format("01/02/2006 15:04:05")))
			return nil
		}
		b.trace("RUNNER", "ERR ", "GitHubActionsService", fmt.Sprintf("POST request to %s failed. %s", target, describe(err)))
		if left == 0 || ctx.Err() != nil || refusalOf(err).status == http.StatusNotFound {
			return err
		}
		pause := max(b.scaled(seconds(5, 15)), 2*time.Second) // time for a supervisor to read the line, even on a busy machine
		// The time starts before the line is written, so it runs on in a process that is stopped at the line.
		over := time.After(pause)
		b.trace("RUNNER", "WARN", "RunServer", fmt.Sprintf("Back off %.3f seconds before next retry. %d attempt left.", pause.Seconds(), left))
		select {
		case <-over:
		case <-ctx.Done():
			return err
		}
	}
}

// losesLease reports whether a failed renewal ends the job. GitHub's runner means to go on until the lease has ended,
// as Azure's agent does, but its handler throws.
func (d *dispatch) losesLease(err error) bool {
	if refusalOf(err).status == http.StatusNotFound {
		d.trace("RUNNER", "INFO", "JobDispatcher", "TaskAgentJobNotFoundException received when renew job "+d.job.JobID+", job is no longer valid, stop renew job request.")
		return true
	}
	if err == nil || !d.isGitHub() {
		return false
	}
	d.trace("RUNNER", "ERR ", "JobDispatcher", "Catch exception during renew runner job "+d.job.JobID+".")
	return true
}
