package deploy

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"
)

// apiServer is a real kube-apiserver on loopback, with no nodes and no controllers.
type apiServer struct {
	url, token string
	client     *http.Client
}

func startAPIServer(t *testing.T) *apiServer {
	t.Helper()
	etcd, kubeAPIServer := requireTool(t, "etcd"), requireTool(t, "kube-apiserver")
	dir, ports := t.TempDir(), freePorts(t, 3)
	store, peer := "http://127.0.0.1:"+ports[0], "http://127.0.0.1:"+ports[1]
	server := &apiServer{
		url:   "https://127.0.0.1:" + ports[2],
		token: rand.Text(),
		// The server makes its own certificate as it starts.
		client: &http.Client{Timeout: time.Minute, Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}},
	}
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})
	must(t, os.WriteFile(filepath.Join(dir, "key"), keyPEM, 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "tokens"), []byte(server.token+",test,test,system:masters\n"), 0o600))

	ctx, exited := context.WithCancelCause(t.Context())
	start(t, dir, exited, etcd, "--data-dir=etcd", "--listen-client-urls="+store, "--advertise-client-urls="+store,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer)
	start(t, dir, exited, kubeAPIServer, "--etcd-servers="+store, "--cert-dir=.", "--secure-port="+ports[2],
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--token-auth-file=tokens", "--authorization-mode=RBAC",
		"--service-account-issuer="+server.url, "--service-account-key-file=key", "--service-account-signing-key-file=key",
		"--disable-admission-plugins=ServiceAccount") // no controller makes the default account
	server.awaitReady(ctx, t)
	return server
}

func start(t *testing.T, dir string, exited func(error), program string, args ...string) {
	t.Helper()
	var output bytes.Buffer
	command := exec.CommandContext(t.Context(), program, args...)
	command.Dir, command.Env, command.Stdout, command.Stderr = dir, []string{}, &output, &output
	must(t, command.Start())
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = command.Wait() // the state says how it ended
		exited(fmt.Errorf("%s exited: %s\n%s", program, command.ProcessState, &output))
	}()
	t.Cleanup(func() { <-done })
}

func freePorts(t *testing.T, count int) (ports []string) {
	t.Helper()
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer func() { must(t, listener.Close()) }() // held until all are chosen, so that they differ
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports
}

func (s *apiServer) awaitReady(ctx context.Context, t *testing.T) {
	t.Helper()
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	for {
		err := s.call(http.MethodGet, "/readyz", nil)
		if err == nil {
			return
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			t.Fatalf("kube-apiserver is not ready: %v\n%v", err, context.Cause(ctx))
		}
	}
}

// create treats an unknown field or a warning as an error.
func (s *apiServer) create(collection string, manifest any) error {
	body, err := json.Marshal(manifest)
	if err != nil {
		return err
	}
	return s.call(http.MethodPost, collection+"?fieldValidation=Strict", body)
}

func (s *apiServer) call(method, path string, body []byte) error {
	request, err := http.NewRequest(method, s.url+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+s.token)
	request.Header.Set("Content-Type", "application/json")
	response, err := s.client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	reply, err := io.ReadAll(response.Body)
	if warnings := response.Header.Values("Warning"); response.StatusCode >= 300 || len(warnings) > 0 {
		return fmt.Errorf("%s %q: %s", response.Status, warnings, reply)
	}
	return err
}
