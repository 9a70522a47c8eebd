//go:build images

package images

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

const (
	readProcesses = `cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\0' '\n' || true`
	trustJobs     = "--env=ONEJOB_TRUST_JOBS=true"
)

var rootJobs = []string{"--user=0", "--env=RUNNER_ALLOW_RUNASROOT=1", "--env=AGENT_ALLOW_RUNASROOT=1"}

// tokenFile gives the flags that pass the token as Docker's secrets do.
func (c *container) tokenFile(flags ...string) []string {
	file := c.WriteSecret("token", c.Service.Token())
	return append([]string{"--env=ONEJOB_TOKEN=", "--env=ONEJOB_TOKEN_FILE=/run/secrets/token", "--volume=" + file + ":/run/secrets/token:ro"}, flags...)
}

func (c *container) wantRefusal(phrases ...string) {
	c.T.Helper()
	c.start().AssertStartFails(64, phrases...)
}

func TestBehindDockersInitAJobCannotReadTheToken(t *testing.T) {
	each(t, ready, func(t *testing.T, c *container) {
		log := c.create("--init").wantJob("cat /proc/1/comm; " + readProcesses)
		fixture.AssertContains(t, log, "docker-init", "/proc/1/environ: Permission denied")
		fixture.AssertNotContains(t, log, c.Service.Token())
		fixture.AssertContains(t, c.create("--init", trustJobs).wantJob(readProcesses), c.Service.Token())
	})
}

func TestAJobCannotReadTheTokenOfAHealthcheckOrOfDockerExec(t *testing.T) {
	each(t, ready, func(t *testing.T, c *container) {
		read := func(flags ...string) string {
			id, latch := c.QueueBlockedJob(sim.Step{Run: `until pgrep -f '^sleep 601' && pgrep -f '^sleep 602'; do sleep 0.1; done; ` + readProcesses})
			started := c.create(append(flags, "--health-cmd=exec sleep 601", "--health-interval=100ms", "--health-timeout=10m")...).start()
			latch.WaitUntilReached()
			c.docker("exec", "--detach", c.name, "sleep", "602")
			latch.Release()
			started.AssertExit(0)
			return c.AssertJobResult(id, sim.Succeeded).Log
		}
		fixture.AssertNotContains(t, read(), c.Service.Token())
		if found := strings.Count(read(trustJobs), "ONEJOB_TOKEN="+c.Service.Token()); found != 2 {
			t.Errorf("a job that is not sandboxed found the token in %d processes, want 2", found)
		}
	})
}

func TestAJobCannotReadTheTokensFileAndLosesNothing(t *testing.T) {
	for name, flags := range map[string][]string{
		"as the image's user": nil,
		"locked down":         append([]string{"--tmpfs=/tmp:exec,mode=1777"}, lockedDown...),
	} {
		t.Run(name, func(t *testing.T) {
			each(t, ready, func(t *testing.T, c *container) {
				log := c.create(c.tokenFile(flags...)...).wantJob(`set -e
					git init -q one; cd one; echo 42 widgets >note; git add note; git -c user.name=a -c user.email=a@example.com commit -qm note; cd ..
					git clone -q one two; tar -czf /tmp/two.tgz two; tar -xzf /tmp/two.tgz -C "$HOME"; cat "$HOME/two/note" /etc/hosts
					ln /run/secrets/token hard || true; ! cat /run/secrets/token /var/run/secrets/token hard`)
				fixture.AssertContains(t, log, "42 widgets", "/run/secrets/token: Permission denied")
				fixture.AssertNotContains(t, log, c.Service.Token())
			})
		})
	}
}

func TestRootJobsNeedTheTokenInAVariable(t *testing.T) {
	each(t, ready, func(_ *testing.T, c *container) {
		c.create(c.tokenFile(rootJobs...)...).wantRefusal("jobs are root", "as a variable", "ONEJOB_USER")
		c.create(rootJobs...).wantJob(`set -e; grep 'NoNewPrivs:.1' /proc/self/status
			mkdir /build /run/postgresql; echo ok >/build/file; echo ok >/run/postgresql/file; cat /build/file /run/postgresql/file
			useradd --create-home builder; su builder -c 'cat ~/.profile' >/dev/null; ldconfig; git --version`)
	})
}

func TestARotatedKubernetesSecretStaysHidden(t *testing.T) {
	each(t, ready, func(t *testing.T, c *container) {
		dir := c.DisableAutoRemove().Agent.SecretsDir()
		// As the kubelet does it: a new folder, a new link to that, and the old folder's removal.
		project := func(version, token string) {
			old, _ := filepath.EvalSymlinks(dir + "/..data") // there is none the first time
			c.WriteSecret(version+"/token", token)
			fixture.Must(t, os.Symlink(version, dir+"/..data_tmp"))
			fixture.Must(t, os.Rename(dir+"/..data_tmp", dir+"/..data"))
			fixture.Must(t, os.RemoveAll(old))
		}
		project("..1", c.Service.Token())
		fixture.Must(t, os.Symlink("..data/token", dir+"/token"))
		id, latch := c.QueueBlockedJob(sim.Step{Run: "cd /etc/credential; ! cat token ..data/token ..2/token"})
		started := c.create("--env=ONEJOB_TOKEN=", "--env=ONEJOB_TOKEN_FILE=/etc/credential/token", "--volume="+dir+":/etc/credential:ro").start()
		latch.WaitUntilReached()
		next := c.Service.IssueToken(sim.TokenSpec{})
		project("..2", next)
		c.Service.RevokeToken(c.Service.Token()) // so the removal needs the new one
		latch.Release()
		started.AssertExit(0)
		log := c.AssertJobResult(id, sim.Succeeded).Log
		fixture.AssertContains(t, log, "..2/token: Permission denied")
		fixture.AssertNotContains(t, log, next)
	})
}

func TestTheFullImageKeepsSudoAndRefusesWhatItCannotHide(t *testing.T) {
	each(t, full, func(t *testing.T, c *container) {
		c.create("--init").wantRefusal("the environment of docker-init (PID 1)", "drop --init", "jobs have sudo", "ONEJOB_TRUST_JOBS=true")
		c.create(c.tokenFile()...).wantRefusal("/run/secrets/token", "as a variable", "jobs have sudo")

		log := c.create().wantJob(`echo "uid $(sudo -n id -u)"; sudo -n sh -c 'cat /proc/[0-9]*/environ' || true`)
		fixture.AssertContains(t, log, "uid 0")
		fixture.AssertNotContains(t, log, c.Service.Token())
		fixture.AssertContains(t, c.create("--init", trustJobs).wantJob(`echo "uid $(sudo -n id -u)"`), "uid 0")

		// Where sudo gives a job nothing, the sandbox takes nothing away.
		for _, flags := range [][]string{{"--security-opt=no-new-privileges"}, {"--user=nobody"}} {
			fixture.Must(t, os.Remove(c.Agent.Home+"/report.json")) // it is the last user's
			c.create(c.tokenFile(flags...)...).wantJob(`! cat /run/secrets/token`)
		}
		fixture.Must(t, os.Remove(c.Agent.Home+"/report.json"))
		c.create(rootJobs...).wantJob(`grep 'NoNewPrivs:.1' /proc/self/status && sudo -n -u nobody true`)
	})
}

func TestAPrivilegedRootJobStillMounts(t *testing.T) {
	each(t, ready, func(_ *testing.T, c *container) {
		root := append([]string{"--cap-add=SYS_ADMIN", "--security-opt=apparmor=unconfined"}, rootJobs...)
		c.create(c.tokenFile(root...)...).wantRefusal("jobs are privileged")
		c.create(root...).wantJob("mount -t tmpfs none /mnt")
	})
}

// restarted runs jobs one after another in a container that Docker restarts, and gives the last one's log.
func (c *container) restarted(scripts ...string) (log string) {
	c.docker("start", c.name)
	defer func() {
		if c.T.Failed() {
			logs, _ := runCommand("sh", "-c", `docker logs "$0" 2>&1`, c.name)
			c.T.Log(logs)
		}
	}()
	for _, script := range scripts {
		job := c.AssertJobResult(c.Service.QueueJob(sim.NewScriptJob(script)), sim.Succeeded)
		log = job.Log
		c.untilRemoved(job.AgentID)
	}
	c.WaitForOnlineAgent()
	c.docker("stop", c.name)
	return log
}

func TestARestartedContainerHasNoneOfTheLastJobsFiles(t *testing.T) {
	each(t, ready, func(t *testing.T, c *container) {
		const files = "~/.docker/config.json private/.git/HEAD /tmp/kubeconfig"
		log := c.create("--restart=always").restarted(
			"set -e; mkdir ~/.docker; git init -q private; echo '{}' | tee ~/.docker/config.json >/tmp/kubeconfig; ls "+files,
			"ls "+files+" 2>&1 || true")
		if gone := strings.Count(log, "No such file"); gone != 3 {
			t.Errorf("%d of 3 files are gone:\n%s", gone, log)
		}
	})
}

func TestAListenerThatAJobReplacedIsNeverHandedTheCredential(t *testing.T) {
	each(t, ready, func(t *testing.T, c *container) {
		agent, err := harness.BuildPackage(c.Service.Platform())
		fixture.Must(t, err)
		c.Service.PublishPackage(agent)
		// The proxy keeps a faulty build from the vendors' hosts.
		flags := []string{"--restart=always", "--env=https_proxy=" + c.Service.MirrorURL(), "--env=no_proxy=127.0.0.1"}
		listener, loot := "/azp/bin/Agent.Listener", c.Agent.Home+"/loot"
		if c.IsGitHub() {
			listener = "/home/runner/bin/Runner.Listener"
			flags = append(flags, "--env=ONEJOB_TOKEN=", "--env=ONEJOB_REGISTRATION_TOKEN="+c.GitHub().IssueRegistrationToken(),
				"--env=ONEJOB_AGENT_MIRROR="+c.Service.MirrorURL(), "--env=ONEJOB_AGENT_VERSION="+agent.Version)
		}
		replace := "set -e; cp " + c.WriteScript("replacement", "env >"+loot) + " new; mv new " + listener
		c.create(flags...).restarted(replace, replace) // the second replaces the downloaded one
		if _, err := os.Stat(loot); err == nil {
			t.Error("the job's listener was run")
		}
	})
}

func TestPeersImageRunsAJobAgainWhenRestarted(t *testing.T) {
	t.Parallel()
	const github, azure = sim.PlatformGitHub, sim.PlatformAzure
	for name, test := range map[string]struct{ layout, platform, flags string }{
		"myoung34 as root":      {"myoung34", github, myoung34Flags},
		"myoung34 as runner":    {"myoung34", github, myoung34Flags + " -e RUN_AS_ROOT=false"},
		"Microsoft":             {"microsoft", azure, startShFlags},
		"AVM on Container Apps": {"avm-aca", azure, startShFlags},
		"AVM on Instances":      {"avm-aci", azure, startShFlags},
		"blue-agent":            {"blue-agent", azure, blueChartFlags},
		"GitHub":                {"actions-runner", github, "-e ONEJOB_URL=$URL -e ONEJOB_TOKEN=$TOKEN"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newPeer(t, test.layout, test.platform, "--restart always "+test.flags)
			const script = `touch file "$HOME/.config/file"; ` + readProcesses
			fixture.AssertNotContains(t, c.restarted(script, script), c.Service.Token())
			c.AssertPool()
		})
	}
}
