package httpclient

import (
	"context"
	"fmt"
	"net/http"
)

// ProbeBroker is ProbeServer with a GET request to the broker at address.
func ProbeBroker(ctx context.Context, transport http.RoundTripper, address string) error {
	return ProbeServer(ctx, transport, http.MethodGet, "the broker", address)
}

// ProbeServer returns nil if the server at address is available. It sends no credential, so a 401 or 403 counts as available.
// serverName identifies the server in errors.
func ProbeServer(ctx context.Context, transport http.RoundTripper, method, serverName, address string) error {
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return fmt.Errorf("cannot probe %s: %w", serverName, UnwrapCause(err))
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("%s at %s does not respond: %w", serverName, request.URL.Host, err)
	}
	_ = response.Body.Close()
	if response.StatusCode >= 500 || response.StatusCode == http.StatusTooManyRequests {
		return fmt.Errorf("%s at %s returned HTTP %s", serverName, request.URL.Host, response.Status)
	}
	return nil
}
