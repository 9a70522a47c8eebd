package install

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"onejob/supervisor/provider"
	"onejob/supervisor/provider/driver"
	"onejob/supervisor/provider/httpclient"
)

// The scripted transport opens no connection.
const fakeURL = "http://user:hunter2@127.0.0.1/agent?signature=hunter2"

type responder func(*http.Request) (*http.Response, error)

// fakeTransport answers with its replies in turn, repeating the last.
type fakeTransport struct {
	responders   []responder
	requestTimes []time.Time
	log          bytes.Buffer
}

func (s *fakeTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	s.requestTimes = append(s.requestTimes, time.Now())
	return s.responders[min(len(s.requestTimes), len(s.responders))-1](r)
}

func newFakeDownloader(replies ...responder) (downloader, *fakeTransport) {
	s := &fakeTransport{responders: replies}
	return downloader{transport: s, log: slog.New(slog.NewTextHandler(&s.log, nil))}, s
}

func respondWithStatus(code int, header ...string) responder {
	return func(*http.Request) (*http.Response, error) {
		response := &http.Response{StatusCode: code, Header: http.Header{}, Body: http.NoBody}
		if len(header) > 0 {
			response.Header.Set(header[0], header[1])
		}
		return response, nil
	}
}

func respondWithBody(length int64, parts ...io.Reader) responder {
	return func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, ContentLength: length, Body: io.NopCloser(io.MultiReader(parts...))}, nil
	}
}

func refuseConnection(*http.Request) (*http.Response, error) { return nil, syscall.ECONNREFUSED }

func blockUntilCancelled(r *http.Request) (*http.Response, error) {
	<-r.Context().Done()
	return nil, context.Cause(r.Context())
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func respondSlowly(length int64, gap time.Duration) responder {
	return func(r *http.Request) (*http.Response, error) {
		return respondWithBody(length, io.LimitReader(readerFunc(func([]byte) (int, error) {
			select {
			case <-time.After(gap):
				return 1, nil
			case <-r.Context().Done():
				return 0, context.Cause(r.Context())
			}
		}), length))(r)
	}
}

func TestDownloadStartsAfreshAfterPassingFaults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		web, s := newFakeDownloader(refuseConnection, respondWithStatus(503), blockUntilCancelled,
			respondWithBody(-1, strings.NewReader("a longer, broken body"), iotest.ErrReader(io.ErrUnexpectedEOF)),
			respondWithBody(5, strings.NewReader("whole")))
		archive, err := os.Create(filepath.Join(t.TempDir(), "archive"))
		requireNoError(t, err)
		requireNoError(t, downloadPackage(t.Context(), web, driver.Package{URL: fakeURL, SHA256: computeSHA256([]byte("whole"))}, archive))
		got, err := io.ReadAll(archive)
		requireNoError(t, errors.Join(err, archive.Close()))
		if string(got) != "whole" || len(s.requestTimes) != 5 {
			t.Errorf("got %q after %d requests", got, len(s.requestTimes))
		}
	})
}

func TestGetGivesUp(t *testing.T) {
	for name, test := range map[string]struct {
		reply    responder
		kind     provider.ErrorKind
		mention  string
		requests int
	}{
		"no connection":  {refuseConnection, provider.Unreachable, "connection refused", maxAttempts},
		"no reply":       {blockUntilCancelled, provider.Unreachable, "no data for 30s", maxAttempts},
		"stalled body":   {respondSlowly(9, time.Hour), provider.Unreachable, "no data for 30s", maxAttempts},
		"endless body":   {respondSlowly(1000, 20*time.Second), provider.Unreachable, "not finished after 30m", maxAttempts},
		"throttled":      {respondWithStatus(429), provider.Unreachable, "429", maxAttempts},
		"quota used up":  {respondWithStatus(403, "X-RateLimit-Remaining", "0"), provider.Unreachable, "rate limit", 1},
		"forbidden":      {respondWithStatus(403), provider.InvalidConfig, "403", 1},
		"declared large": {respondWithBody(maxDocumentBytes + 1), provider.Unexpected, "larger", 1},
		"silently large": {respondWithBody(-1, bytes.NewReader(make([]byte, maxDocumentBytes+1))), provider.Unexpected, "larger", 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				web, s := newFakeDownloader(test.reply)
				_, err := web.getDocument(t.Context(), fakeURL)
				assertError(t, err, test.kind, test.mention)
				if len(s.requestTimes) != test.requests {
					t.Errorf("made %d requests, want %d", len(s.requestTimes), test.requests)
				}
				if said := err.Error() + s.log.String(); strings.Contains(said, "hunter2") {
					t.Errorf("the mirror's secret shows in %s", said)
				}
			})
		})
	}
}

func TestGetBacksOffAndHeedsRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		web, s := newFakeDownloader(refuseConnection, refuseConnection, respondWithStatus(429, "Retry-After", "20"), respondWithStatus(503, "Retry-After", "86400"), refuseConnection, respondWithBody(0))
		_, err := web.getDocument(t.Context(), fakeURL)
		requireNoError(t, err)
		for i, want := range [][2]float64{{0.75, 1}, {1.5, 2}, {20, 20}, {60, 60}, {12, 16}} {
			if pause := s.requestTimes[i+1].Sub(s.requestTimes[i]).Seconds(); pause < want[0] || pause > want[1] {
				t.Errorf("pause %d lasted %v s, want %v", i+1, pause, want)
			}
		}
	})
}

func TestSlowDownloadFinishesAndShowsProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		web, s := newFakeDownloader(respondSlowly(4, stallTimeout-time.Second))
		_, err := web.getDocument(t.Context(), fakeURL)
		requireNoError(t, err)
		if !strings.Contains(s.log.String(), "bytes=2 percent=50") {
			t.Errorf("no progress in:\n%s", &s.log)
		}
	})
}

func TestGetStopsWithItsContext(t *testing.T) {
	for name, reply := range map[string]responder{"in a request": blockUntilCancelled, "in a pause": refuseConnection} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const patience = 500 * time.Millisecond
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				web, _ := newFakeDownloader(reply)
				start := time.Now()
				_, err := web.getDocument(ctx, fakeURL)
				assertError(t, err, provider.Unreachable, context.DeadlineExceeded.Error())
				if took := time.Since(start); took != patience {
					t.Errorf("returned after %v", took)
				}
			})
		})
	}
}

func TestUntrustedCertificateIsASetupError(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	_, err := downloader{transport: httpclient.NewTransport(nil, nil), log: discardLogger}.getDocument(t.Context(), server.URL)
	assertError(t, err, provider.InvalidConfig, "ONEJOB_CA_FILE")
}

func TestFullDiskIsASetupError(t *testing.T) {
	web, _ := newFakeDownloader(respondWithBody(0))
	err := web.streamURL(t.Context(), fakeURL, 1, func(io.Reader) error {
		return &os.PathError{Op: "write", Path: "archive", Err: syscall.ENOSPC}
	})
	assertError(t, err, provider.InvalidConfig, "no space left")
}

// The fake transport imitates this: net/http returns the cause of a cancelled context, in RoundTrip and in Read.
func TestRealTransportReturnsStallError(t *testing.T) {
	for name, sendsHeaders := range map[string]bool{"before the headers": false, "in the body": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
					clientConn, serverConn := net.Pipe()
					go func() {
						_, _ = http.ReadRequest(bufio.NewReader(serverConn))
						if sendsHeaders {
							_, _ = io.WriteString(serverConn, "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart")
						}
					}()
					return clientConn, nil
				}}
				_, err := downloader{transport: transport, log: discardLogger}.getDocument(t.Context(), fakeURL)
				assertError(t, err, provider.Unreachable, "received no data for 30s, after 6 attempts")
			})
		})
	}
}
