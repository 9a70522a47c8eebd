package docker

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"onejob/supervisor/container/docker/dockerapi"
	"onejob/supervisor/container/preflight"
)

// checkContainerJobSupport warns of conditions that fail container jobs even with a healthy daemon.
func (d *Daemon) checkContainerJobSupport(ctx context.Context) (warnings []preflight.Result) {
	// Both workers apply this test.
	if cgroups, _ := os.ReadFile("/proc/1/cgroup"); strings.Contains(strings.ToLower(string(cgroups)), ":/docker/") {
		warnings = preflight.Warnf("container jobs will fail, because the worker rejects them in a cgroup named /docker, the default on cgroup v1; " +
			"run this container with --cgroupns private (Compose: cgroup: private)")
	}
	mounts, ok := d.inspectContainerMounts(ctx)
	if !ok {
		return warnings
	}
	// In a copy of the agent, externals is a symlink, which the daemon resolves on the host.
	requiredDirs := []string{
		d.Layout.WorkDir(), d.Layout.ToolCacheDir(),
		filepath.Join(d.Layout.AgentDir, "externals"), filepath.Join(d.Layout.FindPackageDir(), "externals"),
	}
	if unmountedDirs := slices.DeleteFunc(slices.Compact(requiredDirs), mounts.hasSameHostPath); len(unmountedDirs) > 0 {
		warnings = append(warnings, preflight.Warnf("container jobs will fail, because the host's Docker daemon resolves these directories on the host, and they are not mounted "+
			"from the same paths there: %s; mount a directory with -v DIR:DIR, set ONEJOB_AGENT_DIR=DIR, and keep the workspace and %s inside it",
			strings.Join(unmountedDirs, ", "), d.ToolCacheVariable)...)
	}
	return warnings
}

type mountList []struct{ Source, Destination string }

// inspectContainerMounts returns this container's mounts. It succeeds only if the daemon is the one that runs this container.
func (d *Daemon) inspectContainerMounts(ctx context.Context) (_ mountList, ok bool) {
	mountInfo, _ := os.ReadFile("/proc/self/mountinfo")
	match := regexp.MustCompile(`/([0-9a-f]{64})/hosts /etc/hosts `).FindSubmatch(mountInfo)
	if match == nil || d.wrapper.Load() != nil {
		return nil, false
	}
	ctx, cancel := context.WithTimeout(ctx, permissionRetryTimeout)
	defer cancel()
	body, err := dockerapi.Get(ctx, d.Layout.Env(), "/containers/"+string(match[1])+"/json")
	if err != nil {
		return nil, false
	}
	defer func() { _ = body.Close() }()
	var container struct{ Mounts mountList }
	err = json.NewDecoder(io.LimitReader(body, 1<<20)).Decode(&container)
	return container.Mounts, err == nil
}

// hasSameHostPath reports whether the innermost mount that contains path has identical source and destination.
func (m mountList) hasSameHostPath(path string) (isSame bool) {
	longestMatch := 0
	for _, mount := range m {
		if strings.HasPrefix(path+"/", mount.Destination+"/") && len(mount.Destination) > longestMatch {
			longestMatch = len(mount.Destination)
			isSame = filepath.Clean(mount.Source) == mount.Destination
		}
	}
	return isSame
}
