//go:build images

package images

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// recipe is the manual's command for the host's engine.
func recipe(t *testing.T) string {
	page, err := os.ReadFile(repository + "/docs/docker.md")
	fixture.Must(t, err)
	found := regexp.MustCompile("(?s)```sh\n(dir=/srv/.*?)```").FindSubmatch(page)
	if found == nil {
		t.Fatal("docs/docker.md has no recipe for the host's engine")
	}
	return string(found[1])
}

// One test, as it takes long to give a new engine the image.
func TestRealRunnerRunsContainerJobsByTheManualsRecipe(t *testing.T) {
	t.Parallel()
	built := image(t, full, sim.PlatformGitHub).name
	runner, err := realRunner()
	mustHave(t, err)
	leaveNetwork(t)
	r := fixture.New(t, sim.PlatformGitHub, sim.Options{})
	r.WaitTimeout = 5 * time.Minute
	r.Service.PublishPackage(runner)
	h := startHost(t)
	h.sh(`docker --host "$BUILDER" save ` + built + ` | docker load; docker tag ` + built + ` onejob-github:full`)
	jobImage := h.serveImage()
	fixture.Must(t, os.WriteFile(h.dir+"/agent.env", []byte(strings.Join(r.Service.Env(), "\n")), 0o600))
	queue := func(script string) sim.JobID {
		job := sim.NewScriptJob(script)
		job.Container, job.Service = jobImage, jobImage
		return r.Service.QueueJob(job)
	}
	const listAll = `docker ps --all --format '{{.Names}}' | sort; docker network ls --filter type=custom --format '{{.Name}}' | sort`
	wantOnly := func(names ...string) {
		t.Helper()
		if got, want := h.sh(listAll), strings.Join(names, "\n"); got != want {
			t.Errorf("the engine has\n%s\nwant\n%s", got, want)
		}
	}
	const workspace = "/onejob/agent-1/_work/widgets/widgets/"
	startEndlessJob := func(name string) {
		queue(`while :; do echo >` + name + `; sleep 0.1; done`)
		r.PollUntil("the job to write", func() bool { _, err := os.Stat(h.srv + workspace + name); return err == nil })
	}

	h.sh(recipe(t))
	defer func() {
		if t.Failed() {
			t.Log(h.sh("docker logs agent-1"))
		}
	}()
	job := r.AssertJobResult(queue(`cat /origin; getent hosts db; echo >roots; [ -d /__e ]`), sim.Succeeded)
	fixture.AssertContains(t, job.Log, "the image of the job", " db\n")
	fixture.AssertNotContains(t, h.sh("docker logs agent-1"), "container jobs")

	startEndlessJob("stopped")
	// A neighbour with the job's label, as another Azure agent at the same path has.
	h.sh(`label=$(docker network ls --filter name=github_network_ --format '{{.Labels}}')
		docker network create --label "$label" neighbours
		docker run --detach --label "$label" --name neighbour --network neighbours ` + jobImage + `
		docker stop agent-1`)
	wantOnly("agent-1", "neighbour", "neighbours")
	r.AssertPool()

	h.sh("docker start agent-1")
	startEndlessJob("killed")
	h.sh("docker kill agent-1")
	fixture.AssertContains(t, h.sh(listAll), "github_network_")
	h.sh("docker start agent-1")
	job = r.AssertJobResult(r.Service.QueueJob(sim.NewScriptJob(`echo "the workspace holds [$(ls)]"`)), sim.Succeeded)
	fixture.AssertContains(t, job.Log, "the workspace holds []")
	wantOnly("agent-1", "neighbour", "neighbours")
	if downloads := strings.Count(h.sh("docker logs agent-1"), "downloading the agent"); downloads > 0 {
		t.Errorf("%d starts downloaded the agent again", downloads)
	}
	h.sh("docker stop --time 0 agent-1")

	// Here the image's own agent runs.
	const socketOnly = `docker run --rm --network host --env-file agent.env --user 0 -e ONEJOB_USER=1001 \
		-v /var/run/docker.sock:/var/run/docker.sock `
	for flags, unseen := range map[string]string{
		"": "/home/runner/_work, /opt/hostedtoolcache, /home/runner/externals;",
		"--read-only --tmpfs /tmp:exec -v /srv/w:/srv/w -e ONEJOB_WORK_DIR=/srv/w -e RUNNER_TOOL_CACHE=/srv/w/_tool -e ONEJOB_RUN_DIR=/srv/w/run": "there: /home/runner/externals;",
	} {
		fixture.AssertContains(t, h.sh(socketOnly+flags+" onejob-github:full check"), "container jobs will fail", unseen)
		job := sim.NewScriptJob("true")
		job.Agent = "plain" // and not the one that was just killed
		r.Service.QueueJob(job)
		fixture.AssertContains(t, h.sh(socketOnly+flags+" -e ONEJOB_NAME=plain onejob-github:full"), "container jobs will fail", unseen)
	}
}
