//go:build images

package images

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// asUser clears what the caller's environment adds to a user's. An empty GOFLAGS would fall back on "go env -w".
var asUser = []string{
	"GOFLAGS=-buildvcs=auto", "MAKEFLAGS=", "GIT_CONFIG_GLOBAL=/dev/null",
	"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@localhost", "GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@localhost",
}

func shell(dir, script string, args ...string) (string, error) {
	return runCommandIn(dir, asUser, "sh", append([]string{"-ec", "unset VERSION DESTDIR; " + script, "sh"}, args...)...)
}

// origin is a repository of the working tree, tagged as a release.
var origin = sync.OnceValues(func() (string, error) {
	tree, err := copySourceOnce()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(tempDir, "origin")
	_, err = shell(tempDir, `cp -R "$1" "$2"; cd "$2"; git init -q; git add -A; git commit -qm release; git tag "$3"`, tree, dir, version)
	return "file://" + dir, err
})

// inClone runs a script in a new clone, with a directory to install in as $1. It deletes the clone, so that nothing
// can depend on it, and gives that directory and the script's output.
func inClone(t *testing.T, script string) (installed, output string) {
	t.Helper()
	url, err := origin()
	fixture.Must(t, err)
	clone, installed := t.TempDir(), t.TempDir()
	_, err = shell(clone, `git clone -q "$1" .`, url)
	fixture.Must(t, err)
	output, err = shell(clone, script, installed)
	fixture.Must(t, err)
	fixture.Must(t, os.RemoveAll(clone))
	return installed, output
}

func wantWorking(t *testing.T, binary string) {
	said, err := runCommandIn("/", nil, binary, "version")
	fixture.Must(t, err)
	if said != "onejob "+version {
		t.Errorf("the version is %q, want %s", said, version)
	}
	for _, platform := range sim.Platforms {
		t.Run(platform, func(t *testing.T) {
			r := fixture.New(t, platform, sim.Options{})
			id := r.Service.QueueJob(sim.NewScriptJob("true"))
			spec := r.NewSpec()
			spec.Command = []string{binary}
			r.Run(spec).AssertExit(0)
			r.AssertJobResult(id, sim.Succeeded)
			r.AssertPool()
		})
	}
}

func TestDistIsSmallStaticReproducibleAndRunsAJob(t *testing.T) {
	const script = `make -s dist >/dev/null; cp dist/* "$1"; cd "$1"; sha256sum --check --quiet SHA256SUMS; cat SHA256SUMS`
	dist, first := inClone(t, script)
	if _, second := inClone(t, "export CGO_ENABLED=1 GOAMD64=v3 GOFLAGS=-tags=other; "+script); second != first {
		t.Errorf("builds in two places differ:\n%s\n%s", first, second)
	}
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		fixture.AssertContains(t, first, "onejob-linux-"+arch)
		path := filepath.Join(dist, "onejob-linux-"+arch)
		binary, err := elf.Open(path)
		fixture.Must(t, err)
		dynamic := slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
		if binary.Machine != machine || dynamic {
			t.Errorf("the %s binary is for %v, and dynamic is %t", arch, binary.Machine, dynamic)
		}
		fixture.Must(t, binary.Close())
		info, err := os.Stat(path)
		fixture.Must(t, err)
		if info.Size() > 13_000_000 {
			t.Errorf("the %s binary has %d bytes", arch, info.Size())
		}
	}
	fixture.AssertContains(t, first, "onejob-"+version[1:]+".tgz")
	wantWorking(t, filepath.Join(dist, "onejob-linux-"+runtime.GOARCH))
}

func TestTheShortCheckPassesOnlyAWorkingImage(t *testing.T) {
	check := func(args ...string) (string, error) {
		return runCommandIn(repository, nil, "scripts/check-image.sh", args...)
	}
	for _, platform := range sim.Platforms {
		said, err := check(image(t, ready, platform).name, version, platform)
		fixture.Must(t, err)
		fixture.AssertContains(t, said, "git version", "removed by")
	}
	for cause, args := range map[string][]string{
		"not v9.9.9":     {image(t, ready, sim.PlatformGitHub).name, "v9.9.9"},
		"does not start": {image(t, binaryOnly, "").name, version, sim.PlatformGitHub},
	} {
		_, err := check(args...)
		fixture.AssertContains(t, fmt.Sprint(err), cause)
	}
}

func TestMakeInstallFromACloneRunsAJob(t *testing.T) {
	prefix, _ := inClone(t, `make -s install PREFIX="$1"`)
	wantWorking(t, filepath.Join(prefix, "bin/onejob"))
}

func TestGoInstallFromACloneRunsAJob(t *testing.T) {
	bin, _ := inClone(t, `GOBIN="$1" go install ./cmd/onejob`)
	wantWorking(t, filepath.Join(bin, "onejob"))
}

func TestBetweenReleasesTheVersionNamesTheCommit(t *testing.T) {
	for name, install := range map[string]string{"make": `make -s install PREFIX="$1"`, "go": `GOBIN="$1/bin" go install ./cmd/onejob`} {
		t.Run(name, func(t *testing.T) {
			prefix, commit := inClone(t, "git commit -q --allow-empty -m later; git rev-parse --short HEAD; "+install)
			said, err := runCommand(filepath.Join(prefix, "bin/onejob"), "version")
			fixture.Must(t, err)
			fixture.AssertContains(t, said, commit)
		})
	}
}
