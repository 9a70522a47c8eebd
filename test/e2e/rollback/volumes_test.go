package rollback

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

const atWork = "ONEJOB_WORK_DIR=/work"

func TestOnAVolumeOnlyWhatJobsMadeGoes(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	work, home := b.addVolume("/work", "mkdir held; touch held/old"), b.addVolume("/home/user", "")
	fixture.AssertContains(t, b.runJob("mkdir -p /work/_tool/go; touch litter /work/held/new ~/litter", cleanAll, atWork), "will never be cleaned")
	b.runOnHost(work, waitForClockTick+"touch added widgets/added")
	b.runJob(`[ ! -e litter ] && [ ! -e ~/litter ]; touch /work/added; rm -r /work/_temp/* "$PWD"`, cleanAll, atWork)
	b.Run(b.newSpec(cleanAll, atWork, "ONEJOB_BEFORE_HOOK=/bin/false")).AssertExit(64)
	b.assertEntries(work, "_tool _tool/go added held held/new held/old widgets widgets/added")
	b.assertEntries(home, ".config")
}

func TestAHomeThatHeldFilesIsNotCleaned(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	b.addVolume("/home/user", "touch notes")
	b.runJob("touch ~/later", cleanAll)
	fixture.AssertContains(t, b.runJob("[ -e ~/notes ] && [ -e ~/later ]", cleanAll), "held files before the first job")
}

// The record in testdata is one that release 20f8a95 wrote for a volume with these files.
func TestAVolumeThatTheFirstReleaseCleanedIsTakenOver(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	testdata, _ := filepath.Abs("testdata")
	work := b.addVolume("/work", "mkdir held; echo 1 >held/file; echo 2 >notes; "+waitForClockTick+"cp "+testdata+"/work.tar .onejob-clean; chmod 600 .onejob-clean; "+waitForClockTick+
		"mkdir -p last/job _tool/go; echo 3 >held/new; echo 4 >>notes")
	agent := b.addVolume("/agent", "echo A=1 >.env; mkdir settings; echo B >settings/b; "+waitForClockTick+"cp "+testdata+"/agent.tar .onejob-clean; chmod 600 .onejob-clean; "+waitForClockTick+
		"echo A=spoilt >.env; rm -r settings; touch litter")
	b.runOnHost(agent, "mkdir bin")
	b.mounts = append(b.mounts, harness.Bind(b.Agent.Dir+"/bin", "/agent/bin"))
	for range 2 {
		b.runJob(`cd /agent; [ "$A$(cat settings/b)" = 1B ]; [ ! -e litter ]; touch litter /work/litter`, cleanAll, atWork)
		if got := b.runOnHost(work, "cat held/* notes; ls -d _tool/go; ls -d last .onejob-clean 2>/dev/null || :"); got != "1\n3\n2\n4\n_tool/go" {
			t.Errorf("the workspace holds %q", got)
		}
	}
}

// node is one machine's view of a network volume. The tests have a mount namespace of their own.
func (b *testContainer) node(volume string, options ...string) harness.Mount {
	if _, err := exec.LookPath("bindfs"); err != nil || !harness.CanSwitchUser() {
		fixture.SkipUnsupported(b.T, "a network volume is played by bindfs, which needs root")
	}
	dir := b.Agent.Home + "/../node"
	fixture.Must(b.T, os.Mkdir(dir, 0o755))
	server := exec.Command("bindfs", append(options, "-f", "--multithreaded", volume, dir)...)
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	fixture.Must(b.T, server.Start())
	b.T.Cleanup(func() {
		_ = errors.Join(syscall.Unmount(dir, syscall.MNT_DETACH), server.Process.Kill(), server.Wait())
	})
	b.PollUntil("the volume to be mounted", func() bool { _, err := os.Stat(dir + "/.onejob-mounted"); return err == nil })
	return harness.Bind(dir, "/work")
}

func TestReplicasOnTwoNodesSpareEachOthersJob(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]string{"with locks": {"--enable-lock-forwarding"}, "without": nil} {
		t.Run(name, func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, ":")
			other := b.newReplica()
			volume := (&testContainer{Overlay: b.Overlay}).addVolume("/work", "touch .onejob-mounted")
			b.mounts, other.mounts = []harness.Mount{b.node(volume, options...)}, []harness.Mount{other.node(volume, options...)}
			other.runJob("true", cleanAll, atWork)
			first, latch, id := b.startBlockedJob(b.newSpec(cleanAll, atWork), "touch mine", "[ -e mine ]")
			b.PollUntil("the record to show the job", func() bool { return hasOpenSpan(volume) })
			fixture.AssertContains(t, other.runJob("true", cleanAll, atWork), "another onejob")
			latch.Release()
			first.AssertExit(0)
			b.AssertJobResult(id, sim.Succeeded)
		})
	}
}

func TestAnInstallBetweenJobsStays(t *testing.T) {
	t.Parallel()
	for _, end := range []string{"exit", "kill"} {
		t.Run(end, func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, ":")
			agent := b.addAgentVolume()
			b.runOnHost(agent, "mkdir -p externals/node24; touch externals/node24/old")
			if end == "kill" {
				b.killDuringJob(b.newSpec(cleanAll), "touch /agent/litter", "/agent")
			} else {
				b.runJob("touch /agent/litter", cleanAll)
			}
			b.Run(b.newSpec(b.publishWithRuntimes()...).WithArgs("install")).AssertExit(0)
			for range 2 {
				b.runJob("cd /agent; [ ! -e litter ]; [ ! -e externals/node24/old ]; rm externals/node24/node", cleanAll)
			}
		})
	}
}

func TestATokenThatASidecarRotatesIsKept(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"ONEJOB_CLEAN", cleanAll} {
		t.Run(setting, func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, ":")
			token := b.Service.Token()
			b.RunShell(b.newSpec(), "cd /tmp; mkdir v1; echo "+token+" >v1/token; ln -s v1 data; ln -s data/token token")
			spec := b.newSpec(setting, "ONEJOB_TOKEN", "ONEJOB_TOKEN_FILE=/tmp/token", "ONEJOB_TRUST_JOBS=true")
			c, latch, _ := b.startBlockedJob(spec, "", "")
			b.runOnHost(c.ToHostPath("/tmp"), "mkdir v2; echo "+token+" >v2/token; ln -sfn v2 data; rm -r v1")
			latch.Release()
			c.AssertExit(0)
			b.RunJob(spec, `[ "$(readlink /tmp/data)" = v2 ] && [ -e /tmp/token ] && [ ! -e /tmp/v1/token ]`)
		})
	}
}

func TestAJobThatEmptiesTmpLeavesNothingThere(t *testing.T) {
	t.Parallel()
	const wipe = "find /tmp -mindepth 1 -delete; echo key >/tmp/key"
	for _, where := range []string{"layer", "volume"} {
		for _, end := range []string{"exit", "kill"} {
			t.Run(where+" "+end, func(t *testing.T) {
				b, setting := newTestContainer(t, sim.PlatformGitHub, ":"), "ONEJOB_CLEAN"
				if where == "volume" {
					b.addVolume("/tmp", "")
					setting = cleanAll
				}
				if end == "kill" {
					b.killDuringJob(b.newSpec(setting), wipe+"; rm -f /tmp/.onejob-*", rootStoreDir)
				} else {
					b.runJob(wipe, setting)
				}
				for range 2 {
					b.runJob("[ ! -e /tmp/key ]", setting)
				}
			})
		}
	}
}

func TestAHostsTmpIsNotTheJobs(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	host := (&testContainer{Overlay: b.Overlay}).addVolume("/", "mkdir tmp; touch tmp/mine") + "/tmp"
	b.mounts = []harness.Mount{harness.Bind(host, "/tmp")}
	b.runJob("true", cleanAll)
	b.assertEntries(host, "mine")
}

func TestAJobThatRemovesTheListenerCostsNoStart(t *testing.T) {
	t.Parallel()
	for _, platform := range sim.Platforms {
		for _, setting := range []string{"ONEJOB_CLEAN", cleanAll, "ONEJOB_CLEAN=false"} {
			t.Run(platform+" "+setting, func(t *testing.T) {
				b := newTestContainer(t, platform, ":")
				env := append(b.publishAgent(), setting)
				b.runJob("rm /agent/bin/*.Listener", env...)
				b.runJob("rm -r /agent/bin; chmod 500 /agent", env...)
				b.runJob("true", env...)
				b.AssertPool()
			})
		}
	}
}

// wantLittleMemory runs a job in a container that has been started, and checks the most that its start has taken.
func (b *testContainer) wantLittleMemory(c *fixture.Container, script string) {
	b.T.Helper()
	c.WaitForPhase("idle")
	peak, err := strconv.Atoi(b.runOnHost("/", fmt.Sprintf("awk '/VmHWM/ {print int($2 / 1024)}' /proc/%d/status", c.PID())))
	if b.T.Logf("it took %d MiB", peak); err != nil || peak > 50 {
		b.T.Errorf("that is over 50 (%v)", err)
	}
	id := b.Service.QueueJob(sim.NewScriptJob(script))
	c.AssertExit(0)
	b.AssertJobResult(id, sim.Succeeded)
}

func TestADeepTreeTakesFewDescriptorsAndLittleMemory(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	b.WaitTimeout *= 2
	work := b.addVolume("/work", "")
	b.runJob(`cd /work; d=$(printf 'd/%.0s' $(seq 1000)); for _ in $(seq 8); do mkdir -p "new/$d"; [ ! -d deep ] || mv deep "new/$d"; mv new deep; done`, cleanAll, atWork)
	spec := b.newSpec(cleanAll, atWork)
	spec.Command = []string{"/bin/sh", "-c", "ulimit -n 64; exec /onejob"}
	b.wantLittleMemory(b.Run(spec), "true")
	b.runOnHost(work, "[ ! -e deep ]")
}

func TestAHomeOfManyFilesHidesNoProbeAndTakesLittleMemory(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	b.WaitTimeout *= 4
	// Names of one file are made quickly, and cost onejob the same.
	dir := b.addAgentVolume()
	for folder := range 300 {
		folder := fmt.Sprint(dir, "/", folder)
		fixture.Must(t, os.Mkdir(folder, 0o755))
		fixture.Must(t, os.WriteFile(folder+"/file", nil, 0o644))
		for name := range 1000 {
			fixture.Must(t, os.Link(folder+"/file", fmt.Sprint(folder, "/", name)))
		}
	}
	spec := b.newSpec(cleanAll, "HOME=/agent", "ONEJOB_LISTEN=127.0.0.1:18461")
	c := b.Run(spec)
	c.WaitForLine(`"starting"`)
	reply, err := http.Get("http://127.0.0.1:18461/healthz")
	fixture.Must(t, err)
	fixture.Must(t, reply.Body.Close())
	if reply.StatusCode != http.StatusOK || regexp.MustCompile(`"to":"register"`).MatchString(c.Output()) {
		t.Errorf("the probe got %d, after:\n%s", reply.StatusCode, c.Output())
	}
	b.wantLittleMemory(c, "rm -r /agent/7")
	b.wantLittleMemory(b.Run(spec), "[ -e /agent/7/999 ]")
}

func TestABadUserIsRefusedBeforeAnythingIsCleaned(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	b.runJob("touch ~/litter", cleanAll)
	b.Run(b.newSpec(cleanAll, "ONEJOB_USER=no-such-user")).AssertExit(64)
	b.Run(b.newSpec(cleanAll).WithArgs("check")).AssertExit(0)
	b.RunShell(b.newSpec(), "[ -e ~/litter ]")
}

func TestWorkspacesWithRandomNamesDoNotPileUp(t *testing.T) {
	t.Parallel()
	for where, setting := range map[string]string{"layer": "ONEJOB_CLEAN", "volume": cleanAll} {
		t.Run(where, func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, "mkdir -p _work/operators")
			if where == "volume" {
				b.addVolume("/_work", "mkdir operators")
			}
			env := []string{setting, "RUNNER_WORKDIR_ROOT=/_work"}
			for range 3 {
				b.runJob(`[ "$(ls /_work | wc -l)" = 2 ]; [ -d /_work/operators ]; mkdir -p ../../_tool/go; touch litter`, env...)
			}
			if where == "volume" {
				first, latch, _ := b.startBlockedJob(b.newSpec(env...), "touch mine", "[ -e mine ]")
				b.newReplica().runJob(`[ "$(ls /_work | wc -l)" = 3 ]`, env...)
				latch.Release()
				first.AssertExit(0)
			}
		})
	}
}

func TestAnEnginesDataOnTheWorkVolumeGoesAndTheOperatorsFilesStay(t *testing.T) {
	fixture.RequireSecondUser(t)
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	volume := b.addVolume("/work", "mkdir held; touch held/file")
	b.mounts = append(b.mounts, harness.Bind(volume, "/var/lib/docker"))
	engine := b.ToContainerPaths(b.WriteScript("dockerd", "cd /var/lib/docker; [ ! -e image ] && mkdir image && touch image/layer"))
	for range 2 {
		b.RunJob(b.newUserSpec(cleanAll, atWork), "true")
		// This is how a run starts its engine, for which the container would need a privilege.
		keeper := b.newUserSpec().WithArgs("keep-docker-engine", engine, "/fixture/docker.sock", "0", "1")
		stdin, leash, err := os.Pipe()
		fixture.Must(t, err)
		keeper.Stdin = stdin
		b.Run(keeper).AssertExit(0)
		fixture.Must(t, errors.Join(stdin.Close(), leash.Close()))
		b.runOnHost(volume, "ls held/file image/layer; touch added")
	}
	b.runOnHost(volume, "ls added")
}
