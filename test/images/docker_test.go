//go:build images

package images

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// The inner engine shares the machine's network, where the simulator is, so it must make no bridge and no firewall rule.
const quietEngine = `{"bridge": "none", "iptables": false, "ip6tables": false, "ip-forward": false, "ip-masq": false}`

// buildImage makes the image "built" of the container's own programs, as there is no registry.
const buildImage = `mkdir context && cd context
	cp --parents -L /bin/sh /bin/sleep $(ldd /bin/sh /bin/sleep | grep -o '/lib[^ ]*' | sort -u) .
	printf 'FROM scratch\nCOPY . /\nRUN echo "made by a build" >/proof\n' >Dockerfile
	DOCKER_BUILDKIT=0 docker build --quiet --network none --tag built .
`

// alone gives a container of one platform's image, and checks that the test leaves the pool empty.
func alone(t *testing.T, kind, platform string) *container {
	t.Parallel()
	r := fixture.New(t, platform, sim.Options{})
	r.WaitTimeout = 2 * time.Minute
	r.Service.SetSwitches(func(s *sim.Switches) { s.BusyTimeout = time.Second })
	c := &container{Fixture: r, image: image(t, kind, platform).name}
	t.Cleanup(func() { r.AssertPool() })
	return c
}

func (c *container) createWithEngine(flags ...string) *container {
	engine := []string{"--privileged", "--volume", "/var/lib/docker", "--volume", c.WriteFile("daemon.json", quietEngine) + ":/etc/docker/daemon.json:ro"}
	return c.create(slices.Concat(engine, flags)...)
}

func (c *container) logs() string {
	logs, _ := runCommand("sh", "-c", `docker logs "$0" 2>&1`, c.name)
	return logs
}

func TestTenJobsInARowEachBuildAndRunAContainer(t *testing.T) {
	c := alone(t, full, sim.PlatformGitHub)
	c.createWithEngine("--restart", "always", "--env", "ONEJOB_DOCKER=start", "--env", "ONEJOB_CLEAN=true")
	defer func() {
		if t.Failed() {
			t.Log(c.logs())
		}
	}()
	var sizes []int
	// Each start by hand also resets Docker's back-off, which doubles with every short job.
	for round, jobs := range []int{4, 3, 3} {
		c.docker("start", c.name)
		for range jobs {
			id := c.Service.QueueJob(sim.NewScriptJob(`[ -z "$(docker ps --all --quiet; docker images --quiet; docker volume ls --quiet)" ]
				echo "size $(sudo du -sxk /var/lib/docker /run /tmp "$HOME" | awk '{ sum += $1 } END { print sum }') KiB"
				` + buildImage + `docker run --network none --volume /data built /bin/sh -c 'read -r line </proof; echo "$line"'`))
			job := c.AssertJobResult(id, sim.Succeeded)
			fixture.AssertContains(t, job.Log, "made by a build")
			var size int
			_, err := fmt.Sscanf(job.Log[max(strings.Index(job.Log, "size "), 0):], "size %d KiB", &size)
			fixture.Must(t, err)
			sizes = append(sizes, size)
			c.untilRemoved(job.AgentID)
		}
		if round == 2 {
			break
		}
		latch := c.NewJobBarrier()
		id := c.Service.QueueJob(sim.NewScriptJob(buildImage + "docker run --detach --restart always --network none built /bin/sleep 600\n" + latch.Script()))
		latch.WaitUntilReached()
		ending, want := "kill", "137"
		if round == 1 {
			ending, want = "stop", "143"
		}
		c.docker(ending, c.name)
		if code := c.docker("wait", c.name); code != want {
			t.Errorf("after docker %s the exit code is %s, want %s", ending, code, want)
		}
		if job := c.Service.Job(id); round == 1 && (!job.Finished || job.Lost) {
			t.Errorf("the stopped job was not reported: %+v", job)
		}
	}
	c.WaitForOnlineAgent()
	c.docker("stop", c.name)

	const slack = 512 // less than one job's image
	t.Logf("KiB in use as each job began: %v", sizes)
	if slices.Max(sizes) > sizes[0]+slack {
		t.Error("the disk's use grows")
	}
	// All starts but the one that was killed.
	if stops := strings.Count(c.logs(), `"the Docker daemon has stopped","status":"exit code 0"`); stops != 12 {
		t.Errorf("the engine stopped in good order %d times, want 12", stops)
	}
}

// This one has no ONEJOB_CLEAN, so the engine keeps its data.
func TestTheEngineSurvivesAKillOutlivesACancelledJobAndIsMissedWhenItDies(t *testing.T) {
	c := alone(t, full, sim.PlatformGitHub)
	hook := c.WriteFile("hook", "#!/bin/sh\ndocker exec service /bin/sh -c 'echo the service has outlived the worker'\n")
	fixture.Must(t, os.Chmod(hook, 0o755))
	// At the real worker's pace, it is onejob that ends the step.
	c.createWithEngine("--env", "START_DOCKER_SERVICE=true", "--env", "ONEJOB_STOP_TIMEOUT=45",
		"--env", "ONEJOB_AFTER_HOOK="+hook, "--env", behavior.ScaleVariable+"=1")
	latch := c.NewJobBarrier()
	c.Service.QueueJob(sim.NewScriptJob(buildImage + latch.Script()))
	started := c.start()
	latch.WaitUntilReached()
	c.docker("kill", c.name)
	started.AssertExit(137)

	latch = c.NewJobBarrier()
	c.Service.QueueJob(sim.NewScriptJob(`docker run --detach --name service --network none built /bin/sh -c '/bin/sleep 600; :'
		trap '' INT
		` + latch.Script()))
	started = c.start()
	latch.WaitUntilReached()
	c.docker("kill", "--signal", "INT", c.name)
	started.AssertExit(130)
	fixture.AssertContains(t, started.Output(), "the service has outlived the worker", `"the Docker daemon has stopped","status":"exit code 0"`)

	started = c.start()
	started.WaitForPhase("idle")
	fixture.AssertNotContains(t, c.docker("exec", c.name, "ps", "-eo", "args"), "docker events") // the real engine accepts our own request
	c.docker("exec", "--user", "0", c.name, "sh", "-c", `kill -KILL "$(cat /var/run/docker.pid)"`)
	started.AssertExit(70)
	fixture.AssertContains(t, started.WaitForReport().Reason, "Docker daemon no longer responds")
}

// Root is reached through sudo, as the engine cannot start a privileged root on a machine that lacks any capability.
func TestRootGivesTheEngineToTheAgentsUser(t *testing.T) {
	c := alone(t, full, sim.PlatformGitHub)
	c.createWithEngine("--env", "ONEJOB_DOCKER=start", "--env", "ONEJOB_USER=12345", "--entrypoint", "sudo", "--", "-E", "onejob")
	fixture.AssertContains(t, c.wantJob(`docker ps && stat -c "uid $(id -u) may use a socket of %u:%g, mode %a" /var/run/docker.sock`),
		"uid 12345 may use a socket of 0:12345, mode 660")
}

func TestCheckStartsAnEngineOrSaysWhyItCannot(t *testing.T) {
	c := alone(t, full, sim.PlatformGitHub)
	check := []string{"--env", "ONEJOB_DOCKER=start", "--", "check"}
	for _, test := range []struct {
		create func(...string) *container
		flags  []string
		code   int
		want   string
	}{
		{c.createWithEngine, nil, 0, "the Docker daemon starts"},
		{c.create, nil, 64, "--privileged"},
		{c.createWithEngine, []string{"--user", "12345"}, 64, "only root can start a Docker daemon"},
		{c.create, []string{"--privileged", "--volume", c.WriteFile("typo.json", `{"mut": 1400, `+quietEngine[1:]) + ":/etc/docker/daemon.json:ro"}, 64, "configuration option: mut"},
	} {
		checked := test.create(slices.Concat(test.flags, check)...).start()
		checked.AssertExit(test.code)
		fixture.AssertContains(t, checked.Output(), test.want)
	}
}

func TestAnEngineStartsOnAHostWithOnlyLegacyIptables(t *testing.T) {
	c := alone(t, full, sim.PlatformGitHub)
	broken := c.WriteScript("nft", "echo 'iptables: Failed to initialize nft: Protocol not supported' >&2; exit 1")
	// With no network but its own, the engine can set up its bridge and rules. The check of the credential fails.
	checked := c.docker("run", "--rm", "--pull", "never", "--network", "none", "--privileged", "--volume", "/var/lib/docker",
		"--volume", broken+":/usr/sbin/xtables-nft-multi:ro", "--env", "ONEJOB_DOCKER=start", "--env", "ONEJOB_URL=https://127.0.0.1/acme",
		"--env", "ONEJOB_TOKEN=unused", "--entrypoint", "sh", c.image, "-c", "onejob check 2>&1; sudo iptables-legacy -t nat -S")
	fixture.AssertContains(t, checked, "the Docker daemon starts", "-N DOCKER")
}

// litter writes to every directory that it can, and spoils the agent in each way that would harm the next job.
const litter = `agent=$(dirname "$(dirname "$(readlink "/proc/$PPID/exe")")")
	echo cached >/opt/hostedtoolcache/mounted/tool; mkdir -p "$HOME/.cache/named"; echo cached >"$HOME/.cache/named/tool"
	find / \( -path /proc -o -path /sys -o -path /dev -o -name mounted -o -name named -o -path "$SHARED" \) -prune -o -type d -writable -print 2>/dev/null |
		while read -r dir; do mkdir -p "$dir/litter/locked"; ln -s /opt/hostedtoolcache/mounted "$dir/litter/link"; chmod 0 "$dir/litter/locked"; done
	echo 'SPOILED=yes' >>"$agent/.env"; echo 'exit 1' >>"$HOME/.bashrc"
	ln -sf /bin/false "$agent"/bin/*.Listener; rm "$agent"/bin/*.Worker
`

func TestACleanSlateAfterAJobThatLittersAndIsKilled(t *testing.T) {
	for name, test := range map[string]struct {
		kind, platform string
		flags          []string
		more           string
	}{
		"as the image's user": {ready, sim.PlatformGitHub, nil, ""},
		"as root, with a user": {ready, sim.PlatformAzure, []string{"--user", "0", "--env", "ONEJOB_USER=1001"},
			`rm -f "$agent"/.onejob-clean*; tar -C "$agent" -cf "$agent/.onejob-clean" .env; [ ! -r /var/lib/onejob/clean ]`},
		"with a read-only root": {ready, sim.PlatformGitHub, []string{"--read-only", "--cap-drop", "ALL", "--volume", "/tmp"},
			`tar -C /tmp -cf /tmp/forged "${agent#/tmp/}/.env"; mv /tmp/forged /tmp/.onejob-clean; cp /tmp/.onejob-clean "$agent"`},
		"with sudo": {full, sim.PlatformGitHub, nil, `sudo mkdir -p roots/litter; sudo chown root "$agent/bin"`},
	} {
		t.Run(name, func(t *testing.T) {
			c := alone(t, test.kind, test.platform)
			// An agent that gets the credential is downloaded again, even if it could be put back.
			if !c.IsGitHub() {
				published, err := harness.BuildPackage(test.platform)
				fixture.Must(t, err)
				c.Service.PublishPackage(published)
			}
			cache := c.NewSibling().Agent.Home
			home := c.docker("run", "--rm", "--network", "none", "--entrypoint", "sh", c.image, "-c", `echo "$HOME"`)
			named := home + "/.cache/named"
			if slices.Contains(test.flags, "--read-only") {
				named = "/tmp/onejob-github/_home/.cache/named"
			}
			c.create(append(test.flags, "--env", "ONEJOB_CLEAN=true", "--env", "ONEJOB_CLEAN_KEEP="+named,
				"--env", "SHARED="+c.Agent.Home, "--volume", cache+":/opt/hostedtoolcache/mounted")...)
			latch := c.NewJobBarrier()
			c.Service.QueueJob(sim.NewScriptJob(litter + test.more + "\n" + countLitter + "\n[ $count -gt 5 ]\n" + latch.Script()))
			started := c.start()
			latch.WaitUntilReached()
			c.docker("kill", c.name)
			started.AssertExit(137)
			c.AbandonJobs()

			log := c.wantJob(countLitter + `
				echo "found $count litter, spoiled=${SPOILED-no}," $(cat /opt/hostedtoolcache/mounted/tool "$HOME/.cache/named/tool")
				! grep 'exit 1' "$HOME/.bashrc"`)
			fixture.AssertContains(t, log, "found 0 litter, spoiled=no, cached cached")
		})
	}
}

const countLitter = `find / \( -path /proc -o -path /sys \) -prune -o -name litter -print 2>/dev/null >found || true
	cat found; count=$(wc -l <found)`
