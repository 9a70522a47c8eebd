// Package httpclient provides the HTTP client for the GitHub and Azure DevOps SDKs. It authenticates and retries
// requests, and converts every failure to a *provider.Error before an SDK can misinterpret it.
package httpclient

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"onejob/supervisor/config"
	"onejob/supervisor/provider"
	"onejob/supervisor/retry"
)

const (
	// maxRetries covers transient failures. The caller retries during a longer outage, because it knows the deadline.
	maxRetries = 3
	// sdkDeadlineMargin ends a request early, because at the deadline an SDK replaces its error with the context's.
	sdkDeadlineMargin = 50 * time.Millisecond
)

// Config describes one service's REST API.
type Config struct {
	Tokens config.TokenSource
	// FormatAuthorization returns the value of the Authorization header for token.
	FormatAuthorization func(token string) string
	// ClassifyError, if set, may change the kind that err got from the status code of response.
	// Only it can set NotFound, because a proxy can also respond with 404.
	ClassifyError func(response Response, err *provider.Error)
	// RequestIDHeader is the response header that identifies a request to the vendor's support.
	RequestIDHeader string
	// ReasonHeader is the response header, if any, that contains a percent-encoded error message.
	ReasonHeader string

	Transport  http.RoundTripper
	RateLimits *RateLimitTracker
	Log        *slog.Logger
}

// NewClient returns a client that returns either a successful response from the API or a *provider.Error.
func (c Config) NewClient() *http.Client {
	retryClient := &retryablehttp.Client{
		HTTPClient:   &http.Client{Transport: &authTransport{Config: c}},
		RetryMax:     maxRetries,
		CheckRetry:   c.shouldRetry,
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
		Backoff: func(_, _ time.Duration, attempt int, _ *http.Response) time.Duration {
			return retry.ComputeBackoff(200*time.Millisecond, 2*time.Second, attempt)
		},
	}
	return &http.Client{Transport: retryTransport{&retryablehttp.RoundTripper{Client: retryClient}}}
}

type requestOptionsKey struct{}

// requestOptions is the context value that all attempts of one request share.
type requestOptions struct {
	noRetry    bool
	isStreamed bool
	lastErr    *provider.Error
}

func getRequestOptions(ctx context.Context) *requestOptions {
	if options, ok := ctx.Value(requestOptionsKey{}).(*requestOptions); ok {
		return options
	}
	return &requestOptions{}
}

// WithoutRetry returns the context for a request that is not idempotent, and so must not be retried.
func WithoutRetry(ctx context.Context) context.Context {
	return context.WithValue(ctx, requestOptionsKey{}, &requestOptions{noRetry: true})
}

// WithStreaming returns the context for a request whose response body is too large to buffer.
func WithStreaming(ctx context.Context) context.Context {
	return context.WithValue(ctx, requestOptionsKey{}, &requestOptions{isStreamed: true})
}

// WithCancelOnStop returns a copy of ctx that its stop context (provider.WithStopContext) also cancels.
// It is for operations that change nothing at the service.
func WithCancelOnStop(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	unregister := context.AfterFunc(provider.StopContextFrom(ctx), cancel)
	return ctx, func() {
		unregister()
		cancel()
	}
}

// retryTransport wraps go-retryablehttp, so that a request that times out returns the error of its last attempt.
type retryTransport struct{ next http.RoundTripper }

func (t retryTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	options := *getRequestOptions(request.Context())
	ctx := context.WithValue(request.Context(), requestOptionsKey{}, &options)
	if deadline, ok := ctx.Deadline(); ok && !options.isStreamed {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-min(sdkDeadlineMargin, time.Until(deadline)/10)))
		defer cancel()
	}
	response, err := t.next.RoundTrip(request.WithContext(ctx))
	if err != nil && options.lastErr != nil {
		return nil, options.lastErr
	}
	return response, err
}

// shouldRetry implements retryablehttp.CheckRetry. It records err as the request's last error.
func (c Config) shouldRetry(ctx context.Context, _ *http.Response, err error) (bool, error) {
	if err == nil {
		return false, nil
	}
	options := getRequestOptions(ctx)
	options.lastErr = new(provider.AsError(UnwrapCause(err)))
	isTransient := options.lastErr.Kind == provider.Unreachable && options.lastErr.RetryAt.IsZero()
	willRetry := isTransient && !options.noRetry && ctx.Err() == nil
	if willRetry {
		c.Log.Debug("retrying", "error", options.lastErr)
	}
	return willRetry, nil
}
