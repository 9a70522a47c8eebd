package rollback

// These tests cover rule 1 of the contract: the next job finds the files of a new container.

import (
	"os"
	"strings"
	"testing"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// toolchainImage has software that is deep, large and read-only, in the home and outside it.
const toolchainImage = `mkdir -p opt/cargo opt/tools/Python/3.14/lib/site-packages/pip; echo 1 >opt/tools/Python/3.14/lib/site-packages/pip/main.py
	cd home/user; npm=.nvm/versions/node/v26/lib/node_modules/npm; mkdir -p $npm/lib .rustup/toolchains/stable go/pkg/mod/text@v1
	echo 1 >$npm/lib/cli.js; echo 1 >$npm/lib/old.js; head -c 3M /dev/urandom >.rustup/toolchains/stable/rustc
	echo 1 >go/pkg/mod/text@v1/go.mod; chmod -R a-w go/pkg/mod/text@v1
	export GIT_CONFIG_GLOBAL=/dev/null; commit() { echo $1 >../../opt/origin/file; git -C ../../opt/origin add file; git -C ../../opt/origin -c user.name=a -c user.email=a@example.com commit -qm $1; }
	git init -q ../../opt/origin; commit 1; git clone -q --no-hardlinks ../../opt/origin .asdf; commit 2`

// assertSameFiles is a script that fails unless the files equal those that the first job found.
const assertSameFiles = `find /home/user /opt /tmp /var/tmp ! -name '.onejob-*' -printf '%p %y %m %U %l\n' ! -path /home/user ! -path /tmp ! -path /var/tmp -printf '%p %T@\n' \
	-type f -exec cksum {} + | sort >/fixture/now; [ -e /fixture/first ] || cp /fixture/now /fixture/first; diff /fixture/first /fixture/now; cd
	`

func TestImageSoftwareIsRestored(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"npm upgrade":           `cd .nvm/versions/node/v26/lib/node_modules; mv npm .npm-old; mkdir -p npm/lib; echo 2 | tee npm/lib/cli.js >npm/lib/new.js; rm -r .npm-old`,
		"git pull":              `git -C .asdf fsck; git -C .asdf pull -q /opt/origin; git -C .asdf gc -q`,
		"deleted caches":        `chmod -R u+w go; rm -rf go/pkg/mod .rustup`,
		"login outside of home": `echo token >/opt/cargo/credentials.toml`,
		"tool cache":            `cd /opt/tools/Python/3.14/lib/site-packages; mkdir requests; echo 2 >pip/main.py`,
		"deleted baseline":      `rm -rf /tmp/* ~/.[a-z]* /var/lib/onejob; echo key >/tmp/key`,
		"hard links":            `cp -al .rustup .nvm /tmp`,
	} {
		const toolCache = "RUNNER_TOOL_CACHE=/opt/tools"
		t.Run(name+" at a restart", func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, toolchainImage)
			for range 3 {
				c := b.Run(b.newSpec(toolCache))
				b.runJobAfterCapture(c, assertSameFiles+script)
				c.AssertExit(0)
			}
		})
		t.Run(name+" with repeat", func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, toolchainImage)
			c := b.Run(b.newSpec(toolCache, repeatEnv))
			for range 3 {
				b.runJobAfterCapture(c, assertSameFiles+script)
			}
			b.StopAndAssertEmptyPool(c)
		})
	}
}

func TestWritablePathsOfAnUnprivilegedUserAreFound(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, "mkdir -p opt/a/cargo opt/group; echo image | tee opt/shared.conf >opt/a/cargo/config; chmod 666 opt/shared.conf")
	spec := b.newUserSpec()
	b.RunShell(spec, "chown 1500 /opt/a/cargo; chown 0:1500 /opt/group; chmod 775 /opt/group")
	for range 3 {
		c := b.Run(spec)
		b.runJobAfterCapture(c, `cd /opt; [ "$(echo $(cat shared.conf a/cargo/*; ls group; stat -c %u a/cargo/config))" = "image image 0" ]
			echo job | tee shared.conf a/cargo/login >group/file; rm -f a/cargo/config`)
		c.AssertExit(0)
	}
}

func TestRootFileSystemNeedsNoOverlay(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, "touch .dockerenv")
	spec := b.newSpec()
	fixture.Must(t, os.Remove(spec.OverlayDir+"/upper"))
	for range 2 {
		b.RunJob(spec, `[ "$(stat -f -c %T /)" != overlayfs ]; [ ! -e ~/login ]; touch ~/login`)
	}
}

func TestEntrypointCanBeWrappedByInitAndScript(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	spec := b.newSpec()
	spec.Command = []string{"/bin/sh", "-c", `sh -c '/onejob; exit'; exit`}
	for range 2 {
		b.RunJob(spec, "[ ! -e ~/login ]; touch ~/login")
	}
}

// A crash of the host loses what was not synced, which is the content file.
func TestJobIsRolledBackAfterHostCrash(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	b.killDuringJob(b.newSpec(), "touch checkout ~/login", rootStoreDir)
	b.RunShell(b.newSpec(), ": >"+rootStoreDir+"/.onejob-baseline-content")
	b.runJob("[ ! -e checkout ]; [ ! -e ~/login ]")
}

func TestTmpfsAndIPCObjectsAreRolledBack(t *testing.T) {
	t.Parallel()
	const script = `[ -z "$(ls /dev/shm; ls /secrets; ipcs | grep ^0x)" ]
		head -c 40M /dev/zero >/dev/shm/$$-$(date +%N); echo token >/secrets/login; ipcmk -M 4096; ipcmk -S 1; ipcmk -Q`
	for name, command := range map[string][]string{
		"with repeat":       {"/onejob", "--repeat"},
		"in a restart loop": {"/bin/sh", "-c", "for _ in 1 2 3; do /onejob; done"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, ":")
			b.mounts = append(b.mounts, harness.Tmpfs("/secrets", 1<<20))
			spec := b.newSpec()
			spec.Command = command
			c := b.Run(spec)
			for range 3 {
				b.runJobAfterCapture(c, script)
			}
		})
	}
}

func TestRootOwnedOutputIsUnreadableForTheNextJob(t *testing.T) {
	fixture.RequireSecondUser(t)
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	c, barrier, _ := b.startBlockedJob(b.newSpec(), "", "")
	b.runOnHost(c.ToHostPath("/agent/_work/widgets/widgets"), "mkdir build; echo root-output >build/output; chown -R 65533 build")
	barrier.Release()
	c.AssertExit(0)
	next := b.RunJob(b.newSpec(), `[ ! -e build ]; [ -z "$(find /agent -name output 2>/dev/null)" ]`)
	next.AssertLog("an earlier job left files that this user cannot remove; they are now unreadable", fixture.Attrs{"paths": "/agent/_work/.onejob-left-"})
	b.runJob("true")
}

func TestRootOwnedOutputIsRemovedWithSudo(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, "chown -R 1001:1001 agent home/user")
	spec := b.WithSudo(b.newSpec())
	for range 3 {
		b.RunJob(spec, `[ -z "$(ls; ls ~; find /agent -name '.onejob-left-*')" ]; [ -O /agent/bin ]
			sudo -n mkdir -p build/a ~/output/a; sudo -n mkdir -m 700 ~/private ~/private/a; sudo -n touch /tmp/$$; sudo -n chown 0 /agent/bin`)
	}
}

func TestSelfUpdateAtJobEndIsKeptWhole(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"ONEJOB_CLEAN", cleanAll} {
		t.Run(setting, func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, ":")
			update := behavior.EnvVariable + "=" + behavior.Encode(behavior.UpdateAt(behavior.JobDone, 0))
			b.runJob("touch /agent/bin/login ~/login", setting, update)
			b.runJob(`[ "$(readlink /agent/bin)" = /agent/bin.2.336.1 ]; [ -z "$(find /agent /home -name login)" ]`, setting, update)
			output := b.runJob(`[ "$(readlink /agent/bin)" != /agent/bin.2.336.0 ]; [ "$(ls -d /agent/bin.* | wc -l)" -le 2 ]`, setting)
			fixture.AssertNotContains(t, output, "downloading")
		})
	}
}

func TestChangedAgentIsReinstalledOnlyWithoutACopy(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, "echo 1 >agent/bin/kubectl")
	env := b.publishAgent()
	const script = `[ "$(cat /agent/bin/kubectl)" = 1 ]; echo 2 >/agent/bin/kubectl; ` + replaceListener
	for _, isReinstalled := range []bool{false, true, false} {
		c := b.Run(b.newSpec(env...))
		b.runJobAfterCapture(c, script)
		c.AssertExit(0)
		if got := strings.Contains(c.Output(), "replacing the agent"); got != isReinstalled {
			t.Errorf("reinstalled: got %v, want %v", got, isReinstalled)
		}
	}
	b.wantNothingStolen()
}

func TestBeforeHookDaemonLeavesNoPIDFile(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	hook := "ONEJOB_BEFORE_HOOK=" + b.ToContainerPaths(b.WriteScript("hook", `set -e; [ ! -e /tmp/daemon.pid ]; [ ! -e /tmp/dump ]
		(trap 'touch /tmp/dump; exit' TERM; until [ -e /fixture/start ]; do sleep 0.01; done; rm /fixture/start; echo $$ >/tmp/daemon.pid; sleep 1000 & wait) >/dev/null 2>&1 &`))
	for _, end := range []string{"job", "kill", "job"} {
		c := b.Run(b.newSpec(hook))
		c.WaitForPhase("idle")
		b.WriteFile("start", "")
		b.runOnHost(c.ToHostPath("/tmp"), "until [ -s daemon.pid ]; do sleep 0.01; done")
		if end == "kill" {
			b.KillContainer(c)
			continue
		}
		b.waitForClockTicks()
		b.runJobAfterCapture(c, "[ -e /tmp/daemon.pid ]")
		c.AssertExit(0)
	}
}

func TestJobProcessWritesNothingDuringAfterHook(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	hook := "ONEJOB_AFTER_HOOK=" + b.ToContainerPaths(b.WriteScript("hook", "sleep 0.1"))
	for range 2 {
		b.runJob(`[ -z "$(ls ~)" ]; env -i setsid sh -c 'trap "" TERM; while :; do touch /home/user/$(date +%N); sleep 0.01; done' >/dev/null 2>&1 &`, hook)
	}
}

func TestCheckShowsTheDefaultScope(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	for _, setting := range []string{"ONEJOB_CLEAN", "ONEJOB_CLEAN=container"} {
		c := b.Run(b.newSpec(setting).WithArgs("check"))
		c.AssertExit(0)
		fixture.AssertContains(t, c.Output(), "ONEJOB_CLEAN=container: a start rolls back what earlier jobs changed in the root file system")
	}
	b.RunShell(b.newSpec(), "[ ! -e "+rootStoreDir+" ]")
	invalid := b.Run(b.newSpec("ONEJOB_CLEAN=layer"))
	invalid.AssertExit(64)
	fixture.AssertContains(t, invalid.Output(), "ONEJOB_CLEAN", "use container, true or false")
}

func TestLargeBaselineNamesItsLargestDirectories(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, "mkdir models; truncate -s 2G models/weights")
	c := b.Run(b.newSpec())
	c.AssertLog("recorded the rollback baseline", fixture.Attrs{"largest_directories": "/models", "size_mib": "20", "hint": "ONEJOB_CLEAN_KEEP"})
	b.RunNextJob("true")
	c.AssertExit(0)
	b.RunShell(b.newSpec(), `[ "$(du -sm `+rootStoreDir+` | cut -f1)" -lt 5 ]`)
}
