package github

import (
	"strings"
	"testing"
	"time"

	"onejob/supervisor/provider"
)

// The lines are as runner 2.324.0 wrote them, but for the date and the host.
const (
	renewURL                 = "https://run.actions.example/7/renewjob"
	renewedLine              = "[2025-06-01 13:54:06Z INFO JobDispatcher] Successfully renew job 00000001-0000-4000-8000-000000000000, job is valid till 06/01/2025 14:04:06\n"
	connectionRefusedLine    = "[2025-06-01 13:55:07Z ERR  GitHubActionsService] POST request to " + renewURL + " failed. System.Net.Http.HttpRequestException: Connection refused\n"
	unavailableLine          = "[2025-06-01 13:55:07Z WARN GitHubActionsService] Attempt 1 of POST request to " + renewURL + " failed (HTTP Status: ServiceUnavailable). The operation will be retried in 10.997 seconds.\n"
	timeoutLine              = "[2025-06-01 13:55:07Z WARN GitHubActionsService] POST request to " + renewURL + " timed out after 100 seconds.\n"
	twoAttemptsRemainingLine = "[2025-06-01 13:55:27Z WARN RunServer] Back off 5.539 seconds before next retry. 2 attempt left.\n"
	oneAttemptRemainingLine  = "[2025-06-01 13:55:33Z WARN RunServer] Back off 10.749 seconds before next retry. 1 attempt left.\n"
	renewalFailedLine        = "[2025-06-01 13:55:44Z ERR  JobDispatcher] Catch exception during renew runner job 00000001-0000-4000-8000-000000000000.\n"
)

func TestTheLeaseIsReadFromTheListenersLog(t *testing.T) {
	ends := time.Date(2025, 6, 1, 14, 4, 6, 0, time.UTC)
	left := func(tries int) provider.Lease {
		return provider.Lease{ExpiresAt: ends, RenewalURL: renewURL, RemainingAttempts: tries}
	}
	healthy, failing, lastTry := provider.Lease{ExpiresAt: ends}, left(0), left(1)
	till := func(text string) string { return strings.Replace(renewedLine, "06/01/2025 14:04:06", text, 1) }
	for name, c := range map[string]struct {
		log  string
		want provider.Lease
	}{
		"a renewal":              {renewedLine, healthy},
		"two attempts left":      {renewedLine + connectionRefusedLine + twoAttemptsRemainingLine, left(2)},
		"refusals":               {renewedLine + connectionRefusedLine + oneAttemptRemainingLine, lastTry},
		"503s":                   {renewedLine + unavailableLine + oneAttemptRemainingLine, lastTry},
		"hangs":                  {renewedLine + timeoutLine + oneAttemptRemainingLine, lastTry},
		"a recovery":             {connectionRefusedLine + oneAttemptRemainingLine + renewedLine, healthy},
		"too late":               {renewedLine + connectionRefusedLine + oneAttemptRemainingLine + renewalFailedLine, failing},
		"the broker's last try":  {renewedLine + connectionRefusedLine + strings.Replace(oneAttemptRemainingLine, "RunServer", "BrokerServer", 1), failing},
		"eleven attempts left":   {renewedLine + connectionRefusedLine + strings.Replace(oneAttemptRemainingLine, " 1 ", " 11 ", 1), left(11)},
		"another request":        {renewedLine + strings.Replace(connectionRefusedLine, "renewjob", "completejob", 1), healthy},
		"a line in a job's name": {renewedLine + connectionRefusedLine + "[2025-06-01 13:55:33Z INFO Terminal] WRITE LINE: " + oneAttemptRemainingLine, failing},
		"half a line":            {strings.TrimSuffix(renewedLine, "4:06\n"), provider.Lease{}},
		"a line from the future": {renewedLine + strings.Replace(renewedLine, "[2025", "[2925", 1), healthy},
		"American time":          {till("6/1/2025 2:04:06 PM"), healthy},
		"Indian time":            {till("01-06-2025 19:34:06"), healthy},
		"a time with dots":       {till("1.6.2025 14.04.06"), healthy},
		"a shorter lease":        {till("06/01/2025 13:59:06"), provider.Lease{ExpiresAt: ends.Add(-5 * time.Minute)}},
	} {
		got := parseLease(c.log, provider.Lease{})
		if again := parseLease(c.log, got); got != c.want || again != got {
			t.Errorf("%s: got %+v and then %+v, want %+v", name, got, again, c.want)
		}
	}
}

func TestOnlyTheServicesOwnHostsAreProbed(t *testing.T) {
	const broker = "https://broker.actions.service.example/message"
	for _, c := range []struct {
		address, broker string
		want            bool
	}{
		{"https://run-3.actions.service.example/7/renewjob", broker, true},
		{"https://broker.actions.service.example/renewjob", broker, true},
		{"https://git.corp.example/_services/run/renewjob", "https://git.corp.example/_services/broker/message", true},
		{"https://wiki.corp.example/renewjob", "https://git.corp.example/_services/broker/message", false},
		{"http://run-3.actions.service.example/renewjob", broker, false},
		{"https://raw.service.example/renewjob", broker, false},
		{"https://xactions.service.example/renewjob", broker, false},
		{"https://run.actions.service.example.other.example/renewjob", broker, false},
		{"https://run.actions.service.example@other.example/renewjob", broker, false},
		{"https://user:word@run.actions.service.example/renewjob", broker, false},
		{"https://run.actions.service.example/other?/renewjob", broker, false},
		{"https://run.actions.service.example/other#/renewjob", broker, false},
		{"https://run.actions.service.example/renewjob", "", false},
	} {
		if got := isInBrokerDomain(c.address, c.broker); got != c.want {
			t.Errorf("%s beside %s: got %t", c.address, c.broker, got)
		}
	}
}
