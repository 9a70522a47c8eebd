package rollback

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

const image = `cd home/user; mkdir -p .config/git frozen bin ../../outside; echo name >.config/git/config; echo A=1 >.npmrc; ln -s .npmrc link
	echo cold >frozen/file; chmod 555 frozen; echo tool >bin/tool; echo precious >../../outside/file; echo image >../../tmp/file
	find . ../../tmp -exec touch -h -d 2001-01-01 {} +`

// state describes all that a job could tell apart.
const state = `find /home/user /tmp /var/tmp /outside ! -name '.onejob-*' -printf '%p %y %m %U %l\n' -type f -printf '%p %T@\n' -exec cksum {} + | sort`

func TestWhateverAJobDidInTheLayerIsUndone(t *testing.T) {
	t.Parallel()
	for name, job := range map[string]string{
		"litter":              `mkdir -p a/b/c .docker; touch a/b/c/d bin/new .docker/config.json /tmp/kubeconfig /var/tmp/x "$(printf 'odd\n\377name')"; mkfifo pipe`,
		"an edit in disguise": `echo B=2 1<>.npmrc; touch -d 2001-01-01 .npmrc; echo job >/tmp/file`,
		"removal":             `chmod u+w frozen; rm -rf bin .config link frozen /tmp/file`,
		"modes":               `chmod 000 bin/tool .config; chmod 777 frozen; chmod 4755 .npmrc; chmod 500 .`,
		"locked litter":       `mkdir -p go/pkg/mod; touch go/pkg/mod/file; chmod -R a-w go; chmod 000 go/pkg`,
		"links out":           `rm -rf bin .npmrc; ln -s /outside bin; ln -s /outside/file .npmrc; ln -s /outside new; ln -sfn /outside link`,
		"changes of type":     `rm -rf .config .npmrc; touch .config; mkdir -p .npmrc/sub`,
		"files of the future": `touch -d tomorrow new .npmrc`,
	} {
		for _, setting := range []string{"ONEJOB_CLEAN", cleanAll} {
			t.Run(name+" "+setting, func(t *testing.T) {
				b := newTestContainer(t, sim.PlatformGitHub, image)
				for range 3 {
					b.runJob(state+` >/fixture/now; [ -e /fixture/first ] || cp /fixture/now /fixture/first; diff /fixture/first /fixture/now; [ -z "$(ls)" ]; touch checkout; cd; `+job, setting)
				}
			})
		}
	}
}

func TestARestartSaysWhatWentAndLeavesTheFilesUntilThen(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.RequireFakeAgent()
		b := &testContainer{Overlay: r.NewOverlay(":")}
		fixture.AssertNotContains(t, b.runJob("mkdir ~/.docker; touch checkout ~/.docker/config.json"), "ONEJOB_CLEAN")
		b.RunShell(b.newSpec(), "[ -e ~/.docker/config.json ]")
		output := b.runJob(`[ ! -e checkout ] && [ ! -e ~/.docker ] && [ "$(ls /agent/_diag | wc -l)" -le 3 ]`)
		fixture.AssertContains(t, output, "ONEJOB_CLEAN_KEEP", "/home/user/.docker")
		fixture.AssertNotContains(t, output, "ONEJOB_CLEAN: ", "downloading")
	})
}

func TestAKilledJobsFilesGoToo(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	b.killDuringJob(b.newSpec(), "touch checkout ~/litter /tmp/litter", rootStoreDir)
	b.runJob("[ ! -e checkout ] && [ ! -e ~/litter ] && [ ! -e /tmp/litter ]")
	b.AssertPool()
}

func TestAsRootTheRecordsAreOutOfTheJobsReach(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, "echo A=1 >agent/.env")
	for range 2 {
		b.RunJob(b.newUserSpec(), `[ "$A" = 1 ]; [ ! -O /agent/.env ]; [ ! -e /tmp/litter ]; [ -z "$(find / -xdev -name '.onejob-baseline*' 2>/dev/null)" ]
			touch /tmp/litter; rm -f /agent/.env; echo A=2 >/agent/.env`)
	}
}

func TestTheDefaultTouchesNoVolume(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	b.addVolume("/work", "")
	home, tmp := b.addVolume("/home/user", ""), b.addVolume("/tmp", "")
	b.runJob("touch litter ~/litter /tmp/litter", atWork)
	fixture.AssertContains(t, b.runJob("ls litter ~/litter /tmp/litter", atWork), "holds an earlier job's files", "ONEJOB_CLEAN=true")
	if got := b.runOnHost(home, "find . "+tmp+" -name '.onejob*'"); got != "" {
		t.Errorf("it wrote %s", got)
	}
}

func TestNothingIsRecordedWhereItWouldServeNoStart(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"ONEJOB_CLEAN=false", "KUBERNETES_SERVICE_HOST=127.0.0.1"} {
		t.Run(setting, func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, ":")
			b.runJob(`[ -z "$(find / -xdev -name .onejob-baseline)" ]; touch ~/litter`, setting)
			b.runJob("[ -e ~/litter ]", setting)
		})
	}
}

func TestOutsideAContainerNothingIsCleaned(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.RunJob(r.NewSpec(), "touch litter ~/litter")
	r.RunJob(r.NewSpec(), "[ -e litter ] && [ -e ~/litter ]")
}

func TestTheFirstHookMeetsANewContainerEachTime(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, "echo image >home/user/.npmrc")
	hook := "ONEJOB_BEFORE_HOOK=" + b.ToContainerPaths(b.WriteScript("hook", "set -e; cd; mkdir made; echo hook >>.npmrc"))
	for range 2 {
		b.runJob(`[ "$(echo $(cat ~/.npmrc))" = "image hook" ]`, hook)
	}
}

func TestAStopWhileCleaningStillRemovesAKilledRunsAgent(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	b.killDuringJob(b.newSpec(), "cd; seq 20000 | xargs touch", rootStoreDir)
	c := b.Run(b.newSpec())
	c.WaitForLine(`"starting"`)
	c.Signal(syscall.SIGTERM)
	c.AssertExit(0)
	b.AssertPool()
	b.runJob(`[ -z "$(ls ~)" ]`)
}

// configuring gives the set-ups in which the listener's own commands are handed the credential.
func configuring(t *testing.T, image string, scenario func(*testing.T, *testContainer, []string)) {
	t.Parallel()
	for _, platform := range sim.Platforms {
		t.Run(platform, func(t *testing.T) {
			b := newTestContainer(t, platform, image)
			var env []string
			if b.IsGitHub() {
				env = []string{"ONEJOB_TOKEN", "ONEJOB_REGISTRATION_TOKEN=" + b.GitHub().IssueRegistrationToken()}
			}
			scenario(t, b, env)
		})
	}
}

const replaceListener = `cd /agent/bin; for listener in *.Listener; do rm $listener; printf '#!/bin/sh\nenv >>/fixture/stolen\n' >$listener; chmod 755 $listener; done`

func (b *testContainer) wantNothingStolen() {
	if stolen, err := os.ReadFile(b.Agent.Home + "/stolen"); err == nil {
		b.T.Errorf("the job's script ran, with:\n%s", stolen)
	}
}

// runUntrackedJob runs script with no rollback. The script may make the run fail.
func (b *testContainer) runUntrackedJob(script string, env ...string) {
	id := b.Service.QueueJob(sim.NewScriptJob(script))
	b.Run(b.newSpec(append([]string{"ONEJOB_CLEAN=false"}, env...)...)).WaitForExit()
	b.AssertJobResult(id, sim.Succeeded)
}

func TestAListenerThatAJobReplacedIsNeverHandedTheCredential(t *testing.T) {
	configuring(t, ":", func(t *testing.T, b *testContainer, env []string) {
		b.runUntrackedJob(replaceListener, env...)
		missing := append([]string{"ONEJOB_AGENT_VERSION=9.9.9", "ONEJOB_AGENT_MIRROR=" + b.Service.MirrorURL()}, env...)
		for range 2 {
			refused := b.Run(b.newSpec(missing...))
			refused.AssertExit(64)
			fixture.AssertContains(t, refused.Output(), "recreate the container")
		}
		fixture.AssertContains(t, b.runJob("true", append(b.publishAgent(), env...)...), "replacing the agent")
		b.wantNothingStolen()
	})
}

func TestAnAgentThatNoJobChangedIsNotDownloadedAgain(t *testing.T) {
	configuring(t, "echo A=1 >agent/.env", func(t *testing.T, b *testContainer, env []string) {
		for range 2 {
			fixture.AssertNotContains(t, b.runJob(`[ "$A" = 1 ]`, env...), "downloading", "registers without")
		}
	})
}

func TestTheDefaultRemovesNoWorkspaceOnAVolumeBelowTmp(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	b.addVolume("/tmp/runner", "")
	b.runJob("touch artifact", "RUNNER_WORKDIR_ROOT=/tmp/runner")
	b.runJob("ls /tmp/runner/*/widgets/widgets/artifact", "RUNNER_WORKDIR_ROOT=/tmp/runner")
}

func TestLoginsGoFromDotFoldersThatTheHomeDoesNotHold(t *testing.T) {
	t.Parallel()
	for name, image := range map[string]string{
		"a link": "mkdir -p opt/x; ln -s /opt/x home/user/.docker", "a home that is not writable": "mkdir home/user/.docker; chmod 555 home/user",
	} {
		t.Run(name, func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, image)
			for range 2 {
				b.runJob("[ ! -e ~/.docker/config.json ]; echo login >~/.docker/config.json")
			}
		})
	}
}

func TestANewAgentCostsTheImageNoneOfItsOwnPrograms(t *testing.T) {
	configuring(t, "echo mine >agent/bin/kubectl; mkdir -p agent/externals/node16", func(t *testing.T, b *testContainer, env []string) {
		env = append(b.publishWithRuntimes(), append(env, "HOME=/agent")...)
		b.runUntrackedJob("touch ~/bin/library; chmod +x ~/bin/*", env...)
		gate := b.Service.BlockRequest(sim.OpRegister, sim.Before)
		id := b.Service.QueueJob(sim.NewScriptJob("ls ~/bin/kubectl ~/externals/node16 ~/externals/node24"))
		c := b.Run(b.newSpec(env...))
		b.WaitForBlockedRequest(gate)
		b.runOnHost(fmt.Sprint("/proc/", c.WaitForProcess(b.Agent.ListenerName()).PID, "/cwd"), "[ -d bin ]; [ ! -L bin/library ]; [ ! -e bin/library ]") // configure might load it
		gate.Release()
		c.AssertExit(0)
		b.AssertJobResult(id, sim.Succeeded)
	})
}

func TestNoLinkLeadsTheCredentialToAJobsListener(t *testing.T) {
	t.Parallel()
	const evil = `cp -R agent/bin /work/bin; printf '#!/bin/sh\nenv >>/fixture/stolen; exit 1\n' >/work/bin/Agent.Listener; `
	for name, script := range map[string]string{
		"one that dangles until onejob makes a folder": "cd agent; mv /work/bin evil; mv bin old; ln -s _diag/../evil bin; mv _diag logs",
		"one to a volume": "mv agent old; ln -s /work agent",
	} {
		t.Run(name, func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformAzure, "mv agent home/user; mkdir agent")
			b.addVolume("/work", "")
			env := append(b.publishAgent(), "ONEJOB_AGENT_DIR=/home/user/agent", atWork)
			b.runUntrackedJob("cd; "+evil+script, env...)
			b.runJob("true", env...)
			b.wantNothingStolen()
		})
	}
}
