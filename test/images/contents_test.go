//go:build images

package images

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestImageDerivedByFromRunsAJobWithItsTool(t *testing.T) {
	each(t, byFrom, func(t *testing.T, c *container) {
		fixture.AssertContains(t, c.create().wantJob(`make --version && echo "uid $(id -u)"`), "GNU Make", "uid 1001")
	})
}

func TestImageDerivedByCopyRunsAJob(t *testing.T) {
	each(t, byCopy, func(t *testing.T, c *container) {
		fixture.AssertContains(t, c.create().wantJob(`echo "uid $(id -u) in $PWD"`), "uid 1001 in /agent/_work")
	})
}

func TestImagesKnowTheirVersion(t *testing.T) {
	t.Parallel()
	for _, shipped := range []built{image(t, binaryOnly, ""), image(t, ready, sim.PlatformGitHub), image(t, ready, sim.PlatformAzure)} {
		said, err := runCommand("docker", "run", "--rm", "--pull", "never", "--network", "none", shipped.name, "version")
		fixture.Must(t, err)
		config, err := runCommand("docker", "inspect", "--format", `{{index .Config.Labels "org.opencontainers.image.version"}} {{.Config.User}}`, shipped.name)
		fixture.Must(t, err)
		if said != "onejob "+version || config != version+" 1001" {
			t.Errorf("%s says %q, and its label and user are %q", shipped.name, said, config)
		}
	}
}

func TestNoCredentialReachesALayerTheHistoryOrTheBuildLog(t *testing.T) {
	t.Parallel()
	// docker save writes a shared layer once.
	save := []string{"save", "--output", filepath.Join(t.TempDir(), "images.tar"), image(t, binaryOnly, "").name}
	for _, platform := range sim.Platforms {
		for _, kind := range []string{ready, byFrom, byCopy} {
			shipped := image(t, kind, platform)
			save = append(save, shipped.name)
			if strings.Contains(shipped.log, canary) {
				t.Errorf("the build of %s shows the mirror's password:\n%s", shipped.name, shipped.log)
			}
		}
	}
	_, err := runCommand("docker", save...)
	fixture.Must(t, err)
	// The first two show that the search can see into layers and into the history.
	for text, want := range map[string]int{"FAKEAGENT_BEHAVIORS": 0, "apt-get install -y --no-install-recommends make": 0, canary: 1} {
		search := exec.Command("grep", "--quiet", "--fixed-strings", text, save[2])
		if err := search.Run(); search.ProcessState.ExitCode() != want {
			t.Errorf("searching the images for %q: %v, want exit status %d", text, err, want)
		}
	}
}
