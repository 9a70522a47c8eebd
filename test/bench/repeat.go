package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

const (
	repeat = "ONEJOB_REPEAT=true"
	// litterStep leaves 1 MiB and a process behind.
	litterStep = `head -c 262144 /dev/zero | tee checkout$$ "$HOME/cache$$" /tmp/file$$ >>"$HOME/.profile"; setsid sleep 1000 >/dev/null 2>&1 &`
)

// benchGap times from the report of one job to the next runner's first poll, and compares that with a start.
func benchGap() []row {
	var starts, gaps []float64
	for range cmp.Or(*runs, 9) {
		func() {
			defer takeTurn()()
			t := newRealTrial(onejob, append(slices.Clone(imageVariables), repeat, "ONEJOB_CLEAN=true")...)
			defer t.close()
			t.start()
			starts = append(starts, t.untilPolling(time.Time{}).Sub(t.StartedAt).Seconds())
			job := t.runJob(sim.NewScriptJob("true"))
			gaps = append(gaps, t.untilPolling(t.untilNextAgent().Created).Sub(job.FinishedAt).Seconds())
		}()
	}
	start, gap := median(starts), median(gaps)
	return []row{
		realRunner.row("With `ONEJOB_REPEAT`, end of a job to the next poll", figures{onejob: gap}.as("%.2f s")).
			want(fmt.Sprintf("≤ its start (%.2f s) + 1 s", start), gap <= start+1),
	}
}

// runJob has the container run one more job, which must succeed.
func (t *trial) runJob(spec sim.JobSpec) sim.Job {
	id := t.service.QueueJob(spec)
	err := t.service.WaitUntil(t.ctx, func() bool { return t.service.Job(id).Finished })
	t.expect(err == nil && t.service.Job(id).Result == sim.Succeeded, "a job that succeeds")
	return t.service.Job(id)
}

// untilNextAgent waits for one that is online and has had no job.
func (t *trial) untilNextAgent() (next sim.Record) {
	err := t.service.WaitUntil(t.ctx, func() bool {
		return slices.ContainsFunc(t.service.Records(), func(record sim.Record) bool {
			next = record
			return record.Online && record.JobsAcquired == 0
		})
	})
	t.expect(err == nil, "another agent")
	return next
}

// holdings are what a container has while it waits for a job.
type holdings struct {
	private, disk        float64 // MiB
	descriptors, threads int
}

func (h holdings) String() string {
	return fmt.Sprintf("%.1f MiB, %d, %d, %.2f MiB", h.private, h.descriptors, h.threads, h.disk)
}

// benchFlat compares a container after a tenth of its jobs with the same after all. Its files are cleaned as by default.
func benchFlat() []row {
	jobs := cmp.Or(*runs, 1000)
	return together(sim.Platforms, func(platform string) row {
		t := newTrial(onejob, platform, sim.Options{CallHistorySize: 100})
		defer t.close()
		t.service.SetSwitches(func(s *sim.Switches) { s.SecondJobRace = false })                   // these jobs can end before their agent is disabled
		const image = "echo image >home/user/.profile; ln -sf /dev/null agent/.fakeagent-launches" // the fake agent's journal would grow
		t.spec = (&fixture.Fixture{T: asTest{trial: t}, Service: t.service, Agent: t.agent}).NewOverlay(image).NewSpec(repeat)
		ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
		defer cancel()
		t.ctx = ctx
		t.start()
		served := 0
		after := func(count int) holdings {
			for ; served < count; served++ {
				t.runJob(sim.NewScriptJob(litterStep))
			}
			t.untilNextAgent()
			time.Sleep(settleTime)
			process := "/proc/" + strconv.Itoa(t.PID())
			return holdings{
				t.mebibytes("RssAnon"), mebibytesIn(t.spec.OverlayDir + "/upper"),
				len(must(os.ReadDir(process + "/fd"))), int(statusField(process+"/status", "Threads")),
			}
		}
		early, late := after(max(jobs/10, 1)), after(jobs)
		flat := late.private <= early.private+1 && late.descriptors <= early.descriptors && late.threads <= early.threads+2 && late.disk <= early.disk+0.1
		title := fmt.Sprintf("With `ONEJOB_REPEAT`, private memory, descriptors, threads and disk after %d and %d jobs, %s", max(jobs/10, 1), jobs, serviceNames[platform])
		return costs.row(title, map[contender]string{onejob: early.String() + " / " + late.String()}).want("Flat: within 1 MiB, 0, 2 and 0.1 MiB", flat)
	})
}

// mebibytesIn counts every name as a block, so that empty files show too.
func mebibytesIn(dir string) (total float64) {
	check(filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			total += float64(max(must(entry.Info()).Size(), 4096)) / (1 << 20)
		}
		return err
	}))
	return total
}

// asTest is as much of a test as the rig needs to build a layer.
type asTest struct {
	testing.TB
	trial *trial
}

func (asTest) Helper()                           {}
func (a asTest) Cleanup(undo func())             { a.trial.closing(undo) }
func (asTest) Fatal(args ...any)                 { check(errors.New(fmt.Sprint(args...))) }
func (asTest) Fatalf(format string, args ...any) { check(fmt.Errorf(format, args...)) }
