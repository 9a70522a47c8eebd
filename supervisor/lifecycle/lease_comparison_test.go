package lifecycle_test

import (
	"flag"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"
)

var (
	comparisonSeed      = flag.Uint64("pairing.seed", 1, "the seed of the outages that are played with the lease guard on and off")
	comparisonCaseCount = flag.Int("pairing.cases", 1000, "how many of them each test plays")
)

func didJobSurvive(w *simulation) bool {
	return w.job.isReported && !w.job.wasInterrupted && !w.lease.isLost
}

func TestLeaseGuardLosesNoJobInSingleOutage(t *testing.T) {
	pairs := runPairedScenarios(t, 1)
	for _, s := range pairs.savedWithoutGuard {
		t.Errorf("lost only with the guard: %+v, in a job of %s with the stop %v and its budget of %s", *s.Lease, s.Job.Duration, s.Signals, s.Timeouts.Stop)
	}
	if pairs.survivedBothCount == 0 || len(pairs.savedByGuard) == 0 {
		t.Error("the outages are too short or too long to tell the two apart")
	}
}

// The guard moves the renewals in time, so a later outage can meet one of its tries and none of the listener's own.
func TestLeaseGuardSavesMoreJobsThanItLosesInRepeatedOutages(t *testing.T) {
	if pairs := runPairedScenarios(t, 4); len(pairs.savedByGuard) <= 20*len(pairs.savedWithoutGuard) {
		t.Error("want more than twenty saved for each that is lost")
	}
}

type pairedResults struct {
	survivedBothCount               int
	savedByGuard, savedWithoutGuard []scenario
}

func runPairedScenarios(t *testing.T, outages int) (p pairedResults) {
	for number := range *comparisonCaseCount {
		guarded := drawOutages(rand.New(rand.NewPCG(*comparisonSeed, uint64(number))), outages)
		bare := guarded
		bare.Lease = new(*guarded.Lease)
		bare.Lease.IsLogUnreadable = true // which is all that ONEJOB_LEASE_GUARD=false does
		switch with, without := runAndCheckSurvival(t, guarded), runAndCheckSurvival(t, bare); {
		case with && without:
			p.survivedBothCount++
		case with:
			p.savedByGuard = append(p.savedByGuard, guarded)
		case without:
			p.savedWithoutGuard = append(p.savedWithoutGuard, guarded)
		}
	}
	t.Logf("seed %d, %d jobs with %d outages each: %d survived either way, %d only with the guard, and %d only without it",
		*comparisonSeed, *comparisonCaseCount, outages, p.survivedBothCount, len(p.savedByGuard), len(p.savedWithoutGuard))
	return p
}

func runAndCheckSurvival(t *testing.T, s scenario) (ok bool) {
	synctest.Test(t, func(t *testing.T) {
		w := runScenario(s)
		for _, broken := range w.checkInvariants() {
			t.Errorf("%s, with %+v", broken, *s.Lease)
		}
		ok = didJobSurvive(w)
	})
	return ok
}

// drawOutages gives outages of 1 s to 10 minutes, as far apart, and any mixture of refusals, 503s and hangs.
func drawOutages(dice *rand.Rand, outages int) scenario {
	upTo := func(limit time.Duration) time.Duration { return time.Duration(dice.Int64N(int64(limit))) }
	length := func() time.Duration {
		return second + upTo([]time.Duration{20 * second, minute, 3 * minute, 10 * minute}[dice.IntN(4)])
	}
	lease, end := &leaseScenario{Probe: leaseProbeBehavior(dice.IntN(int(leaseProbeBehaviorCount)))}, time.Duration(0)
	if dice.IntN(2) == 0 {
		lease.Probe, lease.GatewayLeadTime = probeIsAccurate, upTo(2*minute)*time.Duration(dice.IntN(2))
	}
	for range outages {
		outage := timeRange{end + length(), length()}
		lease.Outages, end = append(lease.Outages, outage), outage.Start+outage.Duration
	}
	faults := []time.Duration{connectionRefusedLatency, connectionRefusedLatency, serverErrorLatency, requestTimeoutLatency}
	lease.FailureLatency = faults[dice.IntN(len(faults))]
	for try, mixed := 0, dice.IntN(4) == 0; try < maxRenewalAttempts; try++ {
		lease.Attempts = append(lease.Attempts, renewalAttempt{lease.FailureLatency, 5*second + upTo(10*second)})
		if mixed {
			lease.Attempts[try].FailureLatency = faults[dice.IntN(len(faults))]
		}
	}

	s := newDefaultScenario()
	s.Capabilities, s.Job, s.Lease = githubCapabilities, newJobAt(5*second, minute+upTo(end+12*minute)), lease
	if dice.IntN(2) == 0 {
		s.Signals = newSigtermAt(10*second + upTo(end+minute))
		s.Timeouts.Stop = []time.Duration{10 * second, 30 * second, 5 * minute, time.Hour}[dice.IntN(4)]
	}
	return s
}
