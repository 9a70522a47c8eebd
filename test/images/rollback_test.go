//go:build images

package images

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// verifyToolsScript fails unless each tool runs in the image's version, and finds the image's cache.
const verifyToolsScript = `set -x
	test "$(npm --version)" = 98.0.0
	npm cache ls | grep npm-98.0.0.tgz
	pip --version | grep '^pip 98.0.0 '
	test -n "$(find "$(pip cache dir)"/http* -type f)"
	"$RUNNER_TOOL_CACHE/python/bin/python" -m pip --version | grep '^pip 98.0.0 '
	git -C ~/.plugins fsck --strict
	test "$(git -C ~/.plugins log --format=%s)$(git -C ~/.plugins status --porcelain)" = 98.0.0
	printf '%s\n' 'module app' 'require example.test/greeting v1.0.0' >go.mod
	compiled=$(go build -v example.test/greeting 2>&1)
	test -z "$compiled"`

const upgradeScript = `set -x
	npm install --global /packages/npm-99.0.0.tgz
	test "$(npm --version)" = 99.0.0
	pip install --user --upgrade --no-compile /packages/pip-99.0.0-py3-none-any.whl
	pip --version | grep '^pip 99.0.0 '
	git -C ~/.plugins pull --ff-only
	git -C ~/.plugins gc --prune=now
	grep -x 99.0.0 ~/.plugins/version`

const deleteScript = `set -x
	go clean -modcache -cache
	test ! -e ~/go/pkg/mod
	pip cache purge
	rm -rf ~/.npm ~/.plugins ~/.local "$CARGO_HOME"/* "$RUNNER_TOOL_CACHE"/*`

const logInScript = `set -x
	npm config set //registry.example.test/:_authToken=secret
	git config --global credential.helper store
	printf '%s\n' protocol=https host=example.test username=job password=secret | git credential approve
	git -C ~/.plugins remote set-url origin https://job:secret@example.test/plugins
	echo 'token = "secret"' | tee -a "$CARGO_HOME"/{config,credentials}.toml {/tmp,/var/tmp,/dev/shm,/run/lock}/token
	chmod 700 "$CARGO_HOME"
	"$RUNNER_TOOL_CACHE/python/bin/python" -m pip config --site set global.index-url https://job:secret@example.test
	"$RUNNER_TOOL_CACHE/python/bin/python" -m pip install --no-compile /packages/pip-99.0.0-py3-none-any.whl
	ln -sfn /bin/false "$RUNNER_TOOL_CACHE/python/bin/python"`

// rootOutputScript runs a container that writes to the workspace as root.
const rootOutputScript = `set -x
	id=$(grep -oPm1 '(?<=/containers/)[0-9a-f]{64}' /proc/self/mountinfo)
	docker run --rm --pull never --network none --user 0 --volumes-from "$id" --workdir "$PWD" --entrypoint sh \
		"$(docker inspect --format '{{.Image}}' "$id")" -ec 'mkdir -m 700 output ../../output; echo secret >output/file; touch ../../output/file'
	test "$(stat -c %u output)" = 0`

func TestRollbackGivesEachJobTheFilesOfANewContainer(t *testing.T) {
	t.Parallel()
	toolsImage, volumeFlags := buildToolsImage(t)
	toolScripts := []string{upgradeScript, deleteScript, logInScript}
	// The jobs write to these directories of root's, and only the owner can set an mtime. So only root can restore these.
	rootOnlyKeys := []string{"/opt/hostedtoolcache mtime", "/run/lock mtime"}
	for name, test := range map[string]struct{ flags, scripts, unrestorableKeys []string }{
		"repeat":         {[]string{"--env", "ONEJOB_REPEAT=true"}, toolScripts, rootOnlyKeys},
		"restart policy": {[]string{"--restart", "always"}, toolScripts, rootOnlyKeys},
		"root-owned output": {[]string{
			"--restart", "always", "--user", "0", "--env", "ONEJOB_USER=1001", "--env", "ONEJOB_CLEAN=true", "--volume", "/home/runner/_work",
			"--volume", strings.TrimPrefix(os.Getenv("DOCKER_HOST"), "unix://") + ":/var/run/docker.sock",
			"--volume", findExecutable(t, "docker") + ":/usr/bin/docker:ro",
		}, []string{rootOutputScript + "\n" + logInScript + `; touch "$RUNNER_TOOL_CACHE/tool"`}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			c := onGitHub(t, withRealRunner)
			c.image = toolsImage
			flags := slices.Concat(test.flags, volumeFlags, buildEnvFlags(c.listIsolationVariables()))

			c.startDetached(flags)
			control := c.runSnapshotJob()
			c.stopWhenIdle()

			c.startDetached(flags)
			expected := c.runSnapshotJob(test.scripts[0])
			volatileKeys := listDifferences(control, expected)
			t.Logf("%d of %d attributes differ between two new containers:\n%s", len(volatileKeys), len(expected), strings.Join(volatileKeys, "\n"))
			assertToolsAreCompared(t, expected, volatileKeys)
			excludedKeys := slices.Concat(volatileKeys, test.unrestorableKeys)
			for index, script := range slices.Concat(test.scripts[1:], []string{"true"}) {
				assertSnapshotsEqual(t, index+1, c.runSnapshotJob(verifyToolsScript, script), expected, excludedKeys)
			}
			c.stopWhenIdle()
			c.AssertPool()
		})
	}
}

// buildToolsImage adds npm, pip, their caches, Go's caches and a clone to the real runner's image. Its containers need volumeFlags.
func buildToolsImage(t *testing.T) (name string, volumeFlags []string) {
	name = imageName("rollback")
	base := image(t, withRealRunner, sim.PlatformGitHub).name
	scriptsDir, err := filepath.Abs("testdata/rollback")
	fixture.Must(t, err)
	_, err = build(name+"-base", scriptsDir+"/Dockerfile", scriptsDir, "--build-arg", "BASE_IMAGE="+base)
	fixture.Must(t, err)

	packagesDir := t.TempDir()
	fixture.Must(t, os.Chmod(packagesDir, 0o777))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Cache-Control", "max-age=3600") // pip caches no response without it
		http.ServeFileFS(w, request, os.DirFS(packagesDir), request.URL.Path)
	}))
	defer server.Close()
	for _, volume := range append(listToolchainVolumes(t), scriptsDir+":/toolchains/scripts:ro", packagesDir+":/packages") {
		volumeFlags = append(volumeFlags, "--volume", volume)
	}

	// A build cannot mount the toolchains, so this commits a container.
	installer := generateName()
	defer func() { _, _ = runCommand("docker", "rm", "--force", installer) }() // it may not exist
	_, err = runCommand("docker", slices.Concat([]string{"run", "--name", installer, "--pull", "never", "--network", "host"}, volumeFlags,
		buildEnvFlags([]string{"PACKAGES_URL=" + server.URL, "NPM_CONFIG_REGISTRY=" + server.URL, "MODULES_URL=" + servePackages(t).URL}),
		[]string{"--entrypoint", "/toolchains/scripts/install-tools.sh", name + "-base"})...)
	fixture.Must(t, err)
	_, err = runCommand("docker", "commit", "--change", `ENTRYPOINT ["/usr/local/bin/onejob"]`, installer, name)
	fixture.Must(t, err)
	return name, volumeFlags
}

// startDetached creates and starts a container, and prints its log if the test fails.
func (c *container) startDetached(flags []string) {
	started := *c.create(flags...)
	c.T.Cleanup(func() {
		if c.T.Failed() {
			c.T.Log(started.logs())
		}
	})
	c.docker("start", c.name)
}

func (c *container) stopWhenIdle() {
	c.WaitForOnlineAgent()
	c.docker("stop", c.name)
}

// snapshot maps "PATH ATTRIBUTE" to its sorted values. There are several if paths differ only in generatedNamePattern.
type snapshot map[string][]string

// generatedNamePattern matches the UUIDs, timestamps and process IDs in the names of the running agent's files.
var generatedNamePattern = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{8}-\d{6}-utc|(clr-debug-pipe|dotnet-diagnostic)-\d+-\d+`)

// runSnapshotJob runs a job that takes a snapshot in its first step, and then runs scripts.
func (c *container) runSnapshotJob(scripts ...string) snapshot {
	c.T.Helper()
	outputPath := filepath.Join(c.Agent.Home, "snapshot")
	steps := append([]string{fmt.Sprintf("/toolchains/scripts/snapshot.sh %s >%s", c.Agent.Home, outputPath)}, scripts...)
	job := c.AssertJobResult(c.Service.QueueJob(sim.NewScriptJob(steps...)), sim.Succeeded)
	c.untilRemoved(job.AgentID)

	files := snapshot{}
	for line := range strings.Lines(fixture.ReadFile(c.T, outputPath)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), "\t", 3)
		key := generatedNamePattern.ReplaceAllString(fields[0], "*") + " " + fields[1]
		files[key] = append(files[key], fields[2])
		slices.Sort(files[key])
	}
	return files
}

// listDifferences returns the sorted keys whose values differ, or that only one snapshot has.
func listDifferences(a, b snapshot) []string {
	union := maps.Clone(a)
	maps.Copy(union, b)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(union)), func(key string) bool { return slices.Equal(a[key], b[key]) })
}

// assertToolsAreCompared fails if the snapshot lacks a tool's files, or if the control excludes any of them.
func assertToolsAreCompared(t *testing.T, expected snapshot, volatileKeys []string) {
	t.Helper()
	for _, dir := range []string{
		"/home/runner/.local/lib/node_modules/", "/home/runner/.local/lib/python", "/home/runner/.npm/", "/home/runner/.cache/pip/",
		"/home/runner/.cache/go-build/", "/home/runner/go/pkg/mod/", "/home/runner/.plugins/", "/opt/cargo/", "/opt/hostedtoolcache/",
	} {
		isInDir := func(key string) bool { return strings.HasPrefix(key, dir) }
		isHashInDir := func(key string) bool { return isInDir(key) && strings.HasSuffix(key, " content") }
		if !slices.ContainsFunc(slices.Collect(maps.Keys(expected)), isHashInDir) || slices.ContainsFunc(volatileKeys, isInDir) {
			t.Errorf("%s has no hashed file, or differs between two new containers", dir)
		}
	}
}

// assertSnapshotsEqual compares every attribute but excludedKeys.
func assertSnapshotsEqual(t *testing.T, previousJobNumber int, actual, expected snapshot, excludedKeys []string) {
	t.Helper()
	const maxReportedCount = 40
	var differences []string
	for _, key := range listDifferences(actual, expected) {
		if !slices.Contains(excludedKeys, key) {
			differences = append(differences, fmt.Sprintf("%s is %v, expected %v", key, actual[key], expected[key]))
		}
	}
	if len(differences) > 0 {
		t.Errorf("after job %d, %d attributes differ from a new container's:\n%s",
			previousJobNumber, len(differences), strings.Join(differences[:min(len(differences), maxReportedCount)], "\n"))
	}
}
