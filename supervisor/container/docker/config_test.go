package docker

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"onejob/supervisor/config"
)

func writeTestFile(t *testing.T, path, content string) string {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestNoFlagRepeatsTheConfiguration(t *testing.T) {
	for config, want := range map[string]string{
		"":                                 "--host unix:///s --group 7",
		`{"group": "", "mtu": 1400}`:       "--host unix:///s",
		"\ufeff{\"hosts\": [\"unix://\"]}": "--group 7",
	} {
		o, err := readDaemonConfig(writeTestFile(t, t.TempDir()+"/daemon.json", config))
		if got := strings.Join(o.buildFlags("/s", "7"), " "); err != nil || got != want {
			t.Errorf("%q gives %q and %v, want %q", config, got, err, want)
		}
	}
	if _, err := readDaemonConfig(writeTestFile(t, t.TempDir()+"/daemon.json", `{"mtu": 1400,}`)); err == nil || !strings.Contains(err.Error(), "daemon.json") {
		t.Errorf("a stray comma gives %v", err)
	}
}

func TestAPathInTheConfigurationMeansWhatItDoesToTheEngine(t *testing.T) {
	const defaults = "/var/lib/docker /var/run/docker /var/run/docker.pid"
	for config, want := range map[string]string{
		`{}`: defaults,
		`{"data-root": "", "exec-root": "", "pidfile": ""}`:               defaults,
		`{"data-root": "data", "exec-root": "/run/", "pidfile": "./pid"}`: "/data /run /pid",
	} {
		o, err := readDaemonConfig(writeTestFile(t, t.TempDir()+"/daemon.json", config))
		if got := o.DataRoot + " " + o.ExecRoot + " " + o.PidFile; err != nil || got != want {
			t.Errorf("%s gives %q and %v, want %q", config, got, err, want)
		}
	}
}

func TestADirectoryNamedAsThePidFileIsLeftAlone(t *testing.T) {
	dir := t.TempDir()
	file := writeTestFile(t, dir+"/pids/other", "")
	release, err := daemonConfig{DataRoot: dir + "/data", ExecRoot: dir + "/run", PidFile: dir + "/pids"}.prepareDirectories(config.CleanNothing, nil)
	if err != nil {
		t.Fatal(err)
	}
	release()
	if _, err := os.Stat(file); err != nil {
		t.Error(err)
	}
}

func TestOtherProgramsFilesWithTheEnginesNamesAreLeftAlone(t *testing.T) {
	dir := t.TempDir()
	o := daemonConfig{DataRoot: dir + "/data", ExecRoot: dir, PidFile: writeTestFile(t, dir+"/notes", "no pid")}
	foreign := []string{o.PidFile, writeTestFile(t, dir+"/netns/vpn", ""), writeTestFile(t, dir+"/containerd/state", "")}
	for range 2 {
		release, err := o.prepareDirectories(config.CleanAll, nil)
		if err != nil {
			t.Fatal(err)
		}
		release()
	}
	for _, path := range foreign {
		if _, err := os.Stat(path); err != nil {
			t.Error(err)
		}
	}
}

func TestDataOnAVolumeIsDiscardedOnlyIfCleaningIsTurnedOn(t *testing.T) {
	for cleaning, gone := range map[config.CleanMode]bool{config.CleanWritableLayer: false, config.CleanNothing: false, config.CleanAll: true} {
		volume, err := os.MkdirTemp("/dev/shm", "engine") // never a container's own layer, as the temporary directory can be
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = os.RemoveAll(volume) })
		start := func() {
			release, err := daemonConfig{DataRoot: volume + "/data", ExecRoot: volume + "/run"}.prepareDirectories(cleaning, nil)
			if err != nil {
				t.Fatal(err)
			}
			release()
		}
		start()
		image := writeTestFile(t, volume+"/data/image/overlay2/repositories.json", "{}")
		start()
		if _, err := os.Stat(image); errors.Is(err, fs.ErrNotExist) != gone {
			t.Errorf("with cleaning %d: %v", cleaning, err)
		}
	}
}

func TestOnlyADeadEnginesStateIsRemoved(t *testing.T) {
	dir, err := os.MkdirTemp("", "engine") // short, for the socket
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	o := daemonConfig{DataRoot: dir + "/data", ExecRoot: dir + "/run", PidFile: writeTestFile(t, dir+"/docker.pid", "7")}
	release, err := o.prepareDirectories(config.CleanAll, nil)
	if err != nil {
		t.Fatal(err)
	}
	release()
	writeTestFile(t, o.PidFile, "7")
	stale, other := writeTestFile(t, dir+"/run/containerd/containerd.pid", "8"), writeTestFile(t, dir+"/run/other", "")
	live, err := net.Listen("unix", dir+"/run/containerd/containerd.sock")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := o.prepareDirectories(config.CleanAll, nil); err == nil || !strings.Contains(err.Error(), "another Docker daemon") {
		t.Fatalf("beside a live engine, got %v", err)
	}
	_ = live.Close()
	release, err = o.prepareDirectories(config.CleanAll, nil)
	if err != nil {
		t.Fatal(err)
	}
	release()
	for path, gone := range map[string]bool{o.PidFile: true, stale: true, other: false} {
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) != gone {
			t.Errorf("%s: %v", path, err)
		}
	}
}
