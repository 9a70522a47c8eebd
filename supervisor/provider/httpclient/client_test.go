package httpclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"onejob/supervisor/config"
	"onejob/supervisor/provider"
)

type responder func(*http.Request) (*http.Response, error)

// newResponder takes its headers as "Name: value".
func newResponder(status int, body string, headers ...string) responder {
	return func(*http.Request) (*http.Response, error) {
		header := http.Header{}
		for _, line := range headers {
			name, value, _ := strings.Cut(line, ": ")
			header.Set(name, value)
		}
		return &http.Response{StatusCode: status, Header: header, Body: io.NopCloser(strings.NewReader(body))}, nil
	}
}

func blockUntilCanceled(request *http.Request) (*http.Response, error) {
	<-request.Context().Done()
	return nil, request.Context().Err()
}

func resetConnection(*http.Request) (*http.Response, error) {
	return nil, errors.New("connection reset")
}

// fakeServer gives its answers in turn, and the last for ever. Each renewal yields a new token.
type fakeServer struct {
	responders   []responder
	requests     []string
	renewalCount int
	rateLimits   RateLimitTracker
}

func (s *fakeServer) RoundTrip(request *http.Request) (*http.Response, error) {
	httptrace.ContextClientTrace(request.Context()).GotConn(httptrace.GotConnInfo{})
	var body []byte
	if request.Body != nil {
		body, _ = io.ReadAll(request.Body)
	}
	s.requests = append(s.requests, fmt.Sprintf("%s %s %s %s", request.Method, request.URL, request.Header.Get("Authorization"), body))
	return s.responders[min(len(s.requests), len(s.responders))-1](request)
}

func newConfig(transport http.RoundTripper, getToken config.TokenFunc) Config {
	return Config{
		Tokens:              config.NewTokenSource(getToken, func() string { return "THE_TOKEN" }),
		FormatAuthorization: func(token string) string { return "Bearer " + token },
		Transport:           transport,
		RateLimits:          &RateLimitTracker{},
		Log:                 slog.New(slog.DiscardHandler),
	}
}

// sendRequest returns the body and how long it took.
func (s *fakeServer) sendRequest(ctx context.Context, method string, limit time.Duration) (string, time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	api := newConfig(s, func(_ context.Context, renew bool) (string, error) {
		if renew {
			s.renewalCount++
		}
		return "s3cret" + strconv.Itoa(s.renewalCount), nil
	})
	api.RateLimits = &s.rateLimits
	request, _ := http.NewRequestWithContext(ctx, method, "https://api.test/x", strings.NewReader("body"))
	began := time.Now()
	response, err := api.NewClient().Do(request)
	if err != nil {
		return "", time.Since(began), UnwrapCause(err)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), time.Since(began), errors.Join(err, response.Body.Close())
}

func runInVirtualTime(t *testing.T, name string, answers []responder, test func(*testing.T, *fakeServer)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, &fakeServer{responders: answers}) }) })
}

func TestEachFailureGetsItsKindAndNoMoreTriesThanCanHelp(t *testing.T) {
	for name, test := range map[string]struct {
		answer responder
		kind   provider.ErrorKind
		tries  int
	}{
		"reset":                       {resetConnection, provider.Unreachable, 4},
		"gateway's page":              {newResponder(502, "<html>"), provider.Unreachable, 4},
		"429":                         {newResponder(429, ""), provider.Unreachable, 1},
		"403 for a limit":             {newResponder(403, `{"message":"secondary rate limit"}`), provider.Unreachable, 1},
		"403":                         {newResponder(403, `{"message":"no s3cret1"}`), provider.Unauthorized, 2},
		"sign-in page":                {newResponder(203, "\r\n<html>"), provider.Unauthorized, 2},
		"sign-in page with 200":       {newResponder(200, "\ufeff<html>"), provider.Unauthorized, 2},
		"404":                         {newResponder(404, "{}"), provider.InvalidConfig, 1},
		"404 with no body":            {newResponder(404, ""), provider.Unreachable, 4},
		"200 with plain text":         {newResponder(200, "OK"), provider.Unreachable, 4},
		"404 from a gateway":          {newResponder(404, "404 page not found"), provider.InvalidConfig, 1},
		"404 page":                    {newResponder(404, "<html>"), provider.InvalidConfig, 1},
		"202":                         {newResponder(202, ""), provider.Unexpected, 1},
		"oversize":                    {newResponder(200, strings.Repeat("[", MaxResponseSize+1)), provider.Unexpected, 1},
		"redirect to another host":    {newResponder(307, "", "Location: https://other.test/x"), provider.Unauthorized, 2},
		"redirect to HTTP":            {newResponder(307, "", "Location: http://api.test/x"), provider.Unauthorized, 2},
		"redirect that becomes a GET": {newResponder(302, "", "Location: /y"), provider.Unauthorized, 2},
	} {
		runInVirtualTime(t, name, []responder{test.answer}, func(t *testing.T, s *fakeServer) {
			_, _, err := s.sendRequest(t.Context(), http.MethodDelete, time.Minute)
			if !provider.IsKind(err, test.kind) || len(s.requests) != test.tries || s.rateLimits.GetUsage().CallCount != test.tries || strings.Contains(err.Error(), "s3cret") {
				t.Errorf("got %v (kind %d) after %q", err, provider.AsError(err).Kind, s.requests)
			}
			if strings.Contains(err.Error(), "THE_TOKEN") != (test.kind == provider.Unauthorized) {
				t.Errorf("only a refusal names the credential; got %v", err)
			}
		})
	}
}

func TestARequestSurvivesABlipAStaleTokenAndARename(t *testing.T) {
	answers := []responder{resetConnection, newResponder(401, ""), newResponder(307, "", "Location: /y"), newResponder(200, "\ufeff{}")}
	runInVirtualTime(t, "in turn", answers, func(t *testing.T, s *fakeServer) {
		body, _, err := s.sendRequest(t.Context(), http.MethodPost, time.Minute)
		if body != "{}" || err != nil || s.requests[3] != "POST https://api.test/y Bearer s3cret1 body" {
			t.Errorf("got %q, %v after %q", body, err, s.requests)
		}
	})
}

func TestARegistrationIsSentOnceAndItsEffectIsUnknown(t *testing.T) {
	for name, first := range map[string]responder{"reset": resetConnection, "504": newResponder(504, ""), "hang": blockUntilCanceled} {
		runInVirtualTime(t, name, []responder{first, newResponder(201, "{}")}, func(t *testing.T, s *fakeServer) {
			_, _, err := s.sendRequest(WithoutRetry(t.Context()), http.MethodPost, time.Minute)
			if !provider.IsKind(err, provider.Unreachable) || provider.AsError(err).HadNoEffect || len(s.requests) != 1 {
				t.Errorf("got %+v after %q", provider.AsError(err), s.requests)
			}
		})
	}
}

// roundTripFunc is a network that has not connected yet.
type roundTripFunc responder

func (r roundTripFunc) RoundTrip(request *http.Request) (*http.Response, error) { return r(request) }

func TestAStopGivesUpOnlyARequestThatIsNotSent(t *testing.T) {
	late := func(request *http.Request) (*http.Response, error) {
		time.Sleep(5 * time.Second)
		return newResponder(201, "{}")(request)
	}
	signedIn := func(context.Context, bool) (string, error) { return "s3cret", nil }
	signingIn := func(ctx context.Context, _ bool) (string, error) { <-ctx.Done(); return "", ctx.Err() }
	for name, row := range map[string]struct {
		api  Config
		sent bool
	}{
		"connecting": {newConfig(roundTripFunc(blockUntilCanceled), signedIn), false},
		"signing in": {newConfig(roundTripFunc(blockUntilCanceled), signingIn), false},
		"sent":       {newConfig(&fakeServer{responders: []responder{late}}, signedIn), true},
	} {
		runInVirtualTime(t, name, nil, func(t *testing.T, _ *fakeServer) {
			stop, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			request, _ := http.NewRequestWithContext(WithoutRetry(provider.WithStopContext(t.Context(), stop)), http.MethodPost, "https://api.test/x", nil)
			began := time.Now()
			response, err := row.api.NewClient().Do(request)
			if err == nil {
				_ = response.Body.Close()
			}
			if took := time.Since(began); row.sent && err != nil || !row.sent && (!provider.AsError(err).HadNoEffect || took != time.Second) {
				t.Errorf("got %+v after %s", provider.AsError(err), took)
			}
		})
	}
}

func TestAHungAttemptLeavesTimeForAnother(t *testing.T) {
	for limit, want := range map[time.Duration]time.Duration{6 * time.Second: 3 * time.Second, time.Hour: attemptTimeout} {
		runInVirtualTime(t, limit.String(), []responder{blockUntilCanceled, newResponder(204, "")}, func(t *testing.T, s *fakeServer) {
			if _, took, err := s.sendRequest(t.Context(), http.MethodDelete, limit); err != nil || (took-want).Abs() > time.Second/4 {
				t.Errorf("got %v after %s", err, took)
			}
		})
	}
	runInVirtualTime(t, "for ever", []responder{blockUntilCanceled}, func(t *testing.T, s *fakeServer) {
		if _, took, err := s.sendRequest(t.Context(), http.MethodDelete, 3*time.Second); !provider.IsKind(err, provider.Unreachable) || took >= 3*time.Second {
			t.Errorf("got %v after %s", err, took)
		}
	})
}

func TestThrottlingSaysWhenToComeBack(t *testing.T) {
	epoch := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC) // where virtual time starts
	date := func(d time.Duration) string { return epoch.Add(d).Format(http.TimeFormat) }
	resetIn := func(d time.Duration) string { return fmt.Sprint("X-RateLimit-Reset: ", epoch.Add(d).Unix()) }
	const spent = "X-RateLimit-Remaining: 0"
	for name, test := range map[string]struct {
		answer responder
		want   time.Duration
	}{
		"Retry-After first":     {newResponder(403, "", "Retry-After: 30", spent, resetIn(time.Hour)), 30 * time.Second},
		"Retry-After as a date": {newResponder(429, "", "Retry-After: "+date(2*time.Minute)), 2 * time.Minute},
		"the reset":             {newResponder(403, "", spent, resetIn(10*time.Minute)), 10 * time.Minute},
		"the server's clock":    {newResponder(403, "", spent, resetIn(25*time.Minute), "Date: "+date(20*time.Minute)), 5 * time.Minute},
		"else a minute":         {newResponder(429, "", "X-RateLimit-Remaining: 9", resetIn(time.Hour)), time.Minute},
		"an hour at most":       {newResponder(429, "", "Retry-After: 1e30"), time.Hour},
		"a 503 too":             {newResponder(503, "", "Retry-After: 7"), 7 * time.Second},
	} {
		runInVirtualTime(t, name, []responder{test.answer}, func(t *testing.T, s *fakeServer) {
			_, took, err := s.sendRequest(t.Context(), http.MethodGet, time.Minute)
			if wait := time.Until(provider.AsError(err).RetryAt); wait < test.want || wait > test.want*11/10 || took != 0 {
				t.Errorf("got %v after %s, and a wait of %s", err, took, wait)
			}
		})
	}
}

func TestRetryAfterOnASuccessDelaysTheNextCallButNeverStopsIt(t *testing.T) {
	for limit, want := range map[time.Duration]time.Duration{time.Hour: 30 * time.Second, 4 * time.Second: 2 * time.Second} {
		runInVirtualTime(t, limit.String(), []responder{newResponder(200, "{}", "Retry-After: 30"), newResponder(204, "")}, func(t *testing.T, s *fakeServer) {
			_, first, _ := s.sendRequest(t.Context(), http.MethodGet, limit)
			if _, took, err := s.sendRequest(t.Context(), http.MethodDelete, limit); first != 0 || err != nil || (took-want).Abs() > sdkDeadlineMargin {
				t.Errorf("the calls took %s and %s, and gave %v", first, took, err)
			}
		})
	}
}

func TestTheQuotaIsLowUntilItsReset(t *testing.T) {
	low := newResponder(200, "{}", "X-RateLimit-Limit: 5000", "X-RateLimit-Remaining: 499", "X-RateLimit-Reset: 946685400")
	runInVirtualTime(t, "ten minutes", []responder{low}, func(t *testing.T, s *fakeServer) {
		_, _, err := s.sendRequest(t.Context(), http.MethodGet, time.Minute)
		var got []bool
		for range 3 {
			got = append(got, s.rateLimits.GetUsage().IsQuotaLow)
			time.Sleep(5 * time.Minute)
		}
		if err != nil || !slices.Equal(got, []bool{true, true, false}) {
			t.Errorf("got %v, %v", got, err)
		}
	})
}

func TestEachQuotaIsFollowedApart(t *testing.T) {
	type call struct {
		method, resource string
		remaining        int
	}
	const own = "actions_runner_registration"
	for name, c := range map[string]struct {
		calls []call
		want  float64
	}{
		"a full one does not hide a low one":      {[]call{{http.MethodGet, "core", 7}, {http.MethodPost, own, 4999}}, 7},
		"registering does not stop the reads":     {[]call{{http.MethodGet, "core", 4000}, {http.MethodPost, own, 7}}, 4000},
		"nor before the first read":               {[]call{{http.MethodPost, own, 7}}, 0},
		"it counts if it has no quota of its own": {[]call{{http.MethodPost, "core", 7}}, 7},
		"removals may have their own":             {[]call{{http.MethodDelete, "other", 7}, {http.MethodGet, "core", 4000}}, 7},
		"a server may name none":                  {[]call{{http.MethodGet, "", 8}, {http.MethodDelete, "", 7}}, 7},
		"reads may use the registration's, too":   {[]call{{http.MethodGet, own, 8}, {http.MethodDelete, own, 7}, {http.MethodPost, "core", 4999}}, 7},
	} {
		var answers []responder
		for _, call := range c.calls {
			answers = append(answers, newResponder(200, "{}", "X-RateLimit-Resource: "+call.resource,
				"X-RateLimit-Limit: 5000", fmt.Sprint("X-RateLimit-Remaining: ", call.remaining), "X-RateLimit-Reset: 946685400"))
		}
		runInVirtualTime(t, name, answers, func(t *testing.T, s *fakeServer) {
			for _, call := range c.calls {
				if _, _, err := s.sendRequest(t.Context(), call.method, time.Minute); err != nil {
					t.Fatal(err)
				}
			}
			if got := s.rateLimits.GetUsage(); got.QuotaRemaining != c.want || got.IsQuotaLow != (c.want == 7) {
				t.Errorf("got %+v, want %g left", got, c.want)
			}
		})
	}
}

func TestProxyAddresses(t *testing.T) {
	for address, want := range map[string]string{
		"proxy:3128": "http://proxy:3128", "u:p@proxy": "http://u:p@proxy", "https://proxy/": "https://proxy/", "": "<nil>", "http://u:p#ss@proxy:1": "<nil>",
	} {
		if got := fmt.Sprint(ParseProxy(address)); got != want {
			t.Errorf("%q: got %s, want %s", address, got, want)
		}
	}
}

func FuzzReply(f *testing.F) {
	f.Add(uint16(229), "30", "0", "946685400", "Sat, 01 Jan 2000 00:20:00 GMT", "", `{"message":"rate limit"}`)
	f.Add(uint16(3), "NaN", "-1", "9223372036854775807", "Fri, 31 Dec 9999 23:59:59 GMT", "", "<html>")
	f.Add(uint16(107), "Mon, 01 Jan 0001 00:00:00 GMT", "", "", "", "//other.test/", "")
	f.Fuzz(func(t *testing.T, status uint16, retryAfter, remaining, reset, date, location, body string) {
		synctest.Test(t, func(t *testing.T) {
			code := 200 + int(status)%400
			s := fakeServer{responders: []responder{newResponder(code, body, "Retry-After: "+retryAfter, "X-RateLimit-Remaining: "+remaining,
				"X-RateLimit-Reset: "+reset, "Date: "+date, "Location: "+location)}}
			got, took, err := s.sendRequest(t.Context(), http.MethodDelete, time.Minute)
			if err == nil && (code > 204 || code == 203 || strings.HasPrefix(got, "<")) {
				t.Errorf("%d with %q passed for a success", code, got)
			}
			if wait := time.Until(provider.AsError(err).RetryAt); took > time.Minute || wait > maxRetryDelay*11/10 {
				t.Errorf("it took %s, and asks for a wait of %s", took, wait)
			}
			for _, request := range s.requests {
				if !strings.HasPrefix(request, "DELETE https://") || !strings.Contains(request, "api.test") {
					t.Errorf("it sent %s", request)
				}
			}
		})
	})
}
