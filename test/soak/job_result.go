package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"onejob/supervisor/retry"
	"onejob/test/harness"
	"onejob/test/sim"
)

// completionFault fails the calls that report the first job, while the service abandons that job.
type completionFault struct {
	effect string
	// duration counts from the first call. The fake agent renews its lease every 6 s.
	duration time.Duration
}

func (p *plan) drawCompletionFault(d dice) {
	if p.job != nil && p.jobOutage == nil && d.percent(6) {
		p.completionFault = &completionFault{pick(d, "hang", "hang", "503", "reset"), d.upTo(8 * time.Second)}
	}
}

func (r *run) injectCompletionFault(ctx context.Context) {
	fault := r.service.InjectFault(sim.Fault{On: sim.OpComplete, Do: effects[r.completionFault.effect]})
	r.actors.Go(func() {
		defer fault.Clear()
		if r.service.WaitUntil(ctx, func() bool { return !r.getFirstCompletionTime().IsZero() }) != nil {
			return
		}
		r.note("the service abandons the job, whose completion call fails")
		r.abandonJobs()
		_ = retry.Sleep(ctx, r.completionFault.duration) // the run may end first
	})
}

// getFirstCompletionTime returns the time of the first call that reported a job, or the zero time.
func (r *run) getFirstCompletionTime() time.Time {
	for _, call := range r.service.Calls() {
		if call.Op == sim.OpComplete {
			return call.Time
		}
	}
	return time.Time{}
}

// isAbandonedByPlan reports whether job was lost to the plan's completionFault.
func (r *run) isAbandonedByPlan(job sim.Job) bool {
	if r.completionFault == nil || !job.Lost {
		return false
	}
	calledAt := r.getFirstCompletionTime()
	return job.Acquired && job.AcquiredAt.Before(calledAt) && job.FinishedAt.After(calledAt)
}

// listReports returns the report of each iteration, from the log.
func (r *run) listReports() (reports []harness.Report) {
	for _, line := range r.container.Lines() {
		var record struct{ Report harness.Report }
		if line.ParseLog().Text("msg") == "report" && json.Unmarshal([]byte(line.Text), &record) == nil {
			reports = append(reports, record.Report)
		}
	}
	return reports
}

// checkReportedResults compares each report with the service's record of its job.
func (r *run) checkReportedResults() (found []finding) {
	jobs := r.service.Jobs()
	for _, report := range r.listReports() {
		index := slices.IndexFunc(jobs, func(job sim.Job) bool { return job.Name == report.Job.Name })
		if index < 0 {
			continue
		}
		job, result := jobs[index], strings.ToLower(report.Job.Result)
		detail := fmt.Sprintf("the %s job is %q at the service, and the report has %q with the outcome %s", job.Name, job.Result, result, report.Outcome)
		// Without a listener or a writable log, a job's loss may leave no trace in the container.
		isObservable := r.mishap == nil && r.shortage == nil
		switch {
		case result != "" && result != sim.Abandoned && result != job.Result, job.Lost && report.Outcome == "completed" && isObservable:
			found = append(found, finding{undeliveredResults, detail})
		case job.Result == sim.Succeeded && isObservable && !r.stopped() && (result != sim.Succeeded || report.Outcome != "completed"):
			found = append(found, finding{deniedResults, detail})
		}
	}
	return found
}
