package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// FakeCgroup is a cgroup v2 directory of regular files, with a memory limit as Kubernetes sets it. The kernel enforces nothing, so
// it needs no privileges. test/vm uses real cgroups.
type FakeCgroup struct{ dir string }

// NewFakeCgroup creates a FakeCgroup with a memory limit of limit bytes, next to the agent's directory.
func (a *Agent) NewFakeCgroup(limit int64) (FakeCgroup, error) {
	g := FakeCgroup{filepath.Join(filepath.Dir(a.Dir), "cgroup")}
	err := os.Mkdir(g.dir, 0o755)
	for file, value := range map[string]any{
		"cgroup.type": "domain", "memory.oom.group": 1, "memory.max": limit, "memory.high": "max", "memory.swap.max": 0,
		"memory.current": 0, "memory.stat": "inactive_file 0\nactive_file 0",
	} {
		err = errors.Join(err, g.WriteFile(file, value))
	}
	return g, err
}

// Mount returns the bind mount of the cgroup at /sys/fs/cgroup.
func (g FakeCgroup) Mount() Mount { return Bind(g.dir, "/sys/fs/cgroup") }

// WriteFile atomically replaces the content of file with value.
func (g FakeCgroup) WriteFile(file string, value any) error {
	path := filepath.Join(g.dir, file)
	return errors.Join(os.WriteFile(path+".new", fmt.Appendln(nil, value), 0o644), os.Rename(path+".new", path))
}
