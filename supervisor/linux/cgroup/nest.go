package cgroup

import (
	"errors"
	"os"
	"path"
	"strings"
	"syscall"
)

// EnableNesting delegates the controllers to child cgroups, so that a Docker daemon's containers count towards this
// cgroup's usage and limits. It returns the daemon's --cgroup-parent, or "" for the default. It requires root.
func (g Group) EnableNesting() (parent string, err error) {
	// Under systemd, the daemon requests its cgroups from systemd.
	if g.v2Dir == "" || g.hasFile("run/systemd", "system") {
		return "", nil
	}
	writeFile := func(file, text string) error {
		return os.WriteFile(path.Join(g.root, g.v2Dir, file), []byte(text), 0o644)
	}
	if err := os.MkdirAll(path.Join(g.root, g.v2Dir, leafGroupName), 0o755); err != nil {
		return "", err
	}
	var controllers strings.Builder
	for name := range strings.FieldsSeq(g.readFile(g.v2Dir, "cgroup.controllers")) {
		controllers.WriteString("+" + name + " ")
	}
	// A cgroup that has processes cannot enable controllers, and a process can fork between the move and the write.
	const maxAttempts = 20
	for range maxAttempts {
		for pid := range strings.FieldsSeq(g.readFile(g.v2Dir, "cgroup.procs")) {
			_ = writeFile(leafGroupName+"/cgroup.procs", pid) // the process may have exited
		}
		if err = writeFile("cgroup.subtree_control", controllers.String()); !errors.Is(err, syscall.EBUSY) {
			break
		}
	}
	return strings.TrimPrefix(g.v2Dir, mountPath) + "/docker", err
}
