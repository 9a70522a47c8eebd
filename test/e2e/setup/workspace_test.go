package setup

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// rootsOwn makes a folder that, seen from a container that is not root's, belongs to root.
func rootsOwn(t *testing.T, dir string) string {
	fixture.RequireSecondUser(t)
	fixture.Must(t, os.MkdirAll(dir, 0o755))
	fixture.Must(t, os.Chown(dir, harness.RootHostID, harness.RootHostID))
	return dir
}

func write(t *testing.T, path, content string) {
	fixture.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	fixture.Must(t, os.WriteFile(path, []byte(content), 0o644))
}

func TestWhatWouldFailEveryJobIsRefusedAtTheStartAndByCheck(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		platform string
		arrange  func(t *testing.T, r *fixture.Fixture) string
		want     string
	}{
		"root's volume at _work": {sim.PlatformGitHub, func(t *testing.T, r *fixture.Fixture) string { rootsOwn(t, r.Agent.Dir+"/_work"); return "" },
			"belongs to uid 0 and the agent runs as 1001, so run chown -R 1001"},
		"root's volume above AZP_WORK": {sim.PlatformAzure, func(t *testing.T, r *fixture.Fixture) string {
			return "AZP_WORK=" + rootsOwn(t, r.Agent.Home+"/volume") + "/work"
		},
			"AZP_WORK: every job would fail"},
		"a file at _work": {sim.PlatformAzure, func(t *testing.T, r *fixture.Fixture) string { write(t, r.Agent.Dir+"/_work", ""); return "" }, "mount a writable volume"},
		"root's _temp, from an earlier run": {sim.PlatformAzure, func(t *testing.T, r *fixture.Fixture) string { rootsOwn(t, r.Agent.Dir+"/_work/_temp"); return "" },
			"_temp, which is not writable"},
		"a folder above that cannot be listed": {sim.PlatformGitHub, func(t *testing.T, r *fixture.Fixture) string {
			fixture.Must(t, os.MkdirAll(r.Agent.Home+"/closed/work", 0o755))
			fixture.Must(t, os.Chmod(rootsOwn(t, r.Agent.Home+"/closed"), 0o711))
			return "ONEJOB_WORK_DIR=" + r.Agent.Home + "/closed/work"
		}, "cannot list"},
		"root's volume for the logs": {sim.PlatformAzure, func(t *testing.T, r *fixture.Fixture) string {
			return "AGENT_DIAGLOGPATH=" + rootsOwn(t, r.Agent.Home+"/logs")
		},
			"cannot write its logs"},
		"a worker that cannot run": {sim.PlatformAzure, func(t *testing.T, r *fixture.Fixture) string {
			fixture.Must(t, os.Remove(r.Agent.Dir+"/bin/Agent.Worker"))
			write(t, r.Agent.Dir+"/bin/Agent.Worker", "")
			return ""
		}, "cannot run"},
		"a missing job hook": {sim.PlatformGitHub, func(*testing.T, *fixture.Fixture) string { return "ACTIONS_RUNNER_HOOK_JOB_STARTED=/no/hook.sh" }, "/no/hook.sh is missing"},
	} {
		fixture.RunSubtest(t, name, test.platform, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			env := strings.Fields(test.arrange(t, r))
			check := r.StartCheck(env...)
			check.AssertExit(64)
			fixture.AssertContains(t, check.Output(), "FAIL  jobs", test.want)
			r.Start(env...).AssertStartFails(64, test.want)
		})
	}
}

func TestWhatOnlySomeJobsNeedGetsAWarning(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	write(t, r.Agent.Home+"/tools/node/20.0.0/x64.complete", "")
	rootsOwn(t, r.Agent.Dir+"/_work/other-repository")
	rootsOwn(t, r.Agent.Home+"/.config")
	env := []string{"RUNNER_TOOL_CACHE=" + rootsOwn(t, r.Agent.Home+"/tools"), "ACTIONS_RUNNER_CONTAINER_HOOKS=/no/index.js"}
	check := r.StartCheck(env...)
	check.AssertExit(0)
	c, _ := r.RunJobWithLog(r.NewSpec(env...), "true")
	for _, text := range []string{check.Output(), fixture.GetWarnings(c)} {
		fixture.AssertContains(t, text, "RUNNER_TOOL_CACHE: the tool cache", "other-repository, which is not writable", "/no/index.js is missing", ".config is not writable")
	}
}

func TestTheFirstHookMayRepairTheJobsDirectory(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	work := r.Agent.Dir + "/_work"
	fixture.Must(t, os.Mkdir(work, 0o555))
	hook := "ONEJOB_BEFORE_HOOK=" + r.WriteScript("hook", "chmod 755 "+work)
	check := r.StartCheck(hook)
	check.AssertExit(0)
	fixture.AssertContains(t, check.Output(), "unless ONEJOB_BEFORE_HOOK repairs this")
	r.RunJobWithLog(r.NewSpec(hook), "true")
}

func TestRootGivesTheUserWhatARunAsRootLeft(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	tools, private := r.Agent.Home+"/tools", r.WriteFile("private", "")
	spec := asBuilder(t, r, r.Agent.Home, "AGENT_TOOLSDIRECTORY="+tools)
	for _, file := range []string{tools + "/node/file", r.Agent.Dir + "/_work/_temp/old/file", r.Agent.Dir + "/_diag/pages/file"} {
		write(t, file, "")
	}
	fixture.Must(t, os.Link(private, r.Agent.Dir+"/_work/_temp/link"))
	r.Run(spec.WithArgs("check")).AssertExit(0)
	c, _ := r.RunJobWithLog(spec, fmt.Sprintf("rm -r ../../_temp/old ../../../_diag/pages/file; mkdir %s/go; [ ! -O %[1]s/node ]; [ ! -O %s ]", tools, private))
	fixture.AssertNotContains(t, fixture.GetWarnings(c), "not writable")
}

func TestUnderAReadOnlyRootAJobStillSeesWhatTheImageHolds(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		home := r.Agent.Dir // as in GitHub's image
		for name, content := range map[string]string{
			".gitconfig": "git", ".npmrc": "npm", ".config/pip/pip.conf": "pip", ".m2/settings.xml": "maven", "_work/_tool/node/20.0.0/x64.complete": "node",
			".m2/repository/big.jar": strings.Repeat("x", 1<<20), ".m2/repository/bigger.jar": strings.Repeat("x", 3<<19), ".secrets/token": r.Service.Token(),
		} {
			write(t, filepath.Join(home, name), content)
		}
		spec := r.NewSpec("HOME="+home, "ONEJOB_TOKEN", "ONEJOB_TOKEN_FILE="+home+"/.secrets/token", "ONEJOB_TRUST_JOBS=true") // it is under /tmp
		spec.Mounts = []harness.Mount{harness.Tmpfs(home+"/.cache", 1<<20), harness.ReadOnly(home)}
		c, log := r.RunJobWithLog(spec, `tools=$PWD/../../_tool; cd
for file in .gitconfig .npmrc .config/pip/pip.conf .m2/settings.xml "$tools"/node/20.0.0/x64.complete; do printf '%s ' "$(cat "$file")"; done
echo more >>.gitconfig; mkdir .config/new .m2/repository "$tools"/node/22.0.0
[ -L .cache ]; touch .cache/file; [ -L .secrets/token ]`)
		fixture.AssertContains(t, log, "git npm pip maven node")
		fixture.AssertContains(t, fixture.GetWarnings(c), "without the subdirectories of .m2,")
	})
}

func TestUnderAReadOnlyRootJobsUseTheVolumeAtWork(t *testing.T) {
	scenario := func(t *testing.T, r *fixture.Fixture, env ...string) {
		spec := r.NewSpec(env...)
		spec.Mounts = []harness.Mount{harness.Tmpfs(r.Agent.Dir+"/_work", 1<<20), harness.ReadOnly(r.Agent.Dir)}
		_, log := r.RunJobWithLog(spec, "pwd -P")
		fixture.AssertContains(t, log, r.Agent.Dir+"/_work/")
	}
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) { scenario(t, r) })
	fixture.RunSubtest(t, "under a controller", sim.PlatformGitHub, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
		jit, _ := r.GitHub().GenerateJITConfig("minted")
		scenario(t, r, fixture.ReplaceServiceEnv("ACTIONS_RUNNER_INPUT_JITCONFIG="+jit)...)
	})
}

func TestRootHandsOverNoDirectoryThatAJobNamed(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	spec, private := asBuilder(t, r, r.Agent.Home), r.Agent.Home+"/private"
	fixture.Must(t, os.MkdirAll(private+"/inner", 0o755))
	write(t, r.Agent.Dir+"/.env", fmt.Sprintf("AGENT_TOOLSDIRECTORY=%s\nWORKER_DIAGLOGPATH=%[1]s\nAGENT_DIAGLOGPATH=%[1]s\n", private))
	before := snapshot(t, private)
	r.Run(spec).AssertStartFails(64, "cannot write its logs to "+private)
	if after := snapshot(t, private); !slices.Equal(before, after) {
		t.Errorf("%q became %q", before, after)
	}
}
