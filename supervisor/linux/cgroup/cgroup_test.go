package cgroup

import (
	"errors"
	"os"
	"path"
	"testing"
	"time"
)

type files map[string]string

func group(t *testing.T, own string, tree files) Group {
	root := t.TempDir()
	write := func(file, text string) {
		file = path.Join(root, file)
		if err := errors.Join(os.MkdirAll(path.Dir(file), 0o755), os.WriteFile(file, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	write("proc/self/cgroup", own)
	write("proc/meminfo", "SwapTotal:        9 kB\nSwapFree:         8 kB\n")
	for file, text := range tree {
		write(mountPath+"/"+file, text)
	}
	return FindGroup(root)
}

func TestTheFiguresAreTheContainersAndNeverTheMachines(t *testing.T) {
	const stat = "usage_usec 2500000\nuser_usec 2000000\n"
	v2 := func(dir string, tree files) files {
		tree[dir+"cgroup.type"], tree[dir+"cpu.stat"], tree[dir+"memory.peak"] = "domain\n", stat, "4096\n"
		tree[dir+"memory.events"] = "oom 7\noom_kill 3\noom_group_kill 0\n"
		return tree
	}
	v1 := func(dir string, tree files) files {
		tree["memory/"+dir+"tasks"], tree["memory/"+dir+"memory.max_usage_in_bytes"] = "", "4096\n"
		tree["memory/"+dir+"memory.oom_control"] = "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n"
		tree["cpuacct/"+dir+"tasks"], tree["cpuacct/"+dir+"cpuacct.usage"] = "", "2500000000\n"
		return tree
	}
	v1Root := func() files {
		return files{"memory/release_agent": "", "memory/tasks": "", "cpuacct/release_agent": "", "cpuacct/tasks": ""}
	}
	const v1Own = "10:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n1:name=systemd:/docker/a\n0::/docker/a\n"
	type figures struct {
		peak  int64
		cpu   time.Duration
		kills int
	}
	all := figures{4096, 2500 * time.Millisecond, 3}
	for name, test := range map[string]struct {
		own  string
		tree files
		want figures
	}{
		"version 2":                             {"0::/\n", v2("", files{}), all},
		"version 2, before Linux 5.19":          {"0::/\n", files{"cgroup.type": "", "cpu.stat": stat}, figures{cpu: all.cpu}},
		"version 2, the machine's root":         {"0::/\n", files{"cpu.stat": stat}, figures{}},
		"version 2, the host's namespace":       {"0::/pods/a:b\n", v2("pods/a:b/", files{"cpu.stat": "usage_usec 9\n"}), all},
		"version 2, a node that is a container": {"0::/pods/a\n", v2("pods/a/", files{"cgroup.type": "", "cpu.stat": "usage_usec 9\n"}), all},
		"version 2, only its part mounted":      {"0::/pods/a\n", v2("", files{}), all},
		"version 2, nested for an engine":       {"0::/init\n", v2("", files{"init/cgroup.type": "", "init/memory.peak": "1\n"}), all},
		"version 2, nested in the host's":       {"0::/pods/a/init\n", v2("pods/a/", files{"pods/a/init/cgroup.type": ""}), all},
		"version 1":                             {v1Own, v1("", files{}), all},
		"version 1, the whole tree mounted":     {v1Own, v1("docker/a/", v1Root()), all},
		"version 1, the machine's root":         {"4:memory:/\n3:cpuacct:/\n", v1("", v1Root()), figures{}},
		"none":                                  {},
	} {
		g := group(t, test.own, test.tree)
		if got := (figures{g.ReadPeakMemory(), g.ReadCPUTime(), g.ReadOOMKillCount()}); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

func TestOnlyLimitsThatHarmTheWholeContainerCount(t *testing.T) {
	for name, test := range map[string]struct {
		max, high, group, swap string
		want                   MemoryLimits
	}{
		"Kubernetes":               {"900", "max", "1", "0", MemoryLimits{GroupKillBytes: 900}},
		"Kubernetes with no limit": {"max", "max", "1", "0", MemoryLimits{}},
		"Docker":                   {"900", "max", "0", "0", MemoryLimits{}},
		"memory.high":              {"900", "800", "0", "0", MemoryLimits{ThrottleBytes: 800}},
		"some swap":                {"900", "max", "1", "300", MemoryLimits{GroupKillBytes: 900, AvailableSwapBytes: 200}},
		"more swap than there is":  {"900", "max", "1", "99999", MemoryLimits{GroupKillBytes: 900, AvailableSwapBytes: 8192}},
		"any swap":                 {"900", "max", "1", "max", MemoryLimits{GroupKillBytes: 900, AvailableSwapBytes: 8192}},
	} {
		g := group(t, "0::/\n", files{
			"cgroup.type": "", "memory.max": test.max + "\n", "memory.high": test.high + "\n", "memory.oom.group": test.group + "\n",
			"memory.swap.max": test.swap + "\n", "memory.swap.current": "100\n",
		})
		if got := g.ReadMemoryLimits(); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

func TestCachesAreNotHeldButFilesInMemoryAre(t *testing.T) {
	g := group(t, "0::/\n", files{
		"cgroup.type": "", "memory.current": "1000\n",
		"memory.stat": "anon 300\nfile 650\nshmem 50\ninactive_file 400\nactive_file 200\nslab_reclaimable 30\nslab_unreclaimable 20\n",
	})
	if got := g.ReadUnreclaimableBytes(); got != 370 {
		t.Errorf("%d bytes are held, want 370", got)
	}
}

func TestAnEngineIsNestedOnlyInAContainersOwnGroup(t *testing.T) {
	for name, test := range map[string]struct{ own, extra, parent string }{
		"its own namespace":      {"/", "cgroup.type", "/docker"},
		"the host's namespace":   {"/pods/a", "cgroup.type", "/pods/a/docker"},
		"the machine's root":     {"/", "cpu.stat", ""},
		"a machine with systemd": {"/system.slice/a", "cgroup.type", ""},
	} {
		g := group(t, "0::"+test.own+"\n", files{
			test.own + "/" + test.extra: "", test.own + "/cgroup.controllers": "cpu memory\n", test.own + "/cgroup.procs": "1\n",
		})
		if name == "a machine with systemd" {
			_ = os.MkdirAll(g.root+"/run/systemd/system", 0o755)
		}
		want := "1+cpu +memory "
		if test.parent == "" {
			want = ""
		}
		parent, err := g.EnableNesting()
		done := g.readFile(mountPath+test.own, "init/cgroup.procs") + g.readFile(mountPath+test.own, "cgroup.subtree_control")
		if err != nil || parent != test.parent || done != want {
			t.Errorf("%s: got %q, %q and %v, want %q and %q", name, parent, done, err, test.parent, want)
		}
	}
}
