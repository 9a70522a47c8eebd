package status

import (
	"context"
	"errors"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"onejob/supervisor/lifecycle"
	"onejob/supervisor/provider"
	"onejob/supervisor/status/metrics"
)

type fakeSource struct {
	status         lifecycle.Status
	isUnresponsive bool
	jobDone        chan struct{}
}

func (r fakeSource) JobDone() <-chan struct{} { return r.jobDone }

func (r fakeSource) GetStatus(ctx context.Context) (lifecycle.Status, error) {
	if r.isUnresponsive {
		<-ctx.Done()
	}
	return r.status, ctx.Err()
}

var emptyCollectors = Collectors{GetDetails: func() Details { return Details{} }, GetResourceUsage: func() provider.ResourceUsage { return provider.ResourceUsage{} }, GetMetrics: func() metrics.RunSnapshot { return metrics.RunSnapshot{} }}

func sendRequest(run Source, method, target string) *httptest.ResponseRecorder {
	recorder := httptest.NewRecorder()
	NewRunHandler(run, emptyCollectors).ServeHTTP(recorder, httptest.NewRequest(method, target, nil))
	return recorder
}

func TestEachRouteAnswersForItsOwnQuestion(t *testing.T) {
	ready, troubled, hung := fakeSource{status: lifecycle.Status{IsReady: true}}, fakeSource{status: lifecycle.Status{FailureReason: "outage"}}, fakeSource{isUnresponsive: true}
	synctest.Test(t, func(t *testing.T) {
		for _, test := range []struct {
			run            fakeSource
			method, target string
			want           int
		}{
			{ready, "GET", "/healthz", 200}, {ready, "HEAD", "/readyz", 200}, {ready, "GET", "/status", 200},
			{troubled, "GET", "/healthz", 200}, {troubled, "GET", "/readyz", 503}, {troubled, "GET", "/status", 200},
			{hung, "GET", "/healthz", 503}, {hung, "GET", "/readyz", 503}, {hung, "GET", "/status", 503},
			{troubled, "GET", "/metrics", 200}, {hung, "GET", "/metrics", 503}, {ready, "DELETE", "/status", 405}, {ready, "GET", "/", 404},
		} {
			began := time.Now()
			if got := sendRequest(test.run, test.method, test.target).Code; got != test.want || time.Since(began) > 2*time.Second {
				t.Errorf("%+v: got %d after %s", test, got, time.Since(began))
			}
		}
	})
}

func TestWaitLastsAsLongAsTheJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run, began := fakeSource{jobDone: make(chan struct{})}, time.Now()
		time.AfterFunc(6*time.Hour, func() { close(run.jobDone) })
		if code := sendRequest(run, "GET", "/status?wait").Code; code != 200 || time.Since(began) != 6*time.Hour {
			t.Errorf("got %d after %s", code, time.Since(began))
		}
	})
}

// newSocketPath is short, as a socket's path may have only 107 bytes.
func newSocketPath(t *testing.T) string {
	t.Chdir(t.TempDir())
	return "socket"
}

func startServer(t *testing.T, socket string, run Source) {
	server, err := Listen("", socket)
	if err != nil {
		t.Fatal(err)
	}
	stopped := make(chan struct{})
	go func() { _ = server.Serve(NewRunHandler(run, emptyCollectors)); close(stopped) }()
	t.Cleanup(func() { server.Close(time.Second); <-stopped })
}

func TestADeadSocketIsTakenOverButALiveOneIsNot(t *testing.T) {
	socket := newSocketPath(t)
	dead, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		t.Fatal(err)
	}
	dead.SetUnlinkOnClose(false)
	_ = dead.Close()
	if _, err := QueryStatus(socket, false); !errors.Is(err, ErrNotRunning) {
		t.Errorf("a dead socket gave %v", err)
	}

	startServer(t, socket, fakeSource{status: lifecycle.Status{Phase: lifecycle.PhaseIdle}})
	if _, err := Listen("", socket); err == nil {
		t.Error("a second onejob took the socket")
	}
	if got, err := QueryStatus(socket, false); err != nil || got.Phase != lifecycle.PhaseIdle {
		t.Errorf("got %+v, %v", got, err)
	}
	if info, err := os.Stat(socket); err != nil || info.Mode().Perm() != 0o666 {
		t.Errorf("another user cannot connect: %v, %v", info, err)
	}
}

func TestAFileInTheSocketsPlaceIsSpared(t *testing.T) {
	path := newSocketPath(t)
	if err := os.WriteFile(path, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	if _, err := Listen("", path); err == nil {
		t.Error("it replaced the file")
	}
	// A hook that cannot even ask must not conclude that the job is over.
	if _, err := QueryStatus(filepath.Join(path, "below"), true); err == nil || errors.Is(err, ErrNotRunning) {
		t.Errorf("an impossible path gave %v", err)
	}
}

func TestTextEscapesWhatAJobChooses(t *testing.T) {
	got := FormatText(Status{
		URL: "https://github.com/o", Labels: []string{"gpu", "onejob"}, Step: "hook", LastJob: &lifecycle.Job{Name: "a\tb", Result: "succeeded"},
		Phase: lifecycle.PhaseFinish, PhaseSeconds: 61.5, Platform: "github", IsStopping: true, RelaunchCount: 2, FailureReason: "a\nb",
		Agent: &provider.Registration{Name: "ci", ID: 7}, Job: &lifecycle.Job{Name: "\x1b[2J", Result: "failed", Workflow: "c\ri"},
		PeakMemoryBytes: 300 << 20, CPUSeconds: 1.26,
	})
	want := []string{
		"phase:    finish for 1m1s", "step:     hook", "platform: github", "url:      https://github.com/o", "labels:   gpu,onejob", `agent:    "ci" (id 7)`, `job:      "\x1b[2J" failed`,
		`workflow: "c\ri"`, `last job: "a\tb" succeeded`, "memory:   300 MiB at its peak", "cpu:      1.3s", `trouble:  "a\nb"`, "relaunch: 2", "stopping: yes", "",
	}
	if got != strings.Join(want, "\n") {
		t.Errorf("got:\n%s", got)
	}
}

func TestAProbeIsAnsweredBehindClientsWhoseBodiesNeverCome(t *testing.T) {
	socket := newSocketPath(t)
	startServer(t, socket, fakeSource{})
	for range 2 * maxConnections {
		connection, err := net.Dial("unix", socket)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = connection.Close() })
		if _, err := connection.Write([]byte("POST /status HTTP/1.1\r\nHost: onejob\r\nContent-Length: 9\r\n\r\n")); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := QueryStatus(socket, false); err != nil {
		t.Error(err)
	}
}
