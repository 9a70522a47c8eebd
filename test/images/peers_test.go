//go:build images

package images

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// peersContext holds the agents, and an old script that fails if it is run.
var peersContext = sync.OnceValues(func() (string, error) {
	dir := filepath.Join(tempDir, "peers")
	err := errors.Join(os.Mkdir(dir, 0o755), os.WriteFile(dir+"/old-script", []byte("#!/bin/sh\nexit 99\n"), 0o755))
	for _, platform := range sim.Platforms {
		agent, packErr := harness.BuildPackage(platform)
		err = errors.Join(err, packErr, os.WriteFile(filepath.Join(dir, platform+".tar.gz"), agent.Archive, 0o644))
	}
	return dir, err
})

var migratedImages sync.Map

// migrated is a peer's image with the README's lines on top.
func migrated(t *testing.T, layout string) string {
	binary := image(t, binaryOnly, "").name
	once, _ := migratedImages.LoadOrStore(layout, sync.OnceValues(func() (string, error) {
		system, _ := systemBase() // the binary's image was built with it
		context, contextErr := peersContext()
		readme, readErr := os.ReadFile(filepath.Join(repository, "README.md"))
		if err := errors.Join(contextErr, readErr); err != nil {
			return "", err
		}
		lines := regexp.MustCompile("(?s)COPY --from=onejob .*?\n```").Find(readme)
		if lines == nil {
			return "", errors.New("the README has no lines that copy onejob into an image")
		}
		theirs, ours := imageName("peer-"+layout), imageName("migrated-"+layout)
		if _, err := build(theirs, "testdata/peers/"+layout+".Dockerfile", context, "--build-arg", "BASE_IMAGE="+system); err != nil {
			return "", err
		}
		dir := filepath.Join(tempDir, "migrated-"+layout)
		dockerfile := fmt.Appendf(nil, "FROM %s AS onejob\nFROM %s\n%s", binary, theirs, strings.TrimRight(string(lines), "`"))
		if err := errors.Join(os.Mkdir(dir, 0o755), os.WriteFile(dir+"/Dockerfile", dockerfile, 0o644)); err != nil {
			return "", err
		}
		_, err := build(ours, dir+"/Dockerfile", dir)
		return ours, err
	}))
	name, err := once.(func() (string, error))()
	fixture.Must(t, err)
	return name
}

// newPeer creates a container from the flags of docker run, with their $NAMES filled in. A command follows "--".
// Its only ONEJOB_ variables are those by which the test watches.
func newPeer(t *testing.T, layout, platform, flags string) *container {
	t.Parallel()
	r := fixture.New(t, platform, sim.Options{})
	r.WaitTimeout = 2 * time.Minute // builds go on beside it
	agent, err := harness.BuildPackage(platform)
	fixture.Must(t, err)
	r.Service.PublishPackage(agent)
	c := &container{Fixture: r, image: migrated(t, layout), name: "onejob-test-" + strings.ToLower(rand.Text())}

	options, command, _ := strings.Cut(os.Expand(flags, func(name string) string {
		if name == "JIT" {
			jit, _ := r.GitHub().GenerateJITConfig("minted")
			return jit
		}
		return map[string]string{"URL": r.Service.URL(), "TOKEN": r.Service.Token(), "HOME": r.Agent.Home}[name]
	}), " -- ")
	c.docker(slices.Concat(
		[]string{"create", "--pull", "never", "--name", c.name, "--network", "host", "--volume", r.Agent.Home + ":" + r.Agent.Home},
		[]string{"--env", "ONEJOB_LOG_FORMAT=json", "--env", c.reportSetting(), "--env", behavior.ScaleVariable + "=0.1", "--env", harness.RealisticWorkerStartup},
		// The proxy keeps a faulty build from the vendors' hosts.
		[]string{"--env", "https_proxy=" + r.Service.MirrorURL(), "--env", "no_proxy=127.0.0.1"},
		strings.Fields(options), []string{c.image}, strings.Fields(command))...)
	t.Cleanup(func() { c.docker("rm", "--force", "--volumes", c.name) })
	return c
}

const (
	myoung34Flags = "-e REPO_URL=$URL -e ACCESS_TOKEN=$TOKEN"
	startShFlags  = "-e AZP_URL=$URL -e AZP_TOKEN=$TOKEN"
	jitFlags      = "-e ACTIONS_RUNNER_INPUT_JITCONFIG=$JIT"
	// blueChartFlags are the variables, volumes and capabilities that its chart gives.
	blueChartFlags = startShFlags + " -e AZP_POOL=Default -e AZP_AGENT_NAME=blue-0 -e AZP_TEMPLATE_JOB=0 -e AGENT_ALLOW_RUNASROOT=1" +
		" -e AGENT_DIAGLOGPATH=/app-root/azp-logs -e VSO_AGENT_IGNORE=AZP_TOKEN -v /app-root/azp-logs -v /app-root/azp-work -v /app-root/.local/tmp" +
		" --cap-drop ALL --cap-add CHOWN --cap-add FOWNER --security-opt no-new-privileges"
)

func TestPeersImageWithTheReadmesLinesRunsAJob(t *testing.T) {
	t.Parallel()
	const github, azure = sim.PlatformGitHub, sim.PlatformAzure
	for name, test := range map[string]struct{ layout, platform, flags, want string }{
		"myoung34 as root":        {"myoung34", github, myoung34Flags, "root in /_work/NAME/"},
		"myoung34 as runner":      {"myoung34", github, myoung34Flags + " -e RUN_AS_ROOT=false -v $HOME/made-by-docker:/_work", "runner in /_work/NAME/"},
		"myoung34 started so":     {"myoung34", github, myoung34Flags + " -e RUN_AS_ROOT=false --user runner", "runner in /_work/NAME/"},
		"myoung34 with no /_work": {"actions-runner", github, myoung34Flags, "runner in /home/runner/_work/"},
		"Microsoft":               {"microsoft", azure, startShFlags + " -- --once", "root in /azp/_work/"},
		"AVM on Container Apps":   {"avm-aca", azure, startShFlags, "agent in /azp/_work/"},
		"AVM on Instances":        {"avm-aci", azure, startShFlags, "root in /azp/_work/"},
		"blue-agent":              {"blue-agent", azure, blueChartFlags, "root in /app-root/azp-work/"},
		"GitHub":                  {"actions-runner", github, jitFlags + " -- /home/runner/run.sh", "runner in /home/runner/_work/"},
		"GitHub with --jitconfig": {"actions-runner", github, " -- bash run.sh --jitconfig $JIT", "runner in /home/runner/_work/"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newPeer(t, test.layout, test.platform, test.flags)
			log := c.wantJob(`touch file "$HOME/.config/file" "${AGENT_TOOLSDIRECTORY:-.}/tool"; echo "$(id -un) in $PWD"; env`)
			fixture.AssertContains(t, log, strings.Replace(test.want, "NAME", c.Service.Jobs()[0].Agent, 1))
			fixture.AssertNotContains(t, log, c.Service.Token())
			c.WaitUntil("an empty pool", func() bool { return c.Service.RecordCount() == 0 }) // GitHub removes a controller's runner
		})
	}
}

func TestPeersImageThatCanRunNoJobRegistersNothing(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ layout, flags, want string }{
		"root's volume at _work": {"actions-runner", "-e ONEJOB_URL=$URL -e ONEJOB_TOKEN=$TOKEN -v $HOME/made-by-docker:/home/runner/_work", "belongs to uid 0 and the agent runs as 1001"},
		"no way to drop root":    {"myoung34", myoung34Flags + " -e RUN_AS_ROOT=false --cap-drop SETUID", "SETUID and SETGID"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newPeer(t, test.layout, sim.PlatformGitHub, test.flags)
			started := c.start()
			started.AssertExit(64)
			fixture.AssertContains(t, wantOutcome(t, started, "misconfigured").Reason, test.want)
			if made := c.Service.Counters().Registrations; made != 0 {
				t.Errorf("%d registrations", made)
			}
		})
	}
}

func TestPeersImageUnderAReadOnlyRootKeepsWhatWasBakedInAndSurvivesACheck(t *testing.T) {
	c := newPeer(t, "actions-runner", sim.PlatformGitHub, "-e ONEJOB_URL=$URL -e ONEJOB_TOKEN=$TOKEN --read-only --tmpfs /tmp:exec,mode=1777")
	id, latch := c.QueueBlockedJob(sim.Step{Run: "echo $(cat ~/.gitconfig ~/.npmrc ../../_tool/node/20.0.0/x64.complete)"})
	started := c.start()
	latch.WaitUntilReached()
	files := func() string {
		return c.docker("exec", c.name, "find", "/tmp/onejob-github/bin", "-printf", "%p %i %C@\n")
	}
	before := files()
	fixture.AssertContains(t, c.docker("exec", c.name, "onejob", "check"), "ok    agent", "ok    jobs")
	if after := files(); after != before {
		t.Errorf("check changed the agent from\n%s\nto\n%s", before, after)
	}
	latch.Release()
	started.AssertExit(0)
	fixture.AssertContains(t, c.AssertJobResult(id, sim.Succeeded).Log, "git npm node")
	c.AssertPool()
}
