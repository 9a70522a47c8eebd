package github

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"onejob/supervisor/provider"
	"onejob/supervisor/provider/httpclient"
)

// maxLeaseDuration is the duration that GitHub grants at each renewal.
const maxLeaseDuration = 10 * time.Minute

// parseLease returns lease, updated by the complete lines in log, a part of the listener's log. It is idempotent.
func parseLease(log string, lease provider.Lease) provider.Lease {
	const prefixLayout = "[2006-01-02 15:04:05Z "
	for line := range strings.Lines(log) {
		if len(line) < len(prefixLayout) || !strings.HasSuffix(line, "\n") {
			continue
		}
		loggedAt, err := time.Parse(prefixLayout, line[:len(prefixLayout)])
		if err != nil || loggedAt.After(time.Now()) {
			continue
		}
		source, text, _ := strings.Cut(strings.TrimSpace(line[len(prefixLayout):]), "] ")
		switch {
		case source == "INFO JobDispatcher" && strings.HasPrefix(text, "Successfully renew job "):
			lease = provider.Lease{ExpiresAt: loggedAt.Add(parseLeaseDuration(loggedAt, text))}
		case source == "WARN RunServer" && strings.HasPrefix(text, "Back off "):
			_, remaining, _ := strings.Cut(text, " before next retry. ")
			lease.RemainingAttempts, _ = strconv.Atoi(strings.TrimSuffix(remaining, " attempt left.")) // 0 if the wording changes
		case source == "ERR  JobDispatcher" && strings.HasPrefix(text, "Catch exception during renew "):
			lease.RemainingAttempts = 0
		case strings.HasSuffix(source, " GitHubActionsService"):
			_, request, _ := strings.Cut(text, "POST request to ")
			if address, _, _ := strings.Cut(request, " "); strings.HasSuffix(address, "/renewjob") {
				lease.RenewalURL = strings.Clone(address)
			}
		}
	}
	return lease
}

// parseLeaseDuration returns the time from loggedAt to the "valid till" timestamp in text. It uses only the minutes and
// seconds, because the date and hour depend on the locale and time zone. It returns maxLeaseDuration if the timestamp is
// missing, or if the local clock is behind the service's.
func parseLeaseDuration(loggedAt time.Time, text string) time.Duration {
	match := regexp.MustCompile(`\d:(\d\d):(\d\d)`).FindStringSubmatch(text)
	if match == nil {
		return maxLeaseDuration
	}
	minute, _ := strconv.Atoi(match[1]) // the pattern matches only digits
	second, _ := strconv.Atoi(match[2])
	duration := time.Duration(minute-loggedAt.Minute())*time.Minute + time.Duration(second-loggedAt.Second())*time.Second
	return min((duration+time.Hour)%time.Hour, maxLeaseDuration)
}

// ProbeLease implements provider.Capabilities.ProbeLease.
func (r *localRunner) ProbeLease(ctx context.Context, address string) error {
	if !isInBrokerDomain(address, r.getIdentity().brokerURL) {
		return errors.New("the renewal URL in the listener's log is not in the broker's domain")
	}
	return httpclient.ProbeServer(ctx, r.Transport, http.MethodPost, "the run service", address)
}

// isInBrokerDomain reports whether renewalURL is on the host of brokerURL, or in the same "actions" domain.
// A job can forge renewalURL in the listener's log, whereas brokerURL comes from the registration.
func isInBrokerDomain(renewalURL, brokerURL string) bool {
	renewal, renewalErr := url.Parse(renewalURL)
	broker, brokerErr := url.Parse(brokerURL)
	if renewalErr != nil || brokerErr != nil {
		return false
	}
	_, domain, _ := strings.Cut(broker.Hostname(), ".")
	isPlainURL := renewal.Scheme == broker.Scheme && renewal.User == nil && !strings.ContainsAny(renewalURL, "?#")
	isInActionsDomain := strings.HasPrefix(domain, "actions.") && strings.HasSuffix(renewal.Hostname(), "."+domain)
	return isPlainURL && (renewal.Hostname() == broker.Hostname() || isInActionsDomain)
}
