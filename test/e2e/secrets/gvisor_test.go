package secrets

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// inGVisor runs onejob to its end as PID 1 of a sandbox, which has no Landlock. It gives the output and the exit code.
func inGVisor(r *fixture.Fixture, env ...string) (string, int) {
	r.RequireFakeAgent()
	runsc, err := exec.LookPath("runsc")
	if err != nil || os.Getuid() != 0 || !harness.IsIsolated() {
		fixture.SkipUnsupported(r.T, "gVisor needs runsc, root and namespaces")
	}
	s := r.NewSpec(append(env, "RUNNER_ALLOW_RUNASROOT=1")...)
	privileges := []string{"CAP_SYS_PTRACE"}
	bundle, err := json.Marshal(map[string]any{
		"ociVersion": "1.0.2", "root": map[string]any{"path": "/"}, "linux": map[string]any{},
		"process": map[string]any{"args": []string{s.Command[0], "--log-level=info"}, "env": s.Env, "cwd": s.Dir,
			"capabilities": map[string]any{"bounding": privileges, "permitted": privileges, "effective": privileges}},
	})
	fixture.Must(r.T, err)
	r.WriteFile("config.json", string(bundle))

	// The "host" is this package's own network. In a PID namespace, nothing of the sandbox outlives the test.
	ctx, cancel := context.WithTimeout(r.T.Context(), r.WaitTimeout)
	defer cancel()
	sandbox := exec.CommandContext(ctx, "unshare", "--pid", "--fork", "--kill-child", "--mount-proc",
		runsc, "--root", filepath.Join(r.Agent.Home, "runsc"), "--network=host", "--ignore-cgroups", "run", "--bundle", r.Agent.Home, filepath.Base(filepath.Dir(r.Agent.Home)))
	output, _ := sandbox.CombinedOutput() // the exit code says all
	return string(output), sandbox.ProcessState.ExitCode()
}

func TestUnderGVisorTheTokenIsWipedAndStatusAnswers(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	// The job can read PID 1's environment, so only the wipe protects it.
	job := r.Service.QueueJob(sim.NewScriptJob(`dmesg; set -o pipefail
echo "PID 1 is $(cat /proc/1/comm), and has $(tr -d '\0' </proc/1/environ | wc -c) bytes of variables"
test "$(wc -c </proc/1/environ)" -gt 100
` + r.NewSpec().Command[0] + " status"))
	output, code := inGVisor(r)
	if code != 0 {
		t.Fatalf("exit code %d:\n%s", code, output)
	}
	fixture.AssertContains(t, r.AssertJobResult(job, sim.Succeeded).Log, "gVisor", "PID 1 is onejob, and has 0 bytes of variables", "platform: github")
	fixture.AssertContains(t, output, "hidden from jobs", "no Landlock")
	fixture.AssertNotContains(t, output, "cannot hide")
	r.AssertPool()
}

func TestUnderGVisorAReadableFileIsRefused(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	output, code := inGVisor(r, "ONEJOB_TOKEN_FILE="+r.WriteSecret("token", r.Service.Token()))
	if made := r.Service.Counters().Registrations; code != 64 || made != 0 {
		t.Errorf("exit code %d, after %d registrations", code, made)
	}
	fixture.AssertContains(t, output, "a job could read it from "+r.SecretsDir(), "no Landlock", "as a variable")
}
