package deploy

import (
	"regexp"
	"strings"
	"testing"
)

// A Dockerfile cannot include another, so each has a copy. Equal copies also share one cached compile.
func TestImagesShareTheirBuildStage(t *testing.T) {
	stageOf := func(path string) node {
		_, rest, _ := strings.Cut(read(t, path), "\nFROM ")
		stage, _, _ := strings.Cut(rest, "\nFROM ")
		return node{stage}
	}
	for _, path := range glob(t, repository+"/images/*/Dockerfile") {
		wantSame(t, "the build stage of "+path, stageOf(path), stageOf(repository+"/images/onejob/Dockerfile"))
	}
}

// A stage has one parent, so the default and the full image each have a copy of what follows the agent's installation.
func TestBothImagesOfAnAgentEndAlike(t *testing.T) {
	ending := regexp.MustCompile(`(?s)\nCOPY --from=agent .*?\nENTRYPOINT [^\n]*`)
	comment := regexp.MustCompile(`\n#.*`)
	for _, platform := range []string{"azure", "github"} {
		endings := ending.FindAllString(comment.ReplaceAllString(read(t, repository+"/images/"+platform+"/Dockerfile"), ""), -1)
		if len(endings) != 2 || endings[0] != endings[1] {
			t.Errorf("the images for %s end in %q, want two equal endings", platform, endings)
		}
	}
}

func TestARCValuesRunTheImagesEntrypoint(t *testing.T) {
	_, entrypoint, _ := strings.Cut(read(t, examples+"/arc/Dockerfile"), "\nENTRYPOINT ")
	command := example(t, "arc-values.yaml")[0].at("template.spec.containers.0.command")
	wantSame(t, "the runner's command", command, parse(t, entrypoint)[0])
}
