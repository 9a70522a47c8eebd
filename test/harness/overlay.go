package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"onejob/test/fakeagent/behavior"
	"onejob/test/fakeagent/journal"
)

// RealisticWorkerStartup gives onejob time to suspend the fake worker before its first step, for tests that involve rollback.
const RealisticWorkerStartup = behavior.WorkerStartupVariable + "=200ms"

// Overlay is a container's root file system, whose writable layer persists across restarts. The agent is in /agent and HOME is
// /home/user. The host's executables are mounted read-only, and [Agent.Home] is mounted at /fixture.
type Overlay struct{ dir, home string }

// NewOverlay builds an image that contains this agent, runs script in the image's root directory, and adds an empty writable
// layer.
func (a *Agent) NewOverlay(script string) (Overlay, error) {
	l := Overlay{filepath.Join(filepath.Dir(a.Dir), "layer"), a.Home}
	// The fake agent can write its journal in the clock tick in which its worker starts, so the image has a copy for rollback to restore.
	build := exec.Command("sh", "-ec", `mkdir -p "$0/image" "$0/root"; cd "$0/image"
		mkdir -p proc home/user var/tmp var/lib tmp; chmod 1777 tmp var/tmp; touch onejob
		for name in bin sbin lib lib64; do [ ! -L /$name ] || cp -P /$name .; done
		cp -R "$1" agent; touch "agent/$2"; `+script+`
		mkdir "$0/work" "$0/upper"`, l.dir, a.Dir, journal.FileName)
	if output, err := build.CombinedOutput(); err != nil {
		return l, fmt.Errorf("building the image: %w\n%s", err, output)
	}
	return l, nil
}

// ApplyTo returns spec, a result of [NewOnejobSpec], changed to run on the overlay.
func (l Overlay) ApplyTo(spec Spec) Spec {
	spec.Env = slices.Concat(spec.Env, []string{"ONEJOB_AGENT_DIR=/agent", "HOME=/home/user", "TMPDIR", reportVariable, "DOCKER_HOST=unix:///fixture/docker.sock"})
	spec.OverlayDir, spec.Dir, spec.Mounts = l.dir, "/agent", []Mount{Bind(spec.Command[0], "/onejob"), Bind(l.home, "/fixture"), Bind("/dev", "/dev")}
	spec.Env = append(spec.Env, RealisticWorkerStartup)
	spec.Command = []string{"/onejob"}
	for _, dir := range []string{"/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64", os.Getenv("DOTNET_ROOT")} {
		if info, err := os.Lstat(dir); err == nil && info.IsDir() {
			spec.Mounts = append(spec.Mounts, Bind(dir, dir), ReadOnly(dir))
		}
	}
	return spec
}
