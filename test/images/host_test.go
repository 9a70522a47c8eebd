//go:build images

package images

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"onejob/test/harness/fixture"
)

// host stands for an operator's machine: an engine with a network, a /run and a /srv of its own.
type host struct {
	t *testing.T
	// srv is the test's way into the host's /srv, and dir the operator's working directory.
	srv, dir string
	env      []string
}

// leaveNetwork moves the test's goroutine, and so the servers and programs that it starts, to a network with only loopback.
func leaveNetwork(t *testing.T) {
	runtime.LockOSThread() // for good, so that the thread ends with the test
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		fixture.SkipUnsupported(t, "an engine with a network of its own needs root")
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	fixture.Must(t, err)
	loopback, err := unix.NewIfreq("lo")
	fixture.Must(t, err)
	loopback.SetUint16(unix.IFF_UP)
	fixture.Must(t, errors.Join(unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback), unix.Close(socket)))
}

// startHost must follow leaveNetwork.
func startHost(t *testing.T) *host {
	h := &host{t: t, srv: t.TempDir(), dir: t.TempDir()}
	fixture.Must(t, os.Chmod(h.srv, 0o755))
	engine := exec.Command("unshare", "--mount", "sh", "-ec", `mount -t tmpfs tmpfs /run; mount --bind "$0" /srv
		exec "$1" sh -ec 'ln -s "${DOCKER_HOST#unix://}" /run/docker.sock; echo "$DOCKER_HOST"; cat'`,
		h.srv, repository+"/scripts/with-docker.sh")
	engine.Stderr = os.Stderr
	leash, inErr := engine.StdinPipe()
	output, outErr := engine.StdoutPipe()
	fixture.Must(t, errors.Join(inErr, outErr, engine.Start()))
	t.Cleanup(func() { fixture.Must(t, errors.Join(leash.Close(), engine.Wait())) })
	address, err := bufio.NewReader(output).ReadString('\n')
	fixture.Must(t, err)
	h.env = []string{"DOCKER_HOST=" + strings.TrimSpace(address), "BUILDER=" + os.Getenv("DOCKER_HOST")}
	return h
}

// sh runs the operator's commands, and gives all that they print.
func (h *host) sh(script string) string {
	h.t.Helper()
	output, err := runCommandIn(h.dir, h.env, "bash", "-e", "-o", "pipefail", "-c", "exec 2>&1\n"+script)
	fixture.Must(h.t, err)
	return output
}

// serveImage starts a registry, since a worker always pulls. Its one image holds a few of this machine's programs.
func (h *host) serveImage() (name string) {
	h.sh(`mkdir root && cd root
		programs='/bin/sh /bin/cat /bin/sleep /bin/tail /bin/getent'
		cp --parents -L $programs $(ldd $programs | grep -o '/lib[^ ]*' | sort -u) .
		echo 'the image of the job' >origin
		tar -cf ../layer.tar .`)
	layer, err := os.ReadFile(h.dir + "/layer.tar")
	fixture.Must(h.t, err)
	blobs := map[string]string{}
	add := func(content string) string {
		digest := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content)))
		blobs[digest] = content
		return digest
	}
	const media = "application/vnd.oci.image."
	describe := func(kind, content string) string {
		return fmt.Sprintf(`{"mediaType": %q, "size": %d, "digest": %q}`, media+kind, len(content), add(content))
	}
	config := fmt.Sprintf(`{"architecture": %q, "os": "linux", "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "600"]},
		"rootfs": {"type": "layers", "diff_ids": [%q]}}`, runtime.GOARCH, add(string(layer)))
	blobs["latest"] = fmt.Sprintf(`{"schemaVersion": 2, "mediaType": %q, "config": %s, "layers": [%s]}`,
		media+"manifest.v1+json", describe("config.v1+json", config), describe("layer.v1.tar", string(layer)))
	add(blobs["latest"])
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		blob := blobs[path.Base(request.URL.Path)]
		w.Header().Set("Content-Type", media+"manifest.v1+json")
		w.Header().Set("Content-Length", fmt.Sprint(len(blob)))
		_, _ = io.WriteString(w, blob)
	}))
	h.t.Cleanup(registry.Close)
	return registry.Listener.Addr().String() + "/job"
}
