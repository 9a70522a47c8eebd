//go:build images

package images

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// cachedActions is the build argument of the GitHub images. It has each separator, a path, a slash in a ref, and a name
// that is not in its canonical letter case.
const cachedActions = "actions/checkout@v7, azure/login@v2\nacme/tools/lint@releases/v1"

// publishActions publishes cachedActions, and the action that the manual's derived image adds.
func publishActions(github *sim.GitHub) {
	for repository, ref := range map[string]string{"actions/checkout": "v7", "Azure/login": "v2", "acme/tools": "releases/v1", "actions/setup-node": "v7"} {
		github.PublishAction(repository, ref, 10_000)
	}
}

// readManualExample returns the first code block of docs/deployment.md that contains text.
func readManualExample(t *testing.T, text string) string {
	t.Helper()
	page, err := os.ReadFile(repository + "/docs/deployment.md")
	fixture.Must(t, err)
	match := regexp.MustCompile("```\\w+\n([^`]*" + regexp.QuoteMeta(text) + "[^`]*)```").FindSubmatch(page)
	if match == nil {
		t.Fatalf("docs/deployment.md has no code block with %q", text)
	}
	return string(match[1])
}

func TestRealRunnerDownloadsOnlyUncachedActions(t *testing.T) {
	c := onGitHub(t, withRealRunner)
	publishActions(c.GitHub())
	dockerfile := regexp.MustCompile(`FROM .*`).ReplaceAllString(readManualExample(t, "RUN cache-actions"), "FROM "+c.image+"\nARG ACTIONS_API_URL")
	c.image = imageName("more-actions")
	_, err := build(c.image, c.WriteFile("Dockerfile", dockerfile), t.TempDir(), "--build-arg", "ACTIONS_API_URL="+c.GitHub().APIURL())
	fixture.Must(t, err)
	movedSHA := c.GitHub().PublishAction("actions/checkout", "v7", 10_000)

	jobID := c.Service.QueueJob(sim.JobSpec{Steps: []sim.Step{
		{Uses: "actions/checkout@v7"},
		{Uses: "azure/login@v2"},
		{Uses: "acme/tools@releases/v1"},
		{Uses: "actions/setup-node@v7"},
		{Run: `echo "writable: [$(find /opt -name hostedtoolcache -prune -o -writable -print)]"`},
	}})
	c.create(buildEnvFlags(c.listIsolationVariables())...).start().AssertExit(0)
	fixture.AssertContains(t, c.AssertJobResult(jobID, sim.Succeeded).Log,
		"actions/checkout ran at "+movedSHA, "Azure/login ran at", "acme/tools ran at", "actions/setup-node ran at", "writable: []")
	if downloadCount := c.Service.Counters().Listener[sim.OpDownloadAction]; downloadCount != 1 {
		t.Errorf("the runner downloaded %d actions, want only the one whose tag moved", downloadCount)
	}
}

func TestCacheActionsNamesTheCauseAndCachesNothingOnError(t *testing.T) {
	for name, test := range map[string]struct {
		action, expected string
		fault            sim.Fault
	}{
		"no ref":       {action: "actions/checkout", expected: "'actions/checkout' is not an action in a repository; write OWNER/REPOSITORY@REF"},
		"local action": {action: "./tools/lint@v1", expected: "is not an action in a repository"},
		"image":        {action: "docker://alpine@sha256:00", expected: "is not an action in a repository"},
		"glob":         {action: "*", expected: "'*' is not an action"},
		"unknown ref":  {action: "actions/checkout@v99", expected: "cannot resolve actions/checkout@v99"},
		"rate limit":   {"actions/checkout@v7", "add a token to ACTIONS_API_URL", sim.Fault{On: sim.OpResolveAction, Do: sim.Throttle(403, 0)}},
		"login page":   {"actions/checkout@v7", "cannot resolve", sim.Fault{On: sim.OpResolveAction, Do: sim.RespondHTML(200)}},
		"no archive":   {"actions/checkout@v7", "cannot download", sim.Fault{On: sim.OpDownloadAction, Do: sim.RespondStatus(404)}},
		"bad archive":  {"actions/checkout@v7", "is not a tar.gz archive", sim.Fault{On: sim.OpDownloadAction, Do: sim.RespondHTML(200)}},
	} {
		t.Run(name, func(t *testing.T) {
			r := fixture.NewParallel(t, sim.PlatformGitHub)
			publishActions(r.GitHub())
			r.Service.InjectFault(test.fault)
			cacheDir := t.TempDir()
			env := []string{"ACTIONS_RUNNER_ACTION_ARCHIVE_CACHE=" + cacheDir, "ACTIONS_API_URL=" + addCanaryPassword(r.GitHub().APIURL())}
			_, err := runCommandIn(repository, env, "images/github/cache-actions.sh", test.action)
			fixture.AssertContains(t, fmt.Sprint(err), test.expected)
			fixture.AssertNotContains(t, fmt.Sprint(err), canary)
			if archives, _ := filepath.Glob(cacheDir + "/*/*.tar.gz"); len(archives) > 0 {
				t.Errorf("the cache has %v", archives)
			}
		})
	}
}

func TestCacheActionsRequiresRootInTheImage(t *testing.T) {
	c := onGitHub(t, ready)
	_, err := runCommand("docker", "run", "--rm", "--pull", "never", "--network", "none", "--entrypoint", "cache-actions", c.image)
	fixture.AssertContains(t, fmt.Sprint(err), "run cache-actions after USER root")
}
