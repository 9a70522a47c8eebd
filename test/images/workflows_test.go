//go:build images

package images

import (
	"fmt"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// realRunner packs GitHub's runner as its vendor would. It leaves out the ICU that came with it, which is the image's to have.
var realRunner = sync.OnceValues(func() (sim.Package, error) {
	if _, err := exec.LookPath("micromamba"); err != nil {
		return sim.Package{}, fmt.Errorf("%w: installing the real runner needs micromamba", errUnavailable)
	}
	archive := filepath.Join(tempDir, "runner.tar.gz")
	// tar exits with 1 if another test links to a file meanwhile.
	const script = `scripts/runner.sh .tools/runner >&2 && cd .tools/runner &&
		{ tar --exclude=netcoredeps --use-compress-program='gzip -1' -cf "$0" . || [ $? = 1 ]; } && cut -d= -f2 .package`
	release, err := runCommandIn(repository, nil, "sh", "-c", script, archive)
	if err != nil {
		return sim.Package{}, err
	}
	packed, err := os.ReadFile(archive)
	return sim.Package{Version: release, Archive: packed}, err
})

// serveRepository gives the address of a git repository whose one file says "größe 42".
func serveRepository(t *testing.T) string {
	root := t.TempDir()
	_, err := shell(root, `git init -q widgets; cd widgets; echo 'größe 42' >note; git add note; git commit -qm note`)
	fixture.Must(t, err)
	git, err := exec.LookPath("git")
	fixture.Must(t, err)
	server := httptest.NewServer(&cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1"}})
	t.Cleanup(server.Close)
	return server.URL + "/widgets"
}

func onGitHub(t *testing.T, kind string) *container {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.WaitTimeout = 3 * time.Minute
	return &container{Fixture: r, image: image(t, kind, sim.PlatformGitHub).name}
}

func TestRealRunnerClonesAndUnpacksInTheShippedImage(t *testing.T) {
	c := onGitHub(t, withRealRunner)
	c.create(buildEnvFlags(c.listIsolationVariables())...)
	// The archive is packed and unpacked as actions/cache does it.
	log := c.wantJob(`git clone --quiet --depth 1 ` + serveRepository(t) + ` widgets
		tar --posix -cf cache.tzst --use-compress-program 'zstdmt --long=30' widgets && rm -r widgets
		echo "starts with$(od -An -tx1 -N4 cache.tzst)"
		tar -xf cache.tzst -C "$RUNNER_TOOL_CACHE" --use-compress-program 'unzstd --long=30'
		echo "$(cat /opt/hostedtoolcache/widgets/note) has $(wc -m </opt/hostedtoolcache/widgets/note) characters"
		test "$(cat /etc/onejob/agent-version)" = "$(/home/runner/bin/Runner.Listener --version)"`)
	fixture.AssertContains(t, log, "starts with 28 b5 2f fd", "größe 42 has 9 characters")
	c.AssertPool()
}

func TestDefaultImageHasTheToolsOfWorkflowsAndNoSudo(t *testing.T) {
	each(t, ready, func(t *testing.T, c *container) {
		agent, err := harness.BuildPackage(c.Service.Platform())
		fixture.Must(t, err)
		log := c.create().wantJob(`set -e
			for packer in gzip bzip2 xz zstd; do echo "$packer works" | $packer | $packer -d; done
			echo text >file; zip -q file.zip file; unzip -tq file.zip
			ssh -V; git lfs version; gpg --version; wget --version; lsb_release -i; ps -p 1; TZ=Asia/Tokyo date +%Z; locale charmap
			touch "$RUNNER_TOOL_CACHE$AGENT_TOOLSDIRECTORY/tool"; ls /opt/hostedtoolcache/tool
			echo "agent $(cat /etc/onejob/agent-version), with [$(command -v sudo dockerd gcc || true)]"`)
		fixture.AssertContains(t, log, "bzip2 works", "xz works", "zstd works", "JST", "UTF-8", "agent "+agent.Version+", with []")
	})
}

func TestFullImageHasSudoDockerAndACompiler(t *testing.T) {
	each(t, full, func(t *testing.T, c *container) {
		log := c.create().wantJob(`set -e
			echo "uid $(id -u), and $(sudo -n id -u) with sudo; groups $(id -nG)"
			docker --version; sudo -n dockerd --version; zstd --version
			echo 'int main(void) { return 42; }' >answer.c; make answer; ./answer || echo "the answer is $?"`)
		fixture.AssertContains(t, log, "uid 1001, and 0 with sudo", " docker\n", "Docker version", "the answer is 42")
	})
}

func TestAReadOnlyToolCacheFailsNoJob(t *testing.T) {
	each(t, ready, func(t *testing.T, c *container) {
		readOnly := []string{"--read-only", "--tmpfs", "/tmp:exec,mode=1777"}
		const script = `echo "the cache is [$RUNNER_TOOL_CACHE$AGENT_TOOLSDIRECTORY]"`
		fixture.AssertContains(t, c.create(readOnly...).wantJob(script), "the cache is []")

		tools := filepath.Dir(c.WriteFile("node", ""))
		fixture.AssertContains(t, c.create(append(readOnly, "--volume", tools+":/opt/hostedtoolcache:ro")...).wantJob(script), "the cache is [/opt/hostedtoolcache]")
		logs, err := runCommand("sh", "-c", `docker logs "$0" 2>&1`, c.name)
		fixture.Must(t, err)
		fixture.AssertContains(t, logs, "the tool cache /opt/hostedtoolcache is not writable")
	})
}

func TestControllersExampleKeepsTheUserAndGroupsOfGitHubsImage(t *testing.T) {
	c := onGitHub(t, forController)
	jit, _ := c.GitHub().GenerateJITConfig("from-the-controller")
	c.create("--env", "ACTIONS_RUNNER_INPUT_JITCONFIG="+jit, "--env", "ONEJOB_URL=", "--env", "ONEJOB_TOKEN=")
	log := c.wantJob(`echo "$(id -u) in groups $(id -G), in $PWD, under $(cat /proc/1/comm)"; env`)
	fixture.AssertContains(t, log, "1001 in groups 1001 123, in /home/runner/_work", "under onejob")
	if strings.Contains(log, jit) {
		t.Error("the job has the runner's configuration")
	}
}
