package harness

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"onejob/test/fakeagent/behavior"
	"onejob/test/fakeagent/journal"
	"onejob/test/sim"
)

// Agent is the files of one container. They outlive a [Container], so a test can restart on them.
type Agent struct {
	Platform string
	// Dir is the agent's root directory.
	Dir string
	// Home is the container's HOME and TMPDIR. Tests write their own files there too.
	Home string
	// IsReal is true if Dir contains a real runner, which ignores injected behaviors and writes no journal.
	IsReal bool
}

// NewAgent installs the fake agent in a new directory. For GitHub, it installs the runner in TEST_AGENT_DIR if that is set.
func NewAgent(platform string) (*Agent, error) {
	installed := os.Getenv(AgentDirVariable)
	if installed == "" || platform != sim.PlatformGitHub {
		return NewFakeAgent(platform)
	}
	a, err := NewEmptyAgent(platform)
	if err != nil {
		return nil, err
	}
	a.IsReal = true
	return a, a.copyRunner(installed)
}

// NewFakeAgent installs the fake agent, and ignores TEST_AGENT_DIR.
func NewFakeAgent(platform string) (*Agent, error) {
	a, err := NewEmptyAgent(platform)
	if err != nil {
		return nil, err
	}
	return a, a.installFakeAgent()
}

// NewEmptyAgent creates the directories without installing an agent.
func NewEmptyAgent(platform string) (*Agent, error) {
	parent, err := getTempDir()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(parent, platform+"-")
	if err != nil {
		return nil, err
	}
	a := &Agent{Platform: platform, Dir: filepath.Join(dir, "agent"), Home: filepath.Join(dir, "home")}
	return a, errors.Join(os.Chmod(dir, 0o755), os.Mkdir(a.Dir, 0o777), os.Chmod(a.Dir, 0o777), os.Mkdir(a.Home, 0o777), os.Chmod(a.Home, 0o777))
}

// Remove deletes the agent's files.
func (a *Agent) Remove() error {
	if os.Getuid() != 0 {
		_ = exec.Command("chmod", "-R", "u+rwX", filepath.Dir(a.Dir)).Run() // a job or an overlay may have made a directory read-only
	}
	return errors.Join(os.RemoveAll(filepath.Dir(a.Dir)), os.RemoveAll(a.SecretsDir()))
}

// ListenerName is the listener's process name.
func (a *Agent) ListenerName() string { return getProductName(a.Platform) + ".Listener" }

// WorkerName is the worker's process name.
func (a *Agent) WorkerName() string { return getProductName(a.Platform) + ".Worker" }

// ListenerPath is the listener's path.
func (a *Agent) ListenerPath() string { return filepath.Join(a.Dir, "bin", a.ListenerName()) }

// SetBehaviors replaces the fake agent's injected behaviors, starting with its next launch.
func (a *Agent) SetBehaviors(behaviors ...behavior.Behavior) error {
	return os.WriteFile(filepath.Join(a.Dir, behavior.FileName), []byte(behavior.Encode(behaviors...)), 0o644)
}

// ReadLaunches returns the fake listener's launches for command: run, configure, remove or --version.
func (a *Agent) ReadLaunches(command string) []journal.Launch { return journal.Read(a.Dir, command) }

// Env returns a minimal environment for a container. It inherits only DOTNET_ROOT, which a real runner may need.
func (a *Agent) Env() []string {
	env := []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + a.Home, "TMPDIR=" + a.Home}
	env = append(env, "DOCKER_HOST=unix://"+a.Home+"/docker.sock", "ONEJOB_DOCKER_WAIT=off") // never the host's Docker daemon
	if root := os.Getenv("DOTNET_ROOT"); a.IsReal && root != "" {
		env = append(env, "DOTNET_ROOT="+root)
	}
	return env
}

// products maps each platform to the prefix of its executable names and to the fake agent's version.
var products = map[string]struct{ name, version string }{
	sim.PlatformGitHub: {"Runner", "2.336.0"},
	sim.PlatformAzure:  {"Agent", "5.277.0"},
}

func getProductName(platform string) string {
	p, known := products[platform]
	if !known {
		panic("the harness has no product for the platform " + platform)
	}
	return p.name
}

func (a *Agent) installFakeAgent() error {
	binary, err := BuildFakeAgent()
	if err != nil {
		return err
	}
	bin := filepath.Join(a.Dir, "bin")
	return errors.Join(os.Mkdir(bin, 0o755), os.Link(binary, a.ListenerPath()), os.Link(binary, filepath.Join(bin, a.WorkerName())),
		os.WriteFile(a.ListenerPath()+".deps.json", buildManifest(a.Platform), 0o644))
}

// buildManifest returns the part of the listener's .deps.json that contains its version.
func buildManifest(platform string) []byte {
	return fmt.Appendf(nil, `{"libraries": {"%s.Listener/%s": {"type": "project"}}}`, getProductName(platform), products[platform].version)
}

// copyRunner copies the runner from the directory installed. It skips the state files, which hard links would share.
func (a *Agent) copyRunner(installed string) error {
	entries, err := os.ReadDir(installed)
	if err != nil {
		return err
	}
	var sources []string
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") && !strings.HasPrefix(entry.Name(), "_") {
			sources = append(sources, filepath.Join(installed, entry.Name()))
		}
	}
	// Hard links fail across file systems. -L follows symbolic links, or the runner would resolve its original directory.
	var output []byte
	for _, options := range []string{"-RLl", "-RLf"} {
		if output, err = exec.Command("cp", slices.Concat([]string{options}, sources, []string{a.Dir})...).CombinedOutput(); err == nil {
			return nil
		}
	}
	return fmt.Errorf("copying the runner in %s: %w\n%s", installed, err, output)
}

var packageCache sync.Map // keyed by platform; compression takes seconds under the race detector

// BuildPackage returns the fake agent in the vendor's archive format, for [sim.Service.PublishPackage].
func BuildPackage(platform string) (sim.Package, error) {
	once, _ := packageCache.LoadOrStore(platform, sync.OnceValues(func() (sim.Package, error) { return buildArchive(platform) }))
	return once.(func() (sim.Package, error))()
}

func buildArchive(platform string) (sim.Package, error) {
	path, err := BuildFakeAgent()
	if err != nil {
		return sim.Package{}, err
	}
	binary, err := os.ReadFile(path)
	if err != nil {
		return sim.Package{}, err
	}
	var archive bytes.Buffer
	zipped, _ := gzip.NewWriterLevel(&archive, gzip.BestSpeed) // the level is valid
	files := tar.NewWriter(zipped)
	for _, dir := range []string{"./", "./bin/"} {
		err = errors.Join(err, files.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o755}))
	}
	for _, part := range []string{".Listener", ".Worker"} {
		err = errors.Join(err, files.WriteHeader(&tar.Header{Name: "./bin/" + getProductName(platform) + part, Mode: 0o755, Size: int64(len(binary))}))
		_, writeErr := files.Write(binary)
		err = errors.Join(err, writeErr)
	}
	version := buildManifest(platform)
	err = errors.Join(err, files.WriteHeader(&tar.Header{Name: "./bin/" + getProductName(platform) + ".Listener.deps.json", Mode: 0o644, Size: int64(len(version))}))
	_, writeErr := files.Write(version)
	err = errors.Join(err, writeErr, files.Close(), zipped.Close())
	return sim.Package{Version: products[platform].version, Archive: archive.Bytes()}, err
}
