//go:build images

package images

import (
	"archive/zip"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// exampleJobs is a build that uses SSH, npm and Go, with the servers and toolchains that it needs.
type exampleJobs struct {
	*container
	// toolchainVolumes mounts Go and Node.js, since the setup actions cannot download any.
	toolchainVolumes []string
	registry         *httptest.Server
	sshSetupScript   string
}

func newExampleJobs(t *testing.T) *exampleJobs {
	jobs := &exampleJobs{container: onGitHub(t, withRealRunner)}
	jobs.toolchainVolumes = listToolchainVolumes(t)
	jobs.registry = servePackages(t)
	jobs.sshSetupScript = jobs.startSSHServer()
	return jobs
}

// listToolchainVolumes returns the volumes that mount Go and Node.js under /toolchains.
func listToolchainVolumes(t *testing.T) []string {
	goRoot, err := runCommand("go", "env", "GOROOT")
	fixture.Must(t, err)
	// A distribution's Node.js would need that distribution's libraries in the image.
	nodeRoot, err := inCache("nodejs-26", func(path string) error {
		_, err := runCommand("micromamba", "create", "--yes", "--quiet", "--prefix", path, "--override-channels", "--channel", "conda-forge", "nodejs=26")
		return err
	})
	fixture.Must(t, err)
	return []string{goRoot + ":/toolchains/go:ro", nodeRoot + ":/toolchains/node:ro"}
}

// findExecutable returns the path of name, or skips the test.
func findExecutable(t testing.TB, name string) string {
	path, err := exec.LookPath(name)
	if err != nil {
		fixture.SkipUnsupported(t, "testing the examples needs "+name)
	}
	return path
}

// servePackages serves the npm package /greeting.tgz, and is a Go module proxy for example.test/greeting.
func servePackages(t *testing.T) *httptest.Server {
	root := t.TempDir()
	_, err := shell(root, `mkdir -p package example.test/greeting/@v
		echo '{"name": "greeting", "version": "1.0.0"}' >package/package.json
		echo 'console.log("hello from npm")' >package/index.js
		tar -czf greeting.tgz package
		cd example.test/greeting/@v
		echo '{"Version": "v1.0.0"}' >v1.0.0.info
		echo 'module example.test/greeting' >v1.0.0.mod`)
	fixture.Must(t, err)
	file, err := os.Create(root + "/example.test/greeting/@v/v1.0.0.zip")
	fixture.Must(t, err)
	archive := zip.NewWriter(file)
	source, err := archive.Create("example.test/greeting@v1.0.0/greeting.go")
	fixture.Must(t, err)
	_, err = fmt.Fprintln(source, "package greeting")
	fixture.Must(t, err)
	fixture.Must(t, archive.Close())
	fixture.Must(t, file.Close())
	server := httptest.NewServer(http.FileServer(http.Dir(root)))
	t.Cleanup(server.Close)
	return server
}

// startSSHServer starts OpenSSH on loopback, and returns a script that configures it as the host "deploy-target".
func (j *exampleJobs) startSSHServer() string {
	base, err := systemBase()
	mustHave(j.T, err)
	building.Lock()
	_, err = build(imageName("sshd"), "testdata/sshd.Dockerfile", j.T.TempDir(), "--build-arg", "BASE_IMAGE="+base)
	building.Unlock()
	fixture.Must(j.T, err)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	fixture.Must(j.T, err)
	address := listener.Addr().(*net.TCPAddr)
	fixture.Must(j.T, listener.Close())
	id := j.docker("run", "--detach", "--pull", "never", "--network", "host", imageName("sshd"), "-o", "ListenAddress="+address.String())
	j.T.Cleanup(func() { j.docker("rm", "--force", id) })
	j.PollUntil("sshd to listen", func() bool {
		log, _ := runCommand("sh", "-c", `docker logs "$0" 2>&1`, id)
		return strings.Contains(log, "Server listening")
	})
	return fmt.Sprintf(`umask 077; mkdir ~/.ssh
		echo '%s' >~/.ssh/id_ed25519
		printf '%%s\n' 'Host deploy-target' 'HostName 127.0.0.1' 'Port %d' 'User deploy' 'StrictHostKeyChecking accept-new' >~/.ssh/config`,
		j.docker("exec", id, "cat", "/client-key"), address.Port)
}

// buildScript fails if the packages are in neither the registry nor the caches. "go build -v" prints what it compiles.
func (j *exampleJobs) buildScript() string {
	return fmt.Sprintf(`export PATH=/toolchains/node/bin:/toolchains/go/bin:$PATH OPENSSL_CONF=/toolchains/node/ssl/openssl.cnf
		export GOPROXY=%[1]s GOSUMDB=off GOTOOLCHAIN=local GOFLAGS=-mod=mod
		echo '{"dependencies": {"greeting": "%[1]s/greeting.tgz"}}' >package.json
		npm install --registry %[1]s --prefer-offline --fetch-retries 0 --no-audit --no-update-notifier
		node --require greeting --eval ''
		printf '%%s\n' 'module app' 'require example.test/greeting v1.0.0' >go.mod
		compiled=$(go build -v example.test/greeting 2>&1) || { echo "$compiled"; exit 1; }
		echo "Go compiled [$(echo "$compiled" | grep -v downloading)]"`, j.registry.URL)
}

// runFirstJob uses SSH, fills the caches, and leaves files elsewhere. It then stops the registry.
func (j *exampleJobs) runFirstJob(agentPrefix string) {
	spec := sim.NewScriptJob(j.sshSetupScript, `ssh deploy-target 'echo "logged in as $USER"'`, j.buildScript(),
		`touch "$RUNNER_TOOL_CACHE/tool"
		for dir in . ~ ~/.cache ~/go ~/.m2/repository /tmp /var/tmp /dev/shm; do touch "$dir/first-job"; done`)
	spec.Agent = agentPrefix
	job := j.AssertJobResult(j.Service.QueueJob(spec), sim.Succeeded)
	fixture.AssertContains(j.T, job.Log, "logged in as deploy", "hello from npm", "Go compiled [example.test/greeting]")
	j.registry.Close()
}

// runNextJob asserts that a job finds the caches of the first job, and none of its other files.
func (j *exampleJobs) runNextJob(agentPrefix string) {
	spec := sim.NewScriptJob(`echo "tools [$(ls "$RUNNER_TOOL_CACHE")], workspace [$(ls -A)]"
		echo "leaked [$(find ~ /tmp /var/tmp /dev/shm -name first-job -o -name .ssh)]"`, j.buildScript())
	spec.Agent = agentPrefix
	job := j.AssertJobResult(j.Service.QueueJob(spec), sim.Succeeded)
	fixture.AssertContains(j.T, job.Log, "tools [tool], workspace []", "leaked []", "hello from npm", "Go compiled []")
}

func generateName() string { return "onejob-test-" + strings.ToLower(rand.Text()) }
