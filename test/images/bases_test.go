//go:build images

package images

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// No registry has this prefix.
const imagePrefix = "localhost/onejob-test-"

// errUnavailable marks a lack of this machine's, as against a fault of the product's.
var errUnavailable = errors.New("cannot test images")

var engine = sync.OnceValue(func() error {
	if os.Getenv("DOCKER_HOST") == "" {
		return fmt.Errorf("%w: set DOCKER_HOST to a local engine, or use scripts/with-docker.sh", errUnavailable)
	}
	if _, err := runCommand("docker", "version"); err != nil {
		return fmt.Errorf("%w: %w", errUnavailable, err)
	}
	return nil
})

// inCache gives the path of a file or directory that outlasts the run. Unless it is there, create makes it at the
// path that it is given. Runs that share the cache take turns.
func inCache(name string, create func(path string) error) (string, error) {
	home, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(home, "onejob-test-images", name)
	unlock, err := lock(path + ".lock")
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := errors.Join(os.RemoveAll(path+".part"), create(path+".part")); err != nil {
		return "", err
	}
	return path, os.Rename(path+".part", path)
}

func lock(path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	return func() { _ = file.Close() }, unix.Flock(int(file.Fd()), unix.LOCK_EX)
}

// cached gives a base from the engine, else from the user's cache directory, else from create.
func cached(image string, create func() error) (string, error) {
	if err := engine(); err != nil {
		return "", err
	}
	present := func() bool {
		_, err := runCommand("docker", "image", "inspect", image)
		return err == nil
	}
	if present() {
		return image, nil
	}
	archive, err := inCache(strings.TrimPrefix(image, imagePrefix)+".tar", func(path string) error {
		if err := create(); err != nil {
			return err
		}
		_, err := runCommand("docker", "save", "--output", path, image)
		return err
	})
	if err == nil && !present() {
		_, err = runCommand("docker", "load", "--input", archive)
	}
	return image, err
}

// systemBase stands in for BASE_IMAGE: the smallest installation of this machine's Debian or Ubuntu release.
var systemBase = sync.OnceValues(func() (string, error) {
	release, err := runCommand("sh", "-c", `. /etc/os-release && echo "$VERSION_CODENAME"`)
	if err != nil {
		return "", err
	}
	image := imagePrefix + "system:" + release
	return cached(image, func() error {
		if _, err := exec.LookPath("debootstrap"); err != nil || os.Geteuid() != 0 {
			return fmt.Errorf("%w: making the base image needs root and debootstrap", errUnavailable)
		}
		root := filepath.Join(tempDir, "system")
		// In a namespace, so that a failure leaves nothing mounted.
		args := []string{"--mount", "debootstrap", "--variant=minbase", "--include=ca-certificates", "--components=" + components(), release, root}
		if mirror := aptMirror(release); mirror != "" {
			args = append(args, mirror)
		}
		if _, err := runCommand("unshare", args...); err != nil {
			return err
		}
		// Like the official bases, it installs packages without fsync and manuals, and has a CMD, which the shipped
		// images must not inherit.
		const script = `printf '%s\n' force-unsafe-io 'path-exclude /usr/share/'{doc,man,locale}'/*' >"$1/etc/dpkg/dpkg.cfg.d/docker"
			echo 'Acquire::Languages "none";' >"$1/etc/apt/apt.conf.d/docker"
			tar -C "$1" --exclude='./var/cache/apt/archives/*.deb' --exclude='./var/lib/apt/lists/*' --exclude='./usr/share/locale/*' -c . |
				docker import --change 'CMD ["bash"]' - "$2"`
		_, err := runCommand("bash", "-e", "-o", "pipefail", "-c", script, "bash", root, image)
		return err
	})
})

// components are those of the official base. Ubuntu keeps git-lfs and Docker in universe.
func components() string {
	if _, err := runCommand("sh", "-c", `. /etc/os-release && [ "$ID" = ubuntu ]`); err == nil {
		return "main,universe"
	}
	return "main"
}

// aptMirror is where apt gets the release. If it is empty, debootstrap has a default.
func aptMirror(release string) string {
	addresses, _ := runCommand("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)", "Release: "+release, "Component: main")
	for address := range strings.FieldsSeq(addresses) {
		if strings.HasPrefix(address, "http") {
			return address
		}
	}
	return ""
}

// goBase stands in for GO_IMAGE: this machine's Go, with the modules fetched and compiled.
var goBase = sync.OnceValues(func() (string, error) {
	tree, err := copySourceOnce()
	if err != nil {
		return "", err
	}
	settings, goErr := runCommand("go", "env", "GOVERSION", "GOROOT", "GOMODCACHE")
	sums, sumsErr := os.ReadFile(filepath.Join(tree, "go.sum"))
	if err := errors.Join(goErr, sumsErr); err != nil {
		return "", err
	}
	values := strings.Split(settings, "\n")
	goVersion, goRoot, modules := values[0], values[1], values[2]
	image := fmt.Sprintf("%sgo:%.6x", imagePrefix, sha256.Sum256(append(sums, goVersion...)))

	return cached(image, func() error {
		var debootstrap sync.WaitGroup
		debootstrap.Go(func() { _, _ = systemBase() }) // it uses one core, and gives its result again below
		defer debootstrap.Wait()
		// The compiler's cache is kept, so that a new dependency does not compile the others again.
		compiled, err := inCache(goVersion, func(path string) error { return os.Mkdir(path, 0o755) })
		if err != nil {
			return err
		}
		context := filepath.Join(tempDir, "go")
		env := []string{
			"GOMODCACHE=" + context + "/modules", "GOCACHE=" + compiled, "GOFLAGS=-modcacherw -buildvcs=false",
			"GOPROXY=file://" + modules + "/cache/download", "CGO_ENABLED=0",
		}
		const script = `context=$1 root=$2 compiled=$3 && shift 3 && go mod download && mkdir "$context" &&
			env "$@" go mod download && env "$@" go build -trimpath ./supervisor/... &&
			cp -RL "$root" "$context/root" && rm -rf "$context/root/test" && cp -R "$compiled" "$context/cache"`
		if _, err := runCommandIn(tree, nil, "sh", append([]string{"-c", script, "sh", context, goRoot, compiled}, env...)...); err != nil {
			return err
		}
		system, err := systemBase()
		if err != nil {
			return err
		}
		_, err = build(image, "testdata/go.Dockerfile", context, "--build-arg", "BASE_IMAGE="+system)
		return err
	})
})

// build gives the build's log. The classic builder is the one that every engine and client has.
func build(image, dockerfile, context string, flags ...string) (string, error) {
	args := append([]string{"build", "--force-rm", "--network", "host", "--tag", image, "--file", dockerfile}, flags...)
	return runCommandIn("", []string{"DOCKER_BUILDKIT=0"}, "docker", append(args, context)...)
}
