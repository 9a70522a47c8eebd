//go:build images

package images

import (
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
)

const unitPath = repository + "/docs/examples/onejob@.service"

func TestSystemdAcceptsTheUnit(t *testing.T) {
	t.Parallel()
	unitDir := t.TempDir()
	fixture.Must(t, os.WriteFile(unitDir+"/docker.service", []byte("[Service]\nExecStart=true\n"), 0o644))
	fixture.Must(t, os.WriteFile(unitDir+"/onejob@1.service", []byte(fixture.ReadFile(t, unitPath)), 0o644))
	output, err := shell(unitDir, `"$1" verify ./onejob@1.service 2>&1`, findExecutable(t, "systemd-analyze"))
	fixture.Must(t, err)
	fixture.AssertNotContains(t, output, "onejob@")
}

// The test takes systemd's part: it runs ExecStart, runs it again after each exit, and stops it with SIGTERM.
func TestSystemdExampleKeepsCachesAndDiagnosticLogs(t *testing.T) {
	jobs := newExampleJobs(t)
	instance := generateName()
	t.Cleanup(func() {
		_, err := shell("", `docker rm --force "$1" 2>&1; docker volume ls --quiet --filter "name=$1" | xargs docker volume rm`, instance)
		fixture.Must(t, err)
	})
	extraFlags := "--pull never --network host --volume " + strings.Join(jobs.toolchainVolumes, " --volume ") + " " +
		strings.ReplaceAll(readManualExample(t, "_diag"), "onejob-1", instance)
	unit := strings.NewReplacer(
		"\\\n", " ",
		"onejob-%i", instance,
		"/etc/onejob.env", jobs.WriteFile("onejob.env", strings.Join(append(jobs.Service.Env(), jobs.listIsolationVariables()...), "\n")),
		"onejob-github", strings.TrimSpace(extraFlags)+" "+jobs.image,
	).Replace(fixture.ReadFile(t, unitPath))
	command := strings.Fields(regexp.MustCompile(`(?m)^ExecStart=(.*)`).FindStringSubmatch(unit)[1])
	startUnit := func() *fixture.Container {
		return jobs.Run(harness.Spec{Command: command, Env: os.Environ(), NotPID1: true})
	}

	for _, runJob := range []func(string){jobs.runFirstJob, jobs.runNextJob} {
		client := startUnit()
		runJob("")
		client.AssertExit(0)
		fixture.AssertNotContains(t, client.Output(), "level=WARN", "level=ERROR")
	}

	client := startUnit()
	jobs.WaitForOnlineAgent()
	workerLogs := jobs.docker("exec", instance, "sh", "-c", "ls /home/runner/_diag/Worker_*")
	if count := len(strings.Fields(workerLogs)); count != 2 {
		t.Errorf("_diag has %d worker logs after two jobs: %s", count, workerLogs)
	}
	client.Signal(syscall.SIGTERM)
	client.AssertExit(0)
	jobs.AssertPool()
}
