package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestMain(m *testing.M) { os.Exit(fixture.Main(m)) }

// user is at the console.
type user struct {
	t      *testing.T
	keys   io.WriteCloser
	screen *bufio.Scanner
	result chan error
}

func sitDown(t *testing.T, args ...string) *user {
	in, keys := io.Pipe()
	screen, out, err := os.Pipe()
	fixture.Must(t, err)
	u := &user{t, keys, bufio.NewScanner(screen), make(chan error, 1)}
	go func() {
		u.result <- run(t.Context(), append([]string{"-for=2m"}, args...), in, out)
		_ = out.Close()
	}()
	return u
}

func (u *user) enter(command string) { _, _ = fmt.Fprintln(u.keys, command) }

func (u *user) until(text string) string {
	u.t.Helper()
	for u.screen.Scan() {
		if u.t.Log(u.screen.Text()); strings.Contains(u.screen.Text(), text) {
			return u.screen.Text()
		}
	}
	u.t.Fatalf("it stopped before printing %q", text)
	return ""
}

// dockerRun starts onejob with the printed line's variables, and its volume as the agent's directory.
func (u *user) dockerRun(platform string) *fixture.Container {
	line := u.until("docker run --rm --network host")
	fixture.AssertContains(u.t, line, "ONEJOB_URL=http://127.0.0.1:")
	binary, err := harness.BuildOnejob()
	fixture.Must(u.t, err)
	r := fixture.New(u.t, platform, sim.Options{})
	spec := harness.Spec{Command: []string{binary}, Env: append(r.Agent.Env(), behavior.ScaleVariable+"=0.02")}
	for _, setting := range regexp.MustCompile(`-e (\S+)`).FindAllStringSubmatch(line, -1) {
		spec.Env = append(spec.Env, setting[1])
	}
	volume := regexp.MustCompile(`-v (\S+):/fakeagent:ro`).FindStringSubmatch(line)[1]
	spec.Env, spec.Mounts = append(spec.Env, "ONEJOB_AGENT_DIR="+volume), []harness.Mount{harness.ReadOnly(volume)}
	return r.Run(spec)
}

func TestAUserRunsAJobThroughAnOutage(t *testing.T) {
	for _, platform := range sim.Platforms {
		t.Run(platform, func(t *testing.T) {
			t.Parallel()
			u := sitDown(t, "-platform", platform, "-standin")
			c := u.dockerRun(platform)
			c.WaitForLine("Listening for Jobs")
			u.enter("pool")
			u.until("agents: 1, jobs: 0")
			u.enter("break")
			c.WaitForLine("connect error")
			u.enter("mend")
			// If the outage preceded onejob's first probe, the old session survives the restart, and would be assigned the job.
			c.WaitForLine("listening again")

			script := filepath.Join(t.TempDir(), "a script")
			fixture.Must(t, os.WriteFile(script, []byte("\ufefftrue\r\necho $((6*7))\r\n"), 0o644))
			u.enter("file " + script)
			fixture.Must(t, u.keys.Close())
			u.until("job 1: succeeded")
			u.until("| 42")
			u.until("removed by")
			c.AssertExit(0)
			fixture.Must(t, <-u.result)
		})
	}
}

func TestTheLineForNoDockerRunsAJobAndAnImageWithNoAgentGetsOne(t *testing.T) {
	for _, platform := range sim.Platforms {
		for _, agent := range []string{"installed", "downloaded"} {
			t.Run(platform+"/"+agent, func(t *testing.T) {
				t.Parallel()
				binary, err := harness.BuildOnejob()
				fixture.Must(t, err)
				r, u := fixture.New(t, platform, sim.Options{}), sitDown(t, "-platform", platform)
				line := strings.TrimSuffix(u.until(" bin/onejob"), "bin/onejob")
				if agent == "downloaded" {
					empty, err := harness.NewEmptyAgent(platform)
					fixture.Must(t, err)
					line += "ONEJOB_AGENT_DIR=" + empty.Dir + " "
				}
				c := r.Run(harness.Spec{Command: []string{r.WriteScript("terminal", line+binary+"\nexit")}, Env: r.Agent.Env()})
				u.enter("job true")
				u.until("job 1: succeeded")
				c.AssertExit(0)
				u.enter("quit")
				fixture.Must(t, <-u.result)
			})
		}
	}
}

func TestItStopsByItselfAndFailsAJobThatNeverRan(t *testing.T) {
	var screen strings.Builder
	err := run(t.Context(), []string{"-for=1s", "-image", "my image"}, strings.NewReader("jobs\njob true\n"), &screen)
	fixture.AssertContains(t, fmt.Sprint(err), "job 1: queued")
	fixture.AssertContains(t, screen.String(), " 'my image'\n", `"jobs" is not a command`, "stopping")
}

func TestABadFlagIsNamed(t *testing.T) {
	for arg, remedy := range map[string]string{"-platform=gitlab": "github or azure", "-for=0s": "such as 30m", "azure": "not a flag"} {
		fixture.AssertContains(t, fmt.Sprint(run(t.Context(), []string{arg}, strings.NewReader(""), io.Discard)), remedy)
	}
}
