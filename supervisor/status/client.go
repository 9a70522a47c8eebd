package status

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"time"

	"onejob/supervisor/retry"
)

// ErrNotRunning means that no process listens on the socket.
var ErrNotRunning = errors.New("onejob is not running here")

// errNoResponse means that onejob has too many clients or is exiting. The state of the job is unknown.
var errNoResponse = errors.New("onejob does not respond")

// QueryStatus returns the status of the onejob at socketPath. If socketPath is "", it queries the instance in this
// container, or else one in this network namespace. With waitForJob, it returns only when the job has completed; if
// it finds several instances in the network namespace, it waits for all of them.
func QueryStatus(socketPath string, waitForJob bool) (Status, error) {
	if socketPath != "" {
		return querySocket(socketPath, waitForJob)
	}
	for _, name := range listContainerSockets("pid", "mnt") {
		// Query without waiting first: during a wait, ErrNotRunning can also mean that onejob has exited.
		if status, err := querySocket(name, false); !errors.Is(err, ErrNotRunning) {
			if waitForJob {
				return querySocket(name, true)
			}
			return status, err
		}
	}
	var lastStatus Status
	lastErr := ErrNotRunning
	for _, name := range listSharedSockets() {
		switch status, err := querySocket(name, waitForJob); {
		case errors.Is(err, ErrNotRunning):
		case err != nil || !waitForJob:
			return status, err
		default:
			lastStatus, lastErr = status, nil
		}
	}
	return lastStatus, lastErr
}

func querySocket(socketPath string, waitForJob bool) (Status, error) {
	client := &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socketPath)
		},
	}}
	if !waitForJob {
		client.Timeout = 2 * responseTimeout
		return requestStatus(client, "/status")
	}
	// A stop hook must not mistake a rejected request or a broken connection for the job's completion.
	for attempt := 0; ; attempt++ {
		if status, err := requestStatus(client, "/status?wait"); !errors.Is(err, errNoResponse) {
			return status, err
		}
		time.Sleep(retry.ComputeBackoff(10*time.Millisecond, time.Second, attempt))
	}
}

func requestStatus(client *http.Client, path string) (status Status, err error) {
	response, err := client.Get("http://onejob" + path)
	if opErr, ok := errors.AsType[*net.OpError](err); ok && opErr.Op == "dial" && !errors.Is(err, syscall.EAGAIN) {
		if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT) {
			return status, ErrNotRunning
		}
		return status, fmt.Errorf("cannot reach onejob: %w", opErr)
	}
	if err != nil {
		return status, errNoResponse
	}
	defer func() { _ = response.Body.Close() }()
	switch {
	case response.Header.Get("Retry-After") != "":
		return status, errNoResponse
	case response.StatusCode != http.StatusOK:
		return status, errors.New("onejob is running, but its lifecycle does not respond")
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&status); err != nil {
		return status, errNoResponse
	}
	return status, nil
}
