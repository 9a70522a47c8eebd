// Package rollback tests the rollback of changes by jobs, on real mounts and in the writable layer.
package rollback

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestMain(m *testing.M) { os.Exit(fixture.MainIsolated(m)) }

const (
	cleanAll = "ONEJOB_CLEAN=true"
	// rootStoreDir holds the baseline of the root file system. The test image's user can write to /var/lib.
	rootStoreDir = "/var/lib/onejob"
)

// testContainer is a container with its own layer, and the volumes that have been added to it.
type testContainer struct {
	*fixture.Overlay
	mounts []harness.Mount
}

func newTestContainer(t *testing.T, platform, image string) *testContainer {
	r := fixture.NewParallel(t, platform)
	r.RequireFakeAgent()
	r.Service.SetSwitches(func(s *sim.Switches) { s.BusyTimeout = 1 })
	return &testContainer{Overlay: r.NewOverlay(image)}
}

// newReplica is another container of the same image and service, with the same volumes.
func (b *testContainer) newReplica() *testContainer {
	return &testContainer{b.NewSibling().NewOverlay(":"), slices.Clone(b.mounts)}
}

// addVolume mounts a new directory, in which the script has run, and gives its path outside.
func (b *testContainer) addVolume(target, script string) string {
	b.T.Helper()
	dir, err := os.MkdirTemp(filepath.Dir(b.Agent.Home), "volume-")
	fixture.Must(b.T, err)
	b.runOnHost(dir, "chmod 755 .; "+script)
	b.mounts = append(b.mounts, harness.Bind(dir, target))
	return dir
}

// addAgentVolume puts the agent on a volume.
func (b *testContainer) addAgentVolume() string {
	return b.addVolume("/agent", "cp -R "+b.Agent.Dir+"/bin .")
}

// runOnHost runs a script outside the container.
func (b *testContainer) runOnHost(dir, script string) string {
	b.T.Helper()
	command := exec.Command("sh", "-ec", script)
	command.Dir = dir
	output, err := command.CombinedOutput()
	if err != nil {
		b.T.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

func (b *testContainer) newSpec(env ...string) harness.Spec {
	spec := b.NewSpec(env...)
	spec.Mounts = append(spec.Mounts, b.mounts...)
	return spec
}

// newUserSpec starts as root, and runs the jobs as uid 1500.
func (b *testContainer) newUserSpec(env ...string) harness.Spec {
	fixture.RequireSecondUser(b.T)
	spec := b.newSpec(append([]string{"ONEJOB_USER=1500"}, env...)...)
	spec.AsRoot = true
	return spec
}

// runJob starts the container for one script, which must succeed, and gives onejob's output.
func (b *testContainer) runJob(script string, env ...string) string {
	b.T.Helper()
	return b.RunJob(b.newSpec(env...), script).Output()
}

// startJob gives a job to a new start's agent by its name, as a killed one can still look online.
func (b *testContainer) startJob(spec harness.Spec, script string) (*fixture.Container, sim.JobID) {
	b.T.Helper()
	c := b.Run(spec)
	var registered struct{ Name string }
	fixture.Must(b.T, json.Unmarshal([]byte(c.WaitForLine(`"msg":"registered"`).Text), &registered))
	return c, b.Service.QueueJob(sim.JobSpec{Agent: registered.Name, Steps: []sim.Step{{Run: script}}})
}

// startBlockedJob starts a job that runs a script and then waits. The second script is what follows its release.
func (b *testContainer) startBlockedJob(spec harness.Spec, script, then string) (*fixture.Container, *fixture.JobBarrier, sim.JobID) {
	b.T.Helper()
	latch := b.NewJobBarrier()
	c, id := b.startJob(spec, script+"\n"+b.ToContainerPaths(latch.Script())+"\n"+then)
	latch.WaitUntilReached()
	return c, latch, id
}

// runJobAfterCapture queues script for a container that is running, and delays it until the job's span is stored.
// The fake worker can start its first step before onejob suspends it, which a real one takes too long for.
func (b *testContainer) runJobAfterCapture(c *fixture.Container, script string) {
	b.T.Helper()
	barrier := b.NewJobBarrier()
	id := b.Service.QueueJob(sim.NewScriptJob(b.ToContainerPaths(barrier.Script()) + "\n" + script))
	barrier.WaitUntilReached()
	b.waitForCapture(c)
	barrier.Release()
	b.AssertJobResult(id, sim.Succeeded)
}

func (b *testContainer) waitForCapture(c *fixture.Container) {
	b.T.Helper()
	b.PollUntil("the worker to be resumed", func() bool {
		if !hasOpenSpan(c.ToHostPath(rootStoreDir)) {
			return false
		}
		states := b.runOnHost(c.ToHostPath("/proc"), "cat [0-9]*/stat 2>/dev/null || :")
		return !strings.Contains(states, ") T ")
	})
}

// waitForClockTicks separates earlier writes from the next worker's start time, which has a resolution of 10 ms.
func (b *testContainer) waitForClockTicks() {
	b.runOnHost(b.T.TempDir(), "for _ in $(seq 30); do "+waitForClockTick+"done")
}

// killDuringJob kills the container once script has run and the job's span is stored in each of storeDirs.
func (b *testContainer) killDuringJob(spec harness.Spec, script string, storeDirs ...string) {
	b.T.Helper()
	c, _, _ := b.startBlockedJob(spec, script, "")
	for _, dir := range storeDirs {
		b.PollUntil("the baseline in "+dir+" to have an open span", func() bool { return hasOpenSpan(c.ToHostPath(dir)) })
	}
	c.Kill()
}

// hasOpenSpan reads the span's start time from the header of the manifest in storeDir.
func hasOpenSpan(storeDir string) bool {
	const offset = 16 + 8 + 4 + 8 + 8 + 8
	var startedAt [8]byte
	file, err := os.Open(storeDir + "/.onejob-baseline")
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	_, _ = file.ReadAt(startedAt[:], offset) // a short file has no span
	return startedAt != [8]byte{}
}

// publishAgent makes the service offer the stand-in, and gives the settings that download it.
func (b *testContainer) publishAgent() []string {
	published, err := harness.BuildPackage(b.Service.Platform())
	fixture.Must(b.T, err)
	b.Service.PublishPackage(published)
	return []string{"ONEJOB_AGENT_VERSION=" + published.Version, "ONEJOB_AGENT_MIRROR=" + b.Service.MirrorURL()}
}

// assertEntries checks all that a directory holds, but for onejob's own files.
func (b *testContainer) assertEntries(dir, want string) {
	b.T.Helper()
	if got := strings.Join(strings.Fields(b.runOnHost(dir, `find . -mindepth 1 ! -name '.onejob-*' -printf '%P\n' | LC_ALL=C sort`)), " "); got != want {
		b.T.Errorf("%s holds %q, want %q", dir, got, want)
	}
}

// waitForClockTick is a line of shell that waits until the clock of the working directory's volume has moved on.
const waitForClockTick = `touch .then; until touch .now; [ -n "$(find .now -newer .then)" ]; do :; done; rm .then .now; `
