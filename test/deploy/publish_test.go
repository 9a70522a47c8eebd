package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// immutableGitHub is gh for a repository whose published releases take no file. The file state holds the release's.
const immutableGitHub = `cd "$(dirname "$0")"
state=$(cat state)
case $2 in
list) case $state in
	down) exit 1 ;;
	none) echo '[{"tagName":"v0.10.0","isDraft":false,"isLatest":true}]' ;;
	*) jq -n --arg state "$state" '[{tagName: env.TAG, isDraft: ($state == "draft")}]' ;;
	esac ;;
view) jq -Rn '{assets: [{name: inputs}]}' <assets ;;
create) [ "$state" = none ] || exit 1
	case "$*" in *--prerelease=true*) echo "a prerelease" ;; esac
	case "$*" in *--draft*) echo draft ;; *) echo published ;; esac >state ;;
upload) [ "$state" = draft ] || { echo "HTTP 422" >&2; exit 1; }
	shift 4; printf '%s\n' "$@" >assets ;;
edit) [ "$4" = --draft=false ] || exit 1
	if [ "$5" = --latest=false ]; then echo published; else echo latest; fi >state ;;
esac`

// withProgram runs one of the repository's scripts with a shell script in place of a program.
func withProgram(t *testing.T, bin, program, text, script string, args ...string) (string, error) {
	t.Helper()
	requireTool(t, "jq")
	must(t, os.WriteFile(filepath.Join(bin, program), []byte("#!/bin/sh\n"+text+"\n"), 0o755))
	command := exec.CommandContext(t.Context(), repository+"/scripts/"+script, args...)
	command.Env = append(os.Environ(), "PATH="+bin+":"+os.Getenv("PATH"), "TAG="+args[0], "GITHUB_SERVER_URL=server", "GITHUB_REPOSITORY=o/r")
	output, err := command.CombinedOutput()
	return string(output), err
}

func TestPublishingWorksWhereReleasesAreImmutable(t *testing.T) {
	const all = "binary\nSHA256SUMS\n"
	for name, test := range map[string]struct {
		tag, state, assets, want, says string
		fails                          bool
	}{
		"a new tag":             {"v1.0.0", "none", "", "latest\n" + all, "", false},
		"a fix to an older one": {"v0.9.1", "none", "", "published\n" + all, "", false},
		"a candidate":           {"v1.0.0-rc.1", "none", "", "published\n" + all, "a prerelease", false},
		"after a broken upload": {"v1.0.0", "draft", "binary\n", "latest\n" + all, "", false},
		"a second run":          {"v1.0.0", "published", "older\nSHA256SUMS\n", "published\nolder\nSHA256SUMS\n", "published already", false},
		"published by hand":     {"v1.0.0", "published", "", "published\n", "push a new tag", true},
		"GitHub is down":        {"v1.0.0", "down", "", "down\n", "", true},
	} {
		t.Run(name, func(t *testing.T) {
			bin := t.TempDir()
			must(t, os.WriteFile(filepath.Join(bin, "state"), []byte(test.state+"\n"), 0o644))
			must(t, os.WriteFile(filepath.Join(bin, "assets"), []byte(test.assets), 0o644))
			output, err := withProgram(t, bin, "gh", immutableGitHub, "publish-release.sh", test.tag, "binary", "SHA256SUMS")
			if (err != nil) != test.fails || !strings.Contains(output, test.says) || test.says == "" && output != "" {
				t.Errorf("it said %q, with %v", output, err)
			}
			state, err := os.ReadFile(filepath.Join(bin, "state"))
			must(t, err)
			assets, err := os.ReadFile(filepath.Join(bin, "assets"))
			must(t, err)
			if got := string(state) + string(assets); got != test.want {
				t.Errorf("the release is %q, want %q", got, test.want)
			}
		})
	}
}

func TestAnImageIsNamedForSigningOnlyAfterItsCheck(t *testing.T) {
	const docker = `case $1 in
buildx) while [ "$1" != --metadata-file ]; do shift; done; echo '{"containerimage.digest":"sha256:1"}' >"$2" ;;
run) echo "$DOCKER_DEFAULT_PLATFORM" >&2; echo onejob v1.0.0 ;;
esac`
	const want = "linux/arm64\nlinux/amd64\nname=registry/owner/onejob\ndigest=sha256:1\n"
	if output, err := withProgram(t, t.TempDir(), "docker", docker, "publish-image.sh", "push", "registry/Owner/onejob", "v1.0.0"); err != nil || output != want {
		t.Errorf("it said %q, with %v", output, err)
	}
	if output, err := withProgram(t, t.TempDir(), "docker", docker, "publish-image.sh", "push", "registry/Owner/onejob", "v2.0.0"); err == nil || strings.Contains(output, "digest=") {
		t.Errorf("for an image of another version it said %q, with %v", output, err)
	}
}

func TestOnlyTheLatestReleaseGivesTheLatestImage(t *testing.T) {
	const gh = `#!/bin/sh
echo '[{"tagName":"v1.1.0-rc.1","isLatest":false},{"tagName":"v0.9.1","isLatest":false},{"tagName":"v1.0.0","isLatest":true}]'`
	bin := t.TempDir()
	must(t, os.WriteFile(filepath.Join(bin, "gh"), []byte(gh), 0o755))
	for version, latest := range map[string]bool{"v1.0.0": true, "v1.1.0-rc.1": false, "v0.9.1": false} {
		output, err := withProgram(t, bin, "docker", `echo "$*"`, "publish-image.sh", "tag", "registry/onejob@sha256:1", version)
		must(t, err)
		if !strings.Contains(output, "--tag registry/onejob:"+version+" ") || strings.Contains(output, "onejob:latest") != latest {
			t.Errorf("for %s it ran docker %s", version, output)
		}
	}
}
