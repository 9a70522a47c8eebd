package rollback

// These tests cover rule 3 of the contract: changes that no job or before hook made are kept.

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestOperatorEditWhileIdleBecomesTheBaseline(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{"append": "echo job-token >>~/.npmrc", "rename": "sed -i s/rotated/job-token/ ~/.npmrc"} {
		t.Run(name, func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, "echo revoked | tee home/user/.netrc >home/user/.npmrc")
			c := b.Run(b.newSpec())
			c.WaitForPhase("idle")
			c.AssertLog("recorded the rollback baseline", nil)
			b.runOnHost(c.ToHostPath("/home/user"), "echo rotated | tee added >.npmrc; rm .netrc")
			b.waitForClockTicks()
			b.runJobAfterCapture(c, script+"; rm ~/added")
			c.AssertExit(0)
			b.runJob(`cd; [ "$(echo $(cat .npmrc added))" = "rotated rotated" ]; [ ! -e .netrc ]`)
		})
	}
}

func TestChangesToAStoppedContainerAreKept(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, "echo image >home/user/.npmrc")
	volume := b.addVolume("/home/user/volume", "")
	const keep = "ONEJOB_CLEAN_KEEP=/home/user/.m2/repository"
	b.runJob("cd; mkdir -p .m2/repository made; touch .m2/repository/jar .m2/settings.xml volume/file made/file; echo job >>.npmrc", keep)
	b.RunShell(b.newSpec(), "cd; "+waitForClockTick+"rm .npmrc; echo operator | tee .npmrc added >made/copied")
	for range 2 {
		b.runJob(`cd; ls volume/file .m2/repository/jar; [ ! -e made/file ]; [ ! -e .m2/settings.xml ]
			[ "$(cat .npmrc added made/copied | uniq)" = operator ]; echo job | tee .npmrc added >made/copied`, keep)
	}
	b.assertEntries(volume, "file")
}

func TestAfterHookOutputIsKept(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"ONEJOB_REPEAT=false", repeatEnv} {
		t.Run(setting, func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, ":")
			hook := "ONEJOB_AFTER_HOOK=" + b.ToContainerPaths(b.WriteScript("hook", "cd; cat output >>runs.log; sed -i s/a/b/ output"))
			var c *fixture.Container
			for _, expected := range []string{"", "a", "a a"} {
				if c == nil || setting != repeatEnv {
					c = b.Run(b.newSpec(setting, hook))
				}
				b.runJobAfterCapture(c, `cd; [ "$(echo $(cat runs.log output 2>/dev/null))" = "`+expected+`" ]; echo a >output`)
				if setting != repeatEnv {
					c.AssertExit(0)
				}
			}
		})
	}
}

func TestSubdirectoryOfTheAgentVolumeThatIsMountedAsACacheIsKept(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	agent := b.addAgentVolume()
	b.runOnHost(agent, "mkdir m2")
	b.mounts = append(b.mounts, harness.Bind(agent+"/m2", "/home/user/.m2"))
	b.runJob("touch ~/.m2/jar /agent/new", cleanAll)
	b.runJob("[ -e ~/.m2/jar ]; [ ! -e /agent/new ]", cleanAll)
}

// assertPersonsFilesSurvive runs two jobs. During the first, a person edits, creates and deletes files in dir.
func (b *testContainer) assertPersonsFilesSurvive(spec harness.Spec, dir string) {
	b.T.Helper()
	b.RunShell(spec, "cd "+dir+"; echo old | tee edited >deleted")
	barrier := b.NewJobBarrier()
	script := barrier.Script()
	if spec.OverlayDir != "" {
		script = b.ToContainerPaths(script)
	}
	b.Service.QueueJob(sim.NewScriptJob(script))
	c := b.Run(spec)
	barrier.WaitUntilReached()
	b.runOnHost(c.ToHostPath(dir), "echo new | tee edited >created; rm deleted")
	barrier.Release()
	c.AssertExit(0)
	b.RunJob(spec, "cd "+dir+`; [ "$(echo $(cat edited created))" = "new new" ]; [ ! -e deleted ]`)
}

func TestPersonsFilesSurviveInADevelopmentContainer(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"ONEJOB_CLEAN", cleanAll} {
		t.Run(setting, func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, "touch .dockerenv")
			spec := b.newSpec(setting)
			spec.Command = []string{"/bin/sh", "-c", `setsid -w sh -c '/onejob; exit'; exit`} // a terminal's session
			b.assertPersonsFilesSurvive(spec, "/home/user")
		})
	}
}

func TestPersonsFilesSurviveBesideASystemdService(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, "mkdir -p run/systemd/system")
	spec := b.newSpec()
	spec.Command = []string{"/bin/sh", "-c", "setsid /onejob; exit"}
	b.assertPersonsFilesSurvive(spec, "/home/user")
}

func TestPersonsFilesSurviveOnAVirtualMachine(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"ONEJOB_CLEAN", cleanAll} {
		t.Run(setting, func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, ":")
			spec := b.newSpec(setting)
			fixture.Must(t, os.Remove(spec.OverlayDir+"/upper")) // neither an overlay nor a container's marker
			b.assertPersonsFilesSurvive(spec, "/home/user")
		})
	}
}

func TestPersonsFilesSurviveOnAHostDirectory(t *testing.T) {
	t.Parallel()
	for setting, dir := range map[string]string{"ONEJOB_CLEAN": "/work", cleanAll: "/work/project"} {
		t.Run(setting, func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, ":")
			b.addVolume("/work", "mkdir project")
			b.assertPersonsFilesSurvive(b.newSpec(setting, atWork), dir)
		})
	}
}

func TestPersonsDirectoryThatAJobRenamedSurvives(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	b.addVolume("/work", "mkdir project; touch project/notes")
	b.runJob("mv /work/project /work/renamed", cleanAll, atWork)
	b.runJob("[ -e /work/renamed/notes ]", cleanAll, atWork)
}

// addSharedMemory mounts a /dev/shm that is older than the container, as a pod's or another container's is.
func (b *testContainer) addSharedMemory() string {
	fixture.RequireSecondUser(b.T)
	dir := filepath.Join(filepath.Dir(b.Agent.Home), "shm")
	fixture.Must(b.T, os.Mkdir(dir, 0o755))
	fixture.Must(b.T, syscall.Mount("shm", dir, "tmpfs", 0, "mode=1777,size=64m")) // the tests have their own mount namespace
	b.T.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
	b.mounts = append(b.mounts, harness.Bind(dir, "/dev/shm"))
	b.waitForClockTicks()
	return dir
}

func TestSharedMemoryOfAnotherContainerIsUntouched(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	b.addSharedMemory()
	c := b.Run(b.newSpec(repeatEnv))
	b.runJobAfterCapture(c, "touch /dev/shm/file; ipcmk -Q")
	b.runJobAfterCapture(c, "[ -e /dev/shm/file ]; ipcs | grep ^0x")
}

func TestSidecarFilesSurviveInThePodsSharedMemory(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	dir := b.addSharedMemory()
	b.runOnHost(dir, "echo 1 >ring-buffer")
	c := b.Run(b.newSpec(repeatEnv, "KUBERNETES_SERVICE_HOST=127.0.0.1"))
	const fill = "head -c 40M /dev/zero >/dev/shm/$(date +%N)"
	barrier := b.NewJobBarrier()
	b.Service.QueueJob(sim.NewScriptJob(fill + "\n" + b.ToContainerPaths(barrier.Script())))
	barrier.WaitUntilReached()
	b.waitForCapture(c)
	b.runOnHost(dir, "echo 2 | tee ring-buffer >created; chown 65533 created")
	barrier.Release()
	b.RunNextJob(fill + `; cd /dev/shm; [ "$(echo $(cat ring-buffer created))" = "2 2" ]`)
}
