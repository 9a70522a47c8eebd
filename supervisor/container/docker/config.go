package docker

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	"onejob/supervisor/config"
	"onejob/supervisor/container/layout"
	"onejob/supervisor/hint"
	"onejob/supervisor/linux/fsutil"
)

const (
	daemonConfigPath = "/etc/docker/daemon.json"
	// legacyIptablesDir, in the daemon's exec root, contains symlinks to iptables-legacy.
	legacyIptablesDir = "onejob-iptables"
)

// daemonConfig has the fields of daemon.json that onejob needs.
type daemonConfig struct {
	DataRoot string   `json:"data-root"`
	ExecRoot string   `json:"exec-root"`
	PidFile  string   `json:"pidfile"`
	Group    *string  `json:"group"`
	Hosts    []string `json:"hosts"`

	CgroupParent *string `json:"cgroup-parent"`
}

func readDaemonConfig(path string) (daemonConfig, error) {
	var c daemonConfig
	data, err := fsutil.ReadFile(path, 1<<20)
	if text := strings.TrimSpace(fsutil.DecodeText(data)); err == nil && text != "" {
		err = json.Unmarshal([]byte(text), &c)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return c, fmt.Errorf("cannot read %s: %w", path, err)
	}
	// dockerd treats an empty path, as in Docker's sample configuration, as the default. Its working directory is "/".
	c.DataRoot = filepath.Join("/", cmp.Or(c.DataRoot, "/var/lib/docker"))
	c.ExecRoot = filepath.Join("/", cmp.Or(c.ExecRoot, "/var/run/docker"))
	c.PidFile = filepath.Join("/", cmp.Or(c.PidFile, "/var/run/docker.pid"))
	return c, nil
}

// buildFlags omits the options that daemon.json sets, because dockerd rejects an option that is set in both.
func (c daemonConfig) buildFlags(socket, group string) (flags []string) {
	if c.Hosts == nil {
		flags = append(flags, "--host", "unix://"+socket)
	}
	if c.Group == nil {
		flags = append(flags, "--group", group)
	}
	return flags
}

// prepareDirectories locks the data root, and clears it if cleanMode applies to it. It also deletes the previous daemon's
// runtime state, as a reboot would, because the PIDs in it may have been reused.
func (c daemonConfig) prepareDirectories(cleanMode config.CleanMode, keepPaths []string) (release func(), err error) {
	if connection, err := net.Dial("unix", filepath.Join(c.ExecRoot, "containerd", "containerd.sock")); err == nil {
		_ = connection.Close()
		return nil, hint.Wrap(fmt.Errorf("another Docker daemon is using %s", c.ExecRoot), "do not share that directory, or set ONEJOB_DOCKER=require")
	}
	lock, err := lockDataRoot(c.DataRoot)
	if err != nil {
		return nil, hint.Wrap(err, "mount a separate writable volume there for each Docker daemon")
	}
	if pid, _ := fsutil.ReadFile(c.PidFile, 16); len(pid) > 0 && strings.Trim(string(pid), "0123456789\n") == "" {
		_ = os.Remove(c.PidFile) // dockerd reports a PID file that remains
	}
	for _, name := range []string{"containerd", "runtime-runc", "netns", legacyIptablesDir} {
		if err := recreateStateDir(filepath.Join(c.ExecRoot, name)); err != nil {
			printWarning("cannot clear %s, so the Docker daemon may fail to start: %s", filepath.Join(c.ExecRoot, name), err)
		}
	}
	isOnWritableLayer := layout.IsOnOverlay(c.DataRoot)
	if cleanMode == config.CleanAll || cleanMode == config.CleanWritableLayer && isOnWritableLayer {
		if err := clearDataRoot(c.DataRoot, keepPaths); err != nil {
			printWarning("cannot delete the Docker daemon's images and containers: %s", err)
		}
	}
	if isOnWritableLayer {
		printWarning("%s is not a volume, so the Docker daemon will be slow or fail to run containers; mount a volume there", c.DataRoot)
	}
	return lock.Release, nil
}

// recreateStateDir creates dir with only a marker file. It deletes an existing dir only if that has the marker, because
// daemon.json can set an exec root in which other programs use the same names.
func recreateStateDir(dir string) error {
	markerPath := filepath.Join(dir, layout.DockerMarkerFile)
	if fsutil.Exists(markerPath) {
		if err := fsutil.RemoveTree(dir); err != nil {
			return err
		}
	}
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return errors.New("the directory was not created by onejob")
	}
	return cmp.Or(os.MkdirAll(dir, 0o711), os.WriteFile(markerPath, nil, 0o600))
}
