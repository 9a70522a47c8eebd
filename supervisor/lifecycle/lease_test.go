package lifecycle_test

import (
	"fmt"
	"math"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// newLeaseOutageScenario is a job of half an hour on GitHub, whose renewals fail from just before the first is due.
func newLeaseOutageScenario(length time.Duration) scenario {
	s := newDefaultScenario()
	s.Capabilities, s.Job = githubCapabilities, newJobAt(5*second, 30*minute)
	s.Lease = &leaseScenario{Outages: []timeRange{{59 * second, length}}, FailureLatency: connectionRefusedLatency, Backoff: 10 * second}
	return s
}

func TestJobSurvivesOutageWithAnyProbeResult(t *testing.T) {
	faults := map[string]time.Duration{"refusals": connectionRefusedLatency, "503s": serverErrorLatency, "hangs": requestTimeoutLatency}
	probes := map[string]leaseProbeBehavior{"right": probeIsAccurate, "blocked": probeIsBlocked, "hanging": probeHangs, "always answered": probeAlwaysSucceeds, "flapping": probeFlaps}
	for fault, failsIn := range faults {
		for name, probe := range probes {
			t.Run(fmt.Sprintf("%s, probe %s", fault, name), func(t *testing.T) {
				for from := second; from < minute; from += 29 * second {
					for _, backoff := range []time.Duration{5 * second, 15 * second} {
						synctest.Test(t, func(t *testing.T) {
							s := newLeaseOutageScenario(0)
							s.Lease = &leaseScenario{Outages: []timeRange{{from, 8 * minute}}, FailureLatency: failsIn, Backoff: backoff, Probe: probe}
							w := runScenario(s)
							expectedResult{minDuration: 30 * minute, logText: "protecting the job"}.checkResult(t, w)
							if w.lease.isLost {
								t.Errorf("lost to an outage from %s, with back-offs of %s", from, backoff)
							}
						})
					}
				}
			})
		}
	}
}

func TestJobSurvivesOutageWithEarlyGatewayRecovery(t *testing.T) {
	for length := 20 * second; length <= 8*minute; length += 20 * second {
		for early := 15 * second; early < length; early += 30 * second {
			synctest.Test(t, func(t *testing.T) {
				s := newLeaseOutageScenario(length)
				s.Lease.GatewayLeadTime = early
				if w := runScenario(s); !didJobSurvive(w) {
					t.Errorf("lost to an outage of %s, with the gateway back %s early", length, early)
				}
			})
		}
	}
}

func TestListenerResumesWithinMinuteOfShortOutage(t *testing.T) {
	for probe := range leaseProbeBehaviorCount {
		for length := 2 * second; length <= minute+10*second; length += 4 * second {
			synctest.Test(t, func(t *testing.T) {
				s := newLeaseOutageScenario(length)
				s.Lease.Probe = probe
				w := runScenario(s)
				if late := w.lease.resumedAt - w.lease.workerStartedAt - 59*second - length; !didJobSurvive(w) || late > minute+second {
					t.Errorf("probe %d, outage of %s: survived=%t, resumed %s after its end", probe, length, didJobSurvive(w), late)
				}
			})
		}
	}
}

func TestLeaseSuspension(t *testing.T) {
	// The job begins 5 s into the run, and its renewals fail from 60 s to 239 s into the job.
	tests := []struct {
		claim    string
		script   func(*scenario)
		want     expectedResult
		lost     bool
		from, to time.Duration // the time that the pauses last
	}{
		{"ends within seconds of an outage of up to two minutes",
			func(s *scenario) { s.Lease.Outages[0].Duration = 100 * second },
			expectedResult{logText: "the service responds again"}, false, 99 * second, 106 * second},
		{"ends a minute after a longer one",
			func(*scenario) {},
			expectedResult{logText: "the service responds again"}, false, 239 * second, 250 * second},
		{"says until when it can last",
			func(s *scenario) { s.Lease.Outages[0].Duration = 8 * minute },
			expectedResult{logText: "tries_left=1 until=2000-01-01T00:09:35Z"}, false, 509 * second, 510 * second},
		{"is over before the listener's own wait if one request alone has failed",
			func(s *scenario) { s.Lease.Outages[0].Duration, s.Lease.GatewayLeadTime = 2*second, 2*second },
			expectedResult{}, false, second, 2 * second},
		{"outlasts a gateway that is back 45 s before the service",
			func(s *scenario) {
				s.Lease.Outages[0], s.Lease.GatewayLeadTime = timeRange{50 * second, 115 * second}, 45*second
			},
			expectedResult{}, false, 105 * second, 190 * second},
		{"leaves a blip that comes minutes later all five tries, though the probe stays wrong",
			func(s *scenario) {
				s.Lease.Outages, s.Lease.Probe = []timeRange{{59 * second, 45 * second}, {560 * second, 22 * second}}, probeIsBlocked
			},
			expectedResult{}, false, 59 * second, 2 * minute},
		{"is not made without the listener's log",
			func(s *scenario) { s.Lease.IsLogUnreadable = true },
			expectedResult{exitCode: 70}, true, 0, 0},
		{"is made for a controller's registration too",
			func(s *scenario) { s.Access = accessByController },
			expectedResult{}, false, 239 * second, 250 * second},
		{"is made again for the next outage",
			func(s *scenario) { s.Lease.Outages = append(s.Lease.Outages, timeRange{10 * minute, 3 * minute}) },
			expectedResult{}, false, 7 * minute, 9 * minute},
		{"outlasts a moment in which the service answers",
			func(s *scenario) {
				s.Lease.Outages = nil
				for from := 59 * second; from < 4*minute; from += 2 * second {
					s.Lease.Outages = append(s.Lease.Outages, timeRange{from, 1500 * time.Millisecond})
				}
			},
			expectedResult{}, false, 59 * second, 250 * second},
		{"ends 30 s before the lease if the outage goes on",
			func(s *scenario) { s.Lease.Outages[0].Duration = time.Hour },
			expectedResult{exitCode: 70, logText: "the next renewal is due"}, true, 509 * second, 510 * second},
		{"ends with the worker",
			func(s *scenario) { s.Job.Duration, s.Lease.Probe = 5*minute, probeIsBlocked },
			expectedResult{maxDuration: 5*minute + 7*second, logText: "the worker has exited"}, false, 239 * second, 240 * second},
		{"goes on after a stop that lets the job run",
			func(s *scenario) { s.Signals, s.Timeouts.Stop = newSigtermAt(100*second), time.Hour },
			expectedResult{minDuration: 30 * minute}, false, 239 * second, 250 * second},
		{"ends when a stop's cancel window opens",
			func(s *scenario) { s.Signals, s.Timeouts.Stop = newSigtermAt(100*second), 30*second },
			expectedResult{exitCode: 143, maxDuration: 2*minute + 6*second, logText: "the job is being cancelled"}, false, 54 * second, 55 * second},
		{"ends for the job's timeout",
			func(s *scenario) { s.Timeouts.Job = 110 * second },
			expectedResult{exitCode: 70, maxDuration: 2*minute + 5*second, logText: "the job is being cancelled"}, false, 49 * second, 50 * second},
		{"is made in a drain",
			func(s *scenario) { s.Signals, s.Timeouts.Stop = newSigtermAt(30*second), time.Hour },
			expectedResult{minDuration: 30 * minute}, false, 239 * second, 250 * second},
		{"ends when a drain becomes a cancel",
			func(s *scenario) {
				s.Signals, s.Timeouts.Stop = append(newSigtermAt(30*second), timedSignal{2 * minute, syscall.SIGINT}), time.Hour
			},
			expectedResult{exitCode: 130, maxDuration: 2*minute + 6*second}, false, 54 * second, 55 * second},
	}
	for _, test := range tests {
		t.Run(test.claim, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newLeaseOutageScenario(3 * minute)
				test.script(&s)
				w := runScenario(s)
				test.want.checkResult(t, w)
				paused := w.lease.suspendedDuration
				if w.lease.isLost != test.lost || paused < test.from || paused > test.to {
					t.Errorf("lost=%t after a pause of %s, want %t and %s to %s", w.lease.isLost, paused, test.lost, test.from, test.to)
				}
				if math.Abs(w.report.ProtectedSeconds-paused.Seconds()) > 0.01 {
					t.Errorf("the report counts %g s of %s", w.report.ProtectedSeconds, paused)
				}
				if most := int(paused/(2*second)) + 10; paused == 0 && w.lease.probeCount > 0 || w.lease.probeCount > most && len(s.Lease.Outages) < 3 {
					t.Errorf("%d probes in a pause of %s", w.lease.probeCount, paused)
				}
			})
		})
	}
}
