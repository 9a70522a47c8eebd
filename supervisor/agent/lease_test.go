package agent

import (
	"strings"
	"testing"

	"onejob/supervisor/lifecycle"
	"onejob/supervisor/provider"
)

// startListenerWithLease runs a listener whose worker lasts as long as its script. A lease's URL is the last word of the log.
func startListenerWithLease(t *testing.T, guard bool, before, during string) *ProcessManager {
	t.Helper()
	m := newTestManager(t, before+"\n./Worker -c 'exec 4>logs/Worker_9; while :; do sleep 1; done' 3>&- &\n"+during+"\nkill $!; wait")
	m.Settings.LeaseGuard = guard
	m.Profile.ParseLease = func(log string, lease provider.Lease) provider.Lease {
		for word := range strings.FieldsSeq(log) {
			lease.RenewalURL = word
		}
		return lease
	}
	if err := m.StartListener(); err != nil {
		t.Fatal(err)
	}
	expectEvents(t, m, lifecycle.WorkerStarted{})
	return m
}

func TestTheLeaseIsFollowedInTheListenersOwnLogAndIntoItsNextFile(t *testing.T) {
	m := startListenerWithLease(t, true, "exec 3>logs/Listener_9; echo first >&3", `
		next() { until read x <never; do :; done; } # the last release may still hold the pipe, and then gives no line
		next; echo theirs >logs/Listener_99; echo second >&3
		next; exec 3>logs/Listener_98; echo third >&3
		next; echo fourth >&3
		next`)
	for _, word := range []string{"first", "second", "third", "fourth"} {
		expectEvents(t, m, provider.Lease{RenewalURL: word})
		unblockScript(t, m)
	}
	expectEvents(t, m, lifecycle.WorkerExited{}, newExitEvent("exit code 0"))
}

func TestNoLeaseIsReportedWithoutALogOfTheListenersOrWithTheGuardOff(t *testing.T) {
	for name, log := range map[string]string{
		"the guard is off": "exec 3>logs/Listener_9; echo word >&3",
		"no log":           "",
		"a link":           "echo word >secret; ln -s ../secret logs/Listener_9",
		"a pipe":           "mkfifo logs/Listener_9",
	} {
		t.Run(name, func(t *testing.T) {
			m := startListenerWithLease(t, name != "the guard is off", log, "read x <never")
			unblockScript(t, m)
			expectEvents(t, m, lifecycle.WorkerExited{}, newExitEvent("exit code 0"))
		})
	}
}
