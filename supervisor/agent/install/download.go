package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/httpclient"
	"onejob/supervisor/retry"
)

const (
	maxAttempts      = 6
	maxRetryAfter    = time.Minute
	maxDocumentBytes = 4 << 20
)

var (
	errTooLarge = hint.Wrap(provider.Errorf(provider.Unexpected, "the file is larger than the size limit"), "check the file on the server")
	// errRateLimited is not retried, because GitHub's rate limit lasts up to an hour.
	errRateLimited = hint.Wrap(provider.Errorf(provider.Unreachable, "this IP address has exceeded the server's rate limit"), pinPackageHint)
)

// downloader sends GET requests, with timeouts and with retries of transient errors.
type downloader struct {
	transport http.RoundTripper
	log       *slog.Logger
	token     string
}

// getDocument returns the body at rawURL, which may have up to maxDocumentBytes.
func (d downloader) getDocument(ctx context.Context, rawURL string) (document []byte, err error) {
	err = d.streamURL(ctx, rawURL, maxDocumentBytes, func(body io.Reader) (err error) {
		document, err = io.ReadAll(body)
		return err
	})
	return document, err
}

// streamURL passes the body at rawURL to consume. Each retry calls consume again, from the first byte.
func (d downloader) streamURL(ctx context.Context, rawURL string, maxBytes int64, consume func(io.Reader) error) error {
	redactedURL := redactURL(rawURL)
	request, err := retryablehttp.NewRequestWithContext(ctx, http.MethodGet, rawURL, nil)
	if err != nil {
		return fmt.Errorf("cannot download %s: %w", redactedURL, classifyError(err))
	}
	// Some servers label a .tar.gz as gzip-encoded, and decoding it would change its checksum.
	request.Header.Set("Accept-Encoding", "identity")
	if d.token != "" {
		request.Header.Set("Authorization", "Bearer "+d.token) // net/http removes it on a redirect to another domain
	}
	// The library retries the handler's errors too, so a body that fails midway is downloaded again.
	request.SetResponseHandler(func(response *http.Response) error {
		defer func() { _ = response.Body.Close() }()
		if response.StatusCode != http.StatusOK {
			return newStatusError(response)
		}
		if response.ContentLength > maxBytes {
			return errTooLarge
		}
		return consume(response.Body)
	})
	_, err = d.newClient(redactedURL, maxBytes).Do(request) //nolint:bodyclose // the response handler closes it
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		err = ctx.Err()
	case isRetryable(err):
		err = hint.Wrap(fmt.Errorf("%w, after %d attempts", err, maxAttempts), "check the network and the proxy, or set ONEJOB_AGENT_MIRROR")
	}
	return fmt.Errorf("cannot download %s: %w", redactedURL, err)
}

// newClient returns the client for one download. The library's logger stays off, because it prints the URL's query.
func (d downloader) newClient(redactedURL string, maxBytes int64) *retryablehttp.Client {
	var lastErr error
	return &retryablehttp.Client{
		HTTPClient:   &http.Client{Transport: monitoredTransport{next: d.transport, maxBytes: maxBytes, log: d.log}},
		RetryMax:     maxAttempts - 1,
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
		CheckRetry: func(ctx context.Context, _ *http.Response, err error) (bool, error) {
			lastErr = classifyError(err)
			return isRetryable(lastErr) && ctx.Err() == nil, lastErr
		},
		// The library's backoff has no jitter, and no upper bound for Retry-After.
		Backoff: func(_, _ time.Duration, attempt int, _ *http.Response) time.Duration {
			retryAfter := min(time.Until(provider.AsError(lastErr).RetryAt), maxRetryAfter)
			delay := max(retry.ComputeBackoff(time.Second, 30*time.Second, attempt), retryAfter)
			d.log.Warn("retrying the download", "url", redactedURL, "error", lastErr,
				"retry_in", delay.Round(time.Millisecond), "remaining_attempts", maxAttempts-1-attempt)
			return delay
		},
	}
}

func isRetryable(err error) bool {
	return provider.IsKind(err, provider.Unreachable) && !errors.Is(err, errRateLimited)
}

// newStatusError returns the error for a response whose status is not 200.
func newStatusError(response *http.Response) error {
	status := response.StatusCode
	retryAt := httpclient.ParseRetryAfter(response.Header)
	cause := fmt.Errorf("the server returned %d %s", status, http.StatusText(status))
	switch {
	case response.Header.Get("X-RateLimit-Remaining") == "0":
		return errRateLimited
	case status >= 500, status == http.StatusRequestTimeout, status == http.StatusTooManyRequests, !retryAt.IsZero():
		return &provider.Error{Kind: provider.Unreachable, Err: cause, RetryAt: retryAt}
	}
	return hint.Wrap(provider.Errorf(provider.InvalidConfig, "%w", cause), "check ONEJOB_AGENT_VERSION and ONEJOB_AGENT_MIRROR")
}

// classifyError removes the URL from err. If err has no kind yet, it is a disk error or else a connection error.
func classifyError(err error) error {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err
	}
	if _, hasKind := errors.AsType[*provider.Error](err); hasKind || err == nil {
		return err
	}
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return wrapDiskError(err)
	}
	return provider.Errorf(provider.Unreachable, "%w", err)
}

// redactURL removes the userinfo and the query, which can contain a mirror's password or signature.
func redactURL(rawURL string) string {
	parsed, err := url.Parse(rawURL)
	if err != nil {
		return "an invalid URL"
	}
	return (&url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: parsed.Path}).String()
}
