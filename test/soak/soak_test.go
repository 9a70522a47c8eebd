package main

import (
	"os"
	"strings"
	"testing"
	"time"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestMain(m *testing.M) { os.Exit(fixture.Main(m)) }

func TestASeedReplaysItsPlansAndDrawsEveryFault(t *testing.T) {
	var all strings.Builder
	drawn := map[mishap]bool{}
	for number := range 2000 {
		p := newPlan(1, number)
		if again := newPlan(1, number); again.String() != p.String() {
			t.Fatalf("run %d was %s, then %s", number, p, again)
		}
		all.WriteString(p.String())
		if p.mishap != nil {
			drawn[*p.mishap] = true
		}
	}
	wanted := []string{refused, "TERM", "KILL", "tokens expire", "a second job", "kills its agent", "idle timeout", "abandoned at its completion", "in mid-job, everything", "in mid-job, renew", string(descriptors), string(disk)}
	for effect := range effects {
		wanted = append(wanted, ": "+effect)
	}
	for _, fault := range wanted {
		if !strings.Contains(all.String(), fault) {
			t.Errorf("no run has %q", fault)
		}
	}
	if len(drawn) != len(mishaps) {
		t.Errorf("%d of %d mishaps were drawn", len(drawn), len(mishaps))
	}
}

// The baseline reaps, and its leftovers are swept, so it cannot show that those two rows can fail.
func TestAListenerAloneIsFoundOut(t *testing.T) {
	if err := harness.CheckNamespaces(); err != nil {
		fixture.SkipUnsupported(t, err.Error())
	}
	alone := entrypoint{
		spec: func(r *run) (harness.Spec, error) {
			return harness.NewBareListenerSpec(t.Context(), r.service, r.agent, namePrefix)
		},
		admits: func(*harness.Container, string) bool { return false },
	}
	r, err := startRun(alone, plan{platform: sim.PlatformAzure, job: &moment{started, 0}, jobLength: time.Second})
	if err != nil {
		t.Fatal(err)
	}
	defer r.close()
	if err := r.play(); err != nil {
		t.Fatal(err)
	}
	found := tally{fates: map[int]row{}}
	found.add(1, r.judge())
	for _, in := range []row{leaks, unswept, zombies, unreported} {
		if found.counts[in] != 1 {
			t.Errorf("%s: %d, want 1\n%s", rowTitles[in], found.counts[in], r.log())
		}
	}
}
