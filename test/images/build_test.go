//go:build images

package images

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// canary is the mirror's password, and the content of stray files in the build context. It is in two parts so that
// this file does not hold it.
const canary = "canary-" + "5f1c9e07d2"

// The kinds of image. Each but the first exists for each platform.
const (
	binaryOnly = "binary"
	ready      = "ready"
	full       = "full"
	noAgent    = "no-agent"
	byFrom     = "from"
	byCopy     = "copy-from"
	// These two are GitHub's alone.
	withRealRunner = "real-runner"
	forController  = "arc"
)

type built struct {
	name, log string
	err       error
}

var (
	// building makes builds take turns, so that each finds the last one's layers in the cache.
	building sync.Mutex
	builds   = map[string]built{}
)

// imageName has a tag for each checkout, so that several can share an engine and its layers.
func imageName(name string) string {
	checkout, _ := filepath.Abs(repository) // it fails only without a working directory
	return fmt.Sprintf("%s%s:%.4x", imagePrefix, name, sha256.Sum256([]byte(checkout)))
}

// image builds a shipped Dockerfile on first use.
func image(t testing.TB, kind, platform string) built {
	t.Helper()
	building.Lock()
	defer building.Unlock()
	result := buildOnce(kind, platform)
	mustHave(t, result.err)
	return result
}

// mustHave skips the test if the machine lacks something, and fails it on any other error.
func mustHave(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, errUnavailable) {
		fixture.SkipUnsupported(t, err.Error())
	}
	fixture.Must(t, err)
}

func buildOnce(kind, platform string) built {
	name := imageName(strings.TrimSuffix(kind+"-"+platform, "-"))
	if _, done := builds[name]; !done {
		log, err := buildShipped(name, kind, platform)
		builds[name] = built{name, log, err}
	}
	return builds[name]
}

func buildShipped(name, kind, platform string) (string, error) {
	compiler, err := goBase()
	if err != nil {
		return "", err
	}
	system, err := systemBase()
	if err != nil {
		return "", err
	}
	context, err := contextWithSecrets()
	if err != nil {
		return "", err
	}
	args := map[string]string{"GO_IMAGE": compiler, "BASE_IMAGE": system, "GOPROXY": "off", "VERSION": version}
	dockerfile := filepath.Join(context, "images", platform, "Dockerfile")
	var flags []string
	var parent built
	switch kind {
	case binaryOnly:
		dockerfile = filepath.Join(context, "images/onejob/Dockerfile")
	case noAgent:
		flags = []string{"--target", "base"}
	case full:
		flags = []string{"--target", "full"}
	case byFrom:
		parent = buildOnce(ready, platform)
		args["AGENT_IMAGE"] = parent.name
	case byCopy:
		parent = buildOnce(binaryOnly, "")
		args["ONEJOB_IMAGE"], args["PLATFORM"] = parent.name, platform
	case forController:
		parent = buildOnce(binaryOnly, "")
		args["ONEJOB_IMAGE"], args["RUNNER_IMAGE"] = parent.name, imageName("githubs-own")
		agent := buildOnce(ready, platform)
		_, err := build(args["RUNNER_IMAGE"], "testdata/runner.Dockerfile", "testdata", "--build-arg", "BASE_IMAGE="+system, "--build-arg", "AGENT_IMAGE="+agent.name)
		parent.err = cmp.Or(parent.err, agent.err, err)
	}
	if parent.err != nil {
		return "", parent.err
	}
	if parent.name != "" {
		context = filepath.Join(context, "docs/examples", kind)
		dockerfile = filepath.Join(context, "Dockerfile")
	}
	if kind == ready || kind == full || kind == byCopy || kind == withRealRunner {
		closeMirror, err := serveAgent(kind, platform, args)
		if err != nil {
			return "", err
		}
		defer closeMirror()
	}
	for name, value := range args {
		flags = append(flags, "--build-arg", name+"="+value)
	}
	return build(name, dockerfile, context, flags...)
}

// serveAgent starts a mirror, and adds the build arguments that name it.
func serveAgent(kind, platform string, args map[string]string) (stop func(), err error) {
	pack := func() (sim.Package, error) { return harness.BuildPackage(platform) }
	if kind == withRealRunner {
		pack = realRunner
	}
	agent, err := pack()
	if err != nil {
		return nil, err
	}
	service, err := sim.New(platform, sim.Options{})
	if err != nil {
		return nil, err
	}
	service.PublishPackage(agent)
	args["AGENT_VERSION"], args["AGENT_MIRROR"] = agent.Version, addCanaryPassword(service.MirrorURL())
	if github, isGitHub := service.(*sim.GitHub); isGitHub && kind != byCopy {
		publishActions(github)
		args["CACHED_ACTIONS"], args["ACTIONS_API_URL"] = cachedActions, addCanaryPassword(github.APIURL())
	}
	return service.Close, nil
}

func addCanaryPassword(url string) string {
	return strings.Replace(url, "://", "://builder:"+canary+"@", 1)
}

// contextWithSecrets is the source as a careless user would have it.
var contextWithSecrets = sync.OnceValues(func() (string, error) {
	clean, err := copySourceOnce()
	if err != nil {
		return "", err
	}
	context := filepath.Join(tempDir, "context")
	_, err = runCommand("cp", "-R", clean, context)
	for _, name := range []string{".env", "token", "docs/examples/from/.env", "docs/examples/copy-from/.env"} {
		err = errors.Join(err, os.WriteFile(filepath.Join(context, name), []byte(canary), 0o644))
	}
	return context, err
})
