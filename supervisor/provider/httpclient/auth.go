package httpclient

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"onejob/supervisor/provider"
)

const (
	// MaxResponseSize is the size limit in bytes of a buffered response body.
	MaxResponseSize = 4 << 20
	// maxStreamSize is the size limit in bytes of a streamed response body.
	maxStreamSize = 1 << 30
	// attemptTimeout exceeds the 30 s by which Azure DevOps delays a throttled request.
	attemptTimeout = 40 * time.Second
)

// authTransport makes one attempt of a request. It adds the Authorization header, and converts a failure to a *provider.Error.
type authTransport struct {
	Config
	// hasSucceeded is set after the first successful response, which proves that the base URL is the API's.
	hasSucceeded atomic.Bool
}

func (t *authTransport) RoundTrip(request *http.Request) (response *http.Response, err error) {
	var body []byte
	if request.Body != nil {
		body, _ = io.ReadAll(request.Body) // the SDKs build it in memory, so this cannot fail
		_ = request.Body.Close()
	}
	ctx, cancel := WithCancelOnStop(request.Context())
	defer cancel()
	t.RateLimits.WaitForRetryAfter(ctx)
	err = t.Tokens.WithToken(ctx, func(token string) (err error) {
		response, err = t.sendRequest(request, body, token) //nolint:bodyclose // returned to the caller
		return err
	})
	return response, err
}

// sendRequest sends a copy of request with body and token. The stop context cancels it only until it has a connection.
func (t *authTransport) sendRequest(request *http.Request, body []byte, token string) (*http.Response, error) {
	stopCtx := provider.StopContextFrom(request.Context())
	if err := stopCtx.Err(); err != nil {
		return nil, newConnectionError(request, err, false)
	}
	ctx, cancel := newAttemptContext(request.Context())
	var state sendState
	unregister := context.AfterFunc(stopCtx, func() {
		if !state.isSent() {
			cancel()
		}
	})
	defer unregister()

	request = request.Clone(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: state.onConnection}))
	request.Header.Set("Authorization", t.FormatAuthorization(token))
	request.Body = nil
	if len(body) > 0 {
		request.Body = io.NopCloser(bytes.NewReader(body))
		request.ContentLength = int64(len(body))
	}

	response, err := t.Transport.RoundTrip(request)
	if err == nil || state.isSent() {
		t.RateLimits.countRequest()
	}
	if err != nil {
		cancel()
		return nil, newConnectionError(request, err, state.isSent())
	}
	t.RateLimits.recordResponse(request.Method, response)
	return t.readResponse(request, response, token, cancel)
}

// readResponse returns raw, without a byte-order mark, if it is a success or a safe redirect. Otherwise it returns
// an error, from which token is redacted. It calls cancel when raw's body is closed.
func (t *authTransport) readResponse(request *http.Request, raw *http.Response, token string, cancel context.CancelFunc) (*http.Response, error) {
	rawBody := raw.Body
	closeBody := func() error {
		defer cancel()
		return rawBody.Close()
	}
	reader := bufio.NewReader(rawBody)
	if prefix, _ := reader.Peek(3); string(prefix) == "\ufeff" {
		_, _ = reader.Discard(3)
	}
	firstByte, _ := reader.Peek(1) // ReadAll returns the same error
	response := Response{Request: request, StatusCode: raw.StatusCode, Header: raw.Header, Body: firstByte}
	if getRequestOptions(request.Context()).isStreamed && response.isSuccess() {
		t.hasSucceeded.Store(true)
		raw.Body = streamBody{io.LimitReader(reader, maxStreamSize), closeBody}
		return raw, nil
	}

	var err error
	response.Body, err = io.ReadAll(io.LimitReader(reader, MaxResponseSize+1))
	_ = closeBody()
	switch {
	case err != nil:
		return nil, newConnectionError(request, err, true)
	case len(response.Body) > MaxResponseSize && response.isSuccess():
		return nil, &provider.Error{Err: fmt.Errorf("the response from %s is larger than the limit of %d MiB", request.URL.Host, MaxResponseSize>>20)}
	case response.isSuccess():
		t.hasSucceeded.Store(true)
	case !response.isSafeRedirect():
		return nil, t.newResponseError(response, token)
	}
	raw.Body = io.NopCloser(bytes.NewReader(response.Body))
	return raw, nil
}

// sendState records whether a request got a connection. Once isSent has returned false, the request cannot be sent.
type sendState struct {
	once        sync.Once
	isConnected bool
}

func (s *sendState) onConnection(info httptrace.GotConnInfo) {
	s.once.Do(func() { s.isConnected = true })
	if !s.isConnected {
		_ = info.Conn.Close() // otherwise http.Transport writes the request before it checks for cancellation
	}
}

func (s *sendState) isSent() bool {
	s.once.Do(func() {})
	return s.isConnected
}

// newAttemptContext gives an attempt at most half of the time until ctx's deadline, so that one that hangs can be retried.
func newAttemptContext(ctx context.Context) (context.Context, context.CancelFunc) {
	if options := getRequestOptions(ctx); options.noRetry || options.isStreamed {
		return context.WithCancel(ctx)
	}
	timeout := attemptTimeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, max(time.Until(deadline)/2, time.Second))
	}
	return context.WithTimeout(ctx, timeout)
}

// newConnectionError classifies err as Unreachable, unless Transport has already classified it.
func newConnectionError(request *http.Request, err error, isSent bool) *provider.Error {
	if providerErr, ok := errors.AsType[*provider.Error](err); ok {
		return providerErr
	}
	return &provider.Error{Kind: provider.Unreachable, Err: fmt.Errorf("no response from %s: %w", request.URL.Host, err), HadNoEffect: !isSent}
}

type streamBody struct {
	io.Reader
	closeFunc func() error
}

func (s streamBody) Close() error { return s.closeFunc() }
