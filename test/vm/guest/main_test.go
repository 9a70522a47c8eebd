//go:build vm

// Package guest_test runs inside the virtual machines of package vm, as root.
package guest_test

import (
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestMain(m *testing.M) {
	if os.Getenv("TEST_IN_VM") != "1" {
		fmt.Println("These tests change the machine's cgroups and swap, so they run only in a virtual one: make test-vm")
		return
	}
	os.Exit(m.Run())
}

func newFixture(t *testing.T, platform string) *fixture.Fixture {
	r := fixture.New(t, platform, sim.Options{}).DisableAutoRemove()
	r.WaitTimeout = 3 * time.Minute
	return r
}

func forEachPlatform(t *testing.T, scenario func(*testing.T, *fixture.Fixture)) {
	for _, platform := range sim.Platforms {
		t.Run(platform, func(t *testing.T) { scenario(t, newFixture(t, platform)) })
	}
}

func assertRemoved(r *fixture.Fixture, c *fixture.Container, code int, outcome string) harness.Report {
	r.T.Helper()
	if c.AssertExit(code).Code != code {
		r.T.FailNow()
	}
	report := c.WaitForReport()
	if report.Outcome != outcome || report.Registration != "removed" || report.Relaunches != 0 {
		r.T.Errorf("the report is %+v, want %s, with one listener and its registration removed", report, outcome)
	}
	r.AssertPool()
	return report
}

func TestAPlainJob(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		c := r.RunJob(r.NewSpec(), `echo "PID 1 is $(cat /proc/1/comm) on $(stat -f -c %t /sys/fs/cgroup)"`)
		assertRemoved(r, c, 0, "completed")
		fixture.AssertContains(t, r.Service.Jobs()[0].Log, "PID 1 is onejob on 63677270") // the magic number of cgroup v2
	})
}

func TestAStopInMidJob(t *testing.T) {
	forEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		id, latch := r.QueueBlockedJob()
		c := r.Start()
		latch.WaitUntilReached()
		c.Signal(syscall.SIGTERM)
		assertRemoved(r, c, 143, "cancelled")
		if job := r.Service.Job(id); !job.Finished || job.Lost || job.Result == sim.Succeeded {
			t.Errorf("the job is %+v, want one that was cancelled and reported", job)
		}
	})
}
