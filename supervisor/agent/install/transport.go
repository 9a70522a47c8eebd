package install

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"time"
)

const (
	stallTimeout     = 30 * time.Second
	attemptTimeout   = 30 * time.Minute // for a transfer that is too slow but never stalls
	progressInterval = 5 * time.Second
)

var (
	errStalled        = errors.New("received no data for " + stallTimeout.String())
	errAttemptTimeout = errors.New("not finished after " + attemptTimeout.String())
)

// monitoredTransport adds what go-retryablehttp lacks: a timeout between two reads, a size limit and progress logging.
type monitoredTransport struct {
	next     http.RoundTripper
	maxBytes int64
	log      *slog.Logger
}

// RoundTrip cancels the request with errStalled after stallTimeout without data. That also releases the context of a
// request that has completed.
func (t monitoredTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(request.Context())
	stallTimer := time.AfterFunc(stallTimeout, func() { cancel(errStalled) })
	response, err := t.next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	response.Body = &monitoredBody{
		ReadCloser: response.Body, contentLength: response.ContentLength, maxBytes: t.maxBytes,
		stallTimer: stallTimer, log: t.log, startedAt: time.Now(), lastLoggedAt: time.Now(),
	}
	return response, nil
}

// monitoredBody resets stallTimer on each read, and enforces maxBytes and attemptTimeout.
type monitoredBody struct {
	io.ReadCloser
	contentLength, maxBytes, bytesRead int64
	stallTimer                         *time.Timer
	log                                *slog.Logger
	startedAt, lastLoggedAt            time.Time
}

func (b *monitoredBody) Read(buffer []byte) (int, error) {
	count, err := b.ReadCloser.Read(buffer)
	if count == 0 {
		return 0, err
	}
	b.stallTimer.Reset(stallTimeout)
	b.bytesRead += int64(count)
	switch {
	case b.bytesRead > b.maxBytes:
		return 0, errTooLarge
	case time.Since(b.startedAt) > attemptTimeout:
		return 0, errAttemptTimeout
	case time.Since(b.lastLoggedAt) >= progressInterval:
		b.lastLoggedAt = time.Now()
		attributes := []any{"bytes", b.bytesRead}
		if b.contentLength > 0 {
			attributes = append(attributes, "percent", 100*b.bytesRead/b.contentLength)
		}
		b.log.Info("still downloading", attributes...)
	}
	return count, err
}
