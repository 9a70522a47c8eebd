package harness_test

import (
	"os"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// "onejob check" lists what a start would roll back, and changes nothing.
func TestHostRootIsNeverInRollbackScope(t *testing.T) {
	r := fixture.New(t, sim.PlatformGitHub, sim.Options{})
	for _, isRoot := range []bool{false, true} {
		spec := r.NewSpec("RUNNER_ALLOW_RUNASROOT=1").WithArgs("check")
		spec.AsRoot = isRoot
		c := r.Run(spec)
		c.WaitForExit()
		fixture.AssertContains(t, c.Output(), "a start removes no files")
	}
}

func TestContainerHasItsOwnIPCObjects(t *testing.T) {
	r, spec := newShellSpec(t, `readlink /proc/self/ns/ipc; stat -c %d /dev/shm`)
	hostNamespace, err := os.Readlink("/proc/self/ns/ipc")
	fixture.Must(t, err)
	fixture.AssertNotContains(t, r.RunShell(spec, spec.Command[2]), hostNamespace)
	if mount := r.RunShell(spec, `ls -A /dev/shm; stat -f -c %b /dev/shm`); mount != "16384" {
		t.Errorf("/dev/shm is not a new tmpfs of 64 MiB: %q", mount)
	}
}
