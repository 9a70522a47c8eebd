package rollback

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"io"
	"strings"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// publishWithRuntimes is publish for a package that has two versions of Node, as the vendors' do.
func (b *testContainer) publishWithRuntimes() []string {
	env := b.publishAgent()
	published, _ := harness.BuildPackage(b.Service.Platform())
	plain, err := gzip.NewReader(bytes.NewReader(published.Archive))
	fixture.Must(b.T, err)
	old, err := io.ReadAll(plain)
	fixture.Must(b.T, err)
	var archive bytes.Buffer
	zipped, _ := gzip.NewWriterLevel(&archive, gzip.NoCompression)
	files := tar.NewWriter(zipped)
	for _, name := range []string{"externals/node20/node", "externals/node24/node"} {
		fixture.Must(b.T, files.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: 3}))
		_, _ = files.Write([]byte("new"))
	}
	fixture.Must(b.T, files.Flush())
	_, _ = zipped.Write(old)
	fixture.Must(b.T, zipped.Close())
	b.Service.PublishPackage(sim.Package{Version: published.Version, Archive: archive.Bytes()})
	return env
}

func TestAnInstallLeavesWhatIsMountedAmongTheRuntimes(t *testing.T) {
	t.Parallel()
	for _, sort := range []string{"a volume", "a read-only volume", "a volume deeper down", "root's folder"} {
		t.Run(sort, func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, "mkdir -p agent/externals/node20/lib; echo old >agent/externals/node20/node")
			path := "/agent/externals/node20"
			switch sort {
			case "root's folder":
				fixture.RequireSecondUser(t)
				b.runOnHost(b.addAgentVolume(), "mkdir -p externals/node20; echo mine >externals/node20/file; chown -R 65533 externals/node20")
			case "a volume deeper down":
				path = "/agent/externals/node20/lib"
				b.addVolume(path, "echo mine >file")
			default:
				if b.addVolume(path, "echo mine >file"); sort == "a read-only volume" {
					b.mounts = append(b.mounts, harness.ReadOnly(path))
				}
			}
			c := b.Run(b.newSpec(b.publishWithRuntimes()...).WithArgs("install"))
			c.AssertExit(0)
			fixture.AssertContains(t, c.Output(), "keeping a path of the old agent", path)
			b.runJob(`[ "$(cat ` + path + `/file /agent/externals/node24/node)" = "$(printf 'mine\nnew')" ]`)
		})
	}
}

func TestAnInstallReplacesAFolderThatOnlyItsModeProtects(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, "mkdir -p agent/externals/node20; echo old >agent/externals/node20/node; chmod 555 agent/externals/node20")
	b.Run(b.newSpec(b.publishWithRuntimes()...).WithArgs("install")).AssertExit(0)
	b.runJob(`[ "$(cat /agent/externals/node20/node)" = new ]`)
}

func TestAVolumeInTheCopyOfTheAgentIsUntouched(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"ONEJOB_CLEAN", cleanAll} {
		t.Run(setting, func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, "mkdir agent/externals")
			b.addVolume("/tmp", "")
			externals := b.addVolume("/tmp/onejob-github/externals", "mkdir node20; touch node20/node")
			b.mounts = append(b.mounts, harness.ReadOnly("/agent"))
			for range 2 {
				b.runJob(`case $PWD in /tmp/onejob-github/*) ;; *) exit 1 ;; esac`, setting)
				b.assertEntries(externals, "node20 node20/node")
			}
		})
	}
}

func TestTheUserGetsTheWorkspaceButNoMountInIt(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	work := b.addVolume("/work", "mkdir -p _actions/own")
	var hosts []string
	for _, target := range []string{"/work/_host", "/work/_actions/host", "/work/_tool"} {
		hosts = append(hosts, b.addVolume(target, "mkdir folder; touch folder/file"))
	}
	b.RunJob(b.newUserSpec("ONEJOB_WORK_DIR=/work"), "touch /work/_actions/own/file")
	if got := b.runOnHost(work, "find "+strings.Join(hosts, " ")+" ! -uid 0"); got != "" {
		t.Errorf("these have a new owner:\n%s", got)
	}
}

func TestTheUserGetsNoFolderOfTheSystem(t *testing.T) {
	t.Parallel()
	for _, dir := range []string{"/", "/var", "/home", "/var/lib/../lib", "/link"} {
		t.Run(strings.ReplaceAll(dir, "/", "-"), func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, "ln -s /var link")
			c := b.Run(b.newUserSpec("ONEJOB_WORK_DIR=" + dir))
			c.AssertExit(64)
			fixture.AssertContains(t, c.Output(), "ONEJOB_WORK_DIR", "is a system directory")
			b.RunShell(b.newUserSpec(), `[ -z "$(find / -xdev ! -uid 0 ! -path /usr ! -path /etc)" ]`)
		})
	}
}

func TestTheUserGetsNoneOfTheOperatorsFilesBesideTheAgent(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, "touch agent/run.sh agent/start.sh")
	b.RunJob(b.newUserSpec(), "[ -O /agent/run.sh ] && [ ! -O /agent/start.sh ]")
}

func TestRootFollowsNoLinkThatAJobLeft(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, "mkdir -p private/work agent/out; chmod 777 agent/out; echo precious >private/file")
	spec := b.newUserSpec("ONEJOB_CLEAN=false", "ONEJOB_WORK_DIR=/agent/out/more/work", "ONEJOB_REPORT_FILE=/agent/out/report")
	b.RunJob(spec, "cd /agent/out; mv more old; ln -s /private more; rm report; ln -s /private/file report")
	b.Run(spec).AssertExit(64)
	b.Run(b.newUserSpec("ONEJOB_WORK_DIR=/agent/out/more/work")).AssertExit(64)
	if got := b.RunShell(spec, `cat /private/file; find /private -printf '%P=%U '`); got != "precious\n=0 work=0 file=0" && got != "precious\n=0 file=0 work=0" {
		t.Errorf("root's folder holds %q", got)
	}
}

func TestAnInstallBesideARunningJobIsRefused(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, ":")
	agent := b.addAgentVolume()
	before := b.runOnHost(agent, "ls -i bin")
	busy, latch, id := b.startBlockedJob(b.newSpec(), "", "")
	install := b.Run(b.newReplica().newSpec(b.publishAgent()...).WithArgs("install"))
	install.AssertExit(64)
	fixture.AssertContains(t, install.Output(), "another onejob is running")
	if after := b.runOnHost(agent, "ls -i bin"); after != before {
		t.Errorf("%s became %s", before, after)
	}
	latch.Release()
	busy.AssertExit(0)
	b.AssertJobResult(id, sim.Succeeded)
}

func TestReplicasWithOneWorkspaceGetAFolderEach(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"RUNNER_WORKDIR=/work", "ONEJOB_WORK_DIR=_work"} {
		t.Run(strings.Split(setting, "=")[0], func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, ":")
			b.addVolume("/work", "mkdir onejob-2; touch onejob-2/someones")
			b.addVolume("/agent/_work", "mkdir onejob-2; touch onejob-2/someones")
			first, latch, id := b.startBlockedJob(b.newSpec(setting), "echo first >checkout", `[ "$(cat checkout)" = first ]`)
			fixture.AssertContains(t, b.newReplica().runJob("echo second >checkout", setting), strings.Split(setting, "=")[0]+": another onejob runs its jobs in", "work/onejob-3")
			latch.Release()
			first.AssertExit(0)
			b.AssertJobResult(id, sim.Succeeded)
		})
	}
}

func TestAFolderIsNotOursForItsName(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"ONEJOB_CLEAN", cleanAll} {
		t.Run(setting, func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, ":")
			run := b.addVolume("/scratch", "for name in onejob-github onejob-github-2026-12-30; do mkdir -p $name/bin; touch $name/bin/mine; done")
			b.mounts = append(b.mounts, harness.ReadOnly("/agent"))
			for range 2 {
				b.runJob("true", setting, "ONEJOB_RUN_DIR=/scratch")
			}
			b.assertEntries(run+"/onejob-github", "bin bin/mine")
			b.assertEntries(run+"/onejob-github-2026-12-30", "bin bin/mine")
		})
	}
}

func TestTheUserGetsTheWorkspaceThatRootsLinkLeadsTo(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, "ln -s /data agent/_work")
	b.addVolume("/data", "")
	for range 2 {
		b.RunJob(b.newUserSpec(), "[ -O /data ]")
	}
}

func TestAJobGainsNoGroupThroughALinkAtDockersAddress(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, "mkdir -m 777 sockets; touch groups-file")
	spec := b.newUserSpec("DOCKER_HOST=unix:///sockets/docker.sock")
	b.RunShell(spec, "chgrp 1700 /groups-file")
	b.RunJob(spec, "ln -s /groups-file /sockets/docker.sock")
	b.RunJob(spec, `[ "$(id -G)" = 1500 ]`)
}
