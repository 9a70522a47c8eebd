package httpclient

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"onejob/supervisor/config"
	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
)

// idleTimeout is how long after the last request the connections are closed. A NAT mapping
// can expire during a job, and the removal would then hang on the stale connection.
const idleTimeout = 2 * time.Second

// ProxyFunc returns the proxy for a request URL, or nil for a direct connection.
type ProxyFunc func(*url.URL) *url.URL

// Transport is the http.RoundTripper for all outbound requests. It uses the agent's proxy and the configured CA certificates.
type Transport struct {
	// OnIdle, if set, is called idleTimeout after the last request.
	OnIdle func()

	getBaseTransport func() *http.Transport
	mu               sync.Mutex
	idleTimer        *time.Timer
}

// NewTransport returns a Transport that trusts extraCAs (PEM) and the system's CA certificates.
// It loads those at the first request, because an earlier step can update them.
func NewTransport(proxy ProxyFunc, extraCAs []byte) *Transport {
	return &Transport{getBaseTransport: sync.OnceValue(func() *http.Transport {
		transport := &http.Transport{
			Proxy: func(request *http.Request) (*url.URL, error) {
				if proxy == nil || isLocalHost(request.URL.Hostname()) {
					return nil, nil
				}
				return proxy(request.URL), nil
			},
			OnProxyConnectResponse: checkConnectResponse,
			DialContext:            (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
			TLSHandshakeTimeout:    10 * time.Second,
			MaxResponseHeaderBytes: 1 << 20,
			// With HTTP/1.1, cancelling a hung request closes its connection, so the retry gets a new one.
			Protocols:       new(http.Protocols),
			TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12},
		}
		transport.Protocols.SetHTTP1(true)
		if len(extraCAs) > 0 {
			roots, err := x509.SystemCertPool()
			if err != nil {
				roots = x509.NewCertPool()
			}
			roots.AppendCertsFromPEM(extraCAs)
			transport.TLSClientConfig.RootCAs = roots
		}
		return transport
	})}
}

var errProxyAuth = hint.Wrap(errors.New("the proxy requires authentication"), "put the user name and password in the proxy's URL")

// checkConnectResponse names the proxy in the error for a failed CONNECT, which would otherwise look like the service's.
func checkConnectResponse(_ context.Context, proxy *url.URL, _ *http.Request, response *http.Response) error {
	switch response.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusProxyAuthRequired:
		return errProxyAuth
	}
	return fmt.Errorf("the proxy %s returned HTTP %d", proxy.Host, response.StatusCode)
}

// isLocalHost reports whether host is a loopback or link-local address. Cloud metadata services use the latter.
func isLocalHost(host string) bool {
	return config.IsLoopback(host) || net.ParseIP(host).IsLinkLocalUnicast()
}

// RoundTrip sends request once, unmodified. A proxy authentication or certificate failure is an InvalidConfig error.
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	defer t.resetIdleTimer()
	response, err := t.getBaseTransport().RoundTrip(request)
	if errors.Is(err, errProxyAuth) {
		return nil, provider.Errorf(provider.InvalidConfig, "cannot reach %s through the proxy: %w", request.URL.Host, err)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return nil, provider.Errorf(provider.InvalidConfig, "the certificate of %s is not trusted: %w", request.URL.Host, hint.Wrap(err, "%s", getCertificateHint(err)))
	}
	return response, err
}

func getCertificateHint(err error) string {
	if hostnameErr, ok := errors.AsType[x509.HostnameError](err); ok {
		if len(hostnameErr.Certificate.DNSNames)+len(hostnameErr.Certificate.IPAddresses) == 0 {
			return "it has only a Common Name, which onejob does not accept; reissue it with " + hostnameErr.Host + " as a Subject Alternative Name"
		}
		return "use a host name that the certificate is valid for, or reissue it"
	}
	if invalidErr, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalidErr.Reason == x509.Expired {
		return "renew the certificate, or correct this machine's clock"
	}
	return "add its CA's certificate to ONEJOB_CA_FILE"
}

func (t *Transport) resetIdleTimer() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.idleTimer != nil {
		t.idleTimer.Stop()
	}
	t.idleTimer = time.AfterFunc(idleTimeout, func() {
		t.getBaseTransport().CloseIdleConnections()
		if t.OnIdle != nil {
			t.OnIdle()
		}
	})
}

// ParseProxy parses a proxy's address, whose scheme defaults to http. It returns nil if address is empty or malformed.
func ParseProxy(address string) *url.URL {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	if proxy, err := url.Parse(address); err == nil && proxy.Hostname() != "" {
		return proxy
	}
	return nil
}
