// Package dockerapi sends requests to the Docker daemon that the jobs' environment names.
package dockerapi

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"onejob/supervisor/config"
	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/linux/privilege"
)

const probeTimeout = 3 * time.Second

// ParseAddress returns the address at which a Docker client with env connects to the daemon.
func ParseAddress(env config.Env) (network, address string) {
	network, address, _ = strings.Cut(cmp.Or(env.Get("DOCKER_HOST"), "unix:///var/run/docker.sock"), "://")
	return network, address
}

// IsAvailableToJobs reports whether the operator gave jobs a Docker daemon: by ONEJOB_DOCKER, by a remote address, or
// by a socket that user can write. An earlier job can have left a socket, so it must be a mount or respond to a ping.
func IsAvailableToJobs(settings *config.Settings, user *privilege.User) bool {
	network, path := ParseAddress(settings.Env)
	if settings.DockerMode != config.DockerOff || network != "unix" {
		return true
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Type() != os.ModeSocket || !user.CanWrite(path) {
		return false
	}
	mounts, _ := fsutil.ReadMounts() // validated at startup
	// The last component stays unresolved, as a job could link it to any other mounted socket.
	isMounted := mounts[filepath.Join(fsutil.RealPath(filepath.Dir(path)), filepath.Base(path))] != nil
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	return isMounted || Ping(ctx, settings.Env) == nil
}

// Ping requires an HTTP response, since a daemon listens long before it is ready, and a proxy accepts for a stopped one.
func Ping(ctx context.Context, env config.Env) error {
	body, err := Get(ctx, env, "/_ping")
	if err != nil {
		return err
	}
	return body.Close()
}

// Get requests path and returns the response body. A status other than 200 is an error.
func Get(ctx context.Context, env config.Env, path string) (io.ReadCloser, error) {
	network, address := ParseAddress(env)
	dial := new(net.Dialer).DialContext
	if name, _ := env.GetFirst("DOCKER_TLS_VERIFY", "DOCKER_TLS"); name != "" && network == "tcp" {
		dial = (&tls.Dialer{Config: loadTLSConfig(env, name == "DOCKER_TLS_VERIFY")}).DialContext
	}
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, network, address) },
	}
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://docker"+path, nil) // callers pass valid paths
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil, fmt.Errorf("the Docker daemon responded with %q", response.Status)
	}
	return response.Body, nil
}

// loadTLSConfig reads the Docker client's files. A missing or invalid one fails the handshake, if the daemon needs it.
func loadTLSConfig(env config.Env, shouldVerify bool) *tls.Config {
	certDir := cmp.Or(env.Get("DOCKER_CERT_PATH"), env.Get("DOCKER_CONFIG"), env.Get("HOME")+"/.docker")
	readFile := func(name string) []byte {
		data, _ := fsutil.ReadFile(filepath.Join(certDir, name), 1<<20)
		return data
	}
	tlsConfig := &tls.Config{RootCAs: x509.NewCertPool(), InsecureSkipVerify: !shouldVerify}
	tlsConfig.RootCAs.AppendCertsFromPEM(readFile("ca.pem"))
	if pair, err := tls.X509KeyPair(readFile("cert.pem"), readFile("key.pem")); err == nil {
		tlsConfig.Certificates = []tls.Certificate{pair}
	}
	return tlsConfig
}
