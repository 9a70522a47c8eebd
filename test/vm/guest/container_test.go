//go:build vm

package guest_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
)

// box is how a platform sets a container up.
type box struct {
	// cgroup holds the files that it writes to the container's group.
	cgroup map[string]string
	// hostCgroups leaves the container in the host's cgroup namespace.
	hostCgroups, privileged bool
}

func mib(n int) string { return strconv.Itoa(n << 20) }

// pod has a memory limit as the kubelet sets it.
func pod(limit int) box {
	return box{cgroup: map[string]string{"memory.max": mib(limit), "memory.oom.group": "1", "memory.swap.max": "0"}}
}

func (b box) with(file, value string) box {
	b.cgroup = maps.Clone(b.cgroup)
	b.cgroup[file] = value
	return b
}

func (b box) inHostNamespace() box {
	b.hostCgroups = true
	return b
}

// container is onejob as PID 1 under runc, on this machine's files and network.
type container struct {
	*fixture.Container
	r     *fixture.Fixture
	group string
}

var containers atomic.Int32

func (b box) start(r *fixture.Fixture, env ...string) container {
	type object = map[string]any
	spec, name := r.NewSpec(env...), fmt.Sprint("pod", containers.Add(1))
	namespaces := []object{{"type": "pid"}, {"type": "mount"}, {"type": "ipc"}}
	if !b.hostCgroups {
		namespaces = append(namespaces, object{"type": "cgroup"})
	}
	process := object{"args": spec.Command, "env": spec.Env, "cwd": spec.Dir, "user": object{"uid": harness.UID, "gid": harness.UID}}
	access, resources := "ro", object{"unified": b.cgroup}
	if b.privileged {
		all := strings.Fields(`CAP_CHOWN CAP_DAC_OVERRIDE CAP_DAC_READ_SEARCH CAP_FOWNER CAP_FSETID CAP_KILL CAP_SETGID CAP_SETUID CAP_SETPCAP
			CAP_NET_BIND_SERVICE CAP_NET_ADMIN CAP_NET_RAW CAP_SYS_CHROOT CAP_SYS_PTRACE CAP_SYS_ADMIN CAP_SYS_RESOURCE CAP_MKNOD CAP_AUDIT_WRITE CAP_SETFCAP CAP_BPF`)
		process["user"], process["capabilities"] = object{}, object{"bounding": all, "effective": all, "permitted": all}
		access, resources["devices"] = "rw", []object{{"allow": true, "access": "rwm"}}
	}
	mount := func(kind, target string, options ...string) object {
		return object{"type": kind, "source": kind, "destination": target, "options": options}
	}
	config, err := json.Marshal(object{
		"ociVersion": "1.0.2", "root": object{"path": "/container"}, "process": process,
		"mounts": []object{
			mount("proc", "/proc"), mount("tmpfs", "/dev"), mount("devpts", "/dev/pts"), mount("tmpfs", "/dev/shm", "mode=1777"),
			mount("tmpfs", "/run"), mount("sysfs", "/sys", access), mount("cgroup", "/sys/fs/cgroup", access),
		},
		"linux": object{"namespaces": namespaces, "cgroupsPath": "/pods/" + name, "resources": resources},
	})
	fixture.Must(r.T, err)
	bundle := filepath.Dir(r.WriteFile("config.json", string(config)))
	r.T.Cleanup(func() { _ = exec.Command("runc", "delete", "--force", name).Run() }) // it may have ended
	spec.Command, spec.NotPID1 = []string{"/usr/bin/runc", "run", "--bundle", bundle, name}, true
	return container{r.Run(spec), r, "/sys/fs/cgroup/pods/" + name}
}

// number is the one that follows a label in one of the group's files.
func (c container) number(file, label string) (value int64) {
	text, err := os.ReadFile(filepath.Join(c.group, file))
	fixture.Must(c.r.T, err)
	_, rest, _ := strings.Cut(string(text), label)
	_, err = fmt.Sscan(rest, &value)
	fixture.Must(c.r.T, err)
	return value
}

// cost is the part of the report that says what the container used.
func (c container) cost() (peakMiB int, cpuSeconds float64) {
	var report struct {
		Peak int     `json:"peak_memory_bytes"`
		CPU  float64 `json:"cpu_seconds"`
	}
	text, err := os.ReadFile(c.r.Agent.Home + "/report.json")
	fixture.Must(c.r.T, err)
	fixture.Must(c.r.T, json.Unmarshal(text, &report))
	return report.Peak >> 20, report.CPU
}
