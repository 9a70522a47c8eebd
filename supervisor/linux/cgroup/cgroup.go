// Package cgroup reads the resource usage and the memory limits of the container's cgroup.
package cgroup

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	mountPath = "sys/fs/cgroup"
	// leafGroupName is the child cgroup to which EnableNesting moves the container's processes. Docker's dind script uses the same name.
	leafGroupName = "init"
)

// Group is the container's cgroup with its descendants. It is never the root cgroup, whose counters cover the whole host.
type Group struct {
	root string
	// Version 2 has one directory, and version 1 has one for each controller. A directory that is absent is "".
	v2Dir, v1MemoryDir, v1CPUDir string
}

// Current returns the cgroup of this process.
var Current = sync.OnceValue(func() Group { return FindGroup("/") })

// FindGroup locates the cgroup of this process in the /proc and /sys under root.
func FindGroup(root string) Group {
	g := Group{root: root}
	for line := range strings.Lines(g.readFile("proc/self", "cgroup")) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, groupPath, _ := strings.Cut(rest, ":")
		// The mount contains either the whole hierarchy (in the host's cgroup namespace) or only the container's subtree.
		findDir := func(controller, markerFile string) string {
			for _, dir := range []string{path.Join(mountPath, controller, strings.TrimSuffix(groupPath, "/"+leafGroupName)), path.Join(mountPath, controller)} {
				if slices.Contains(strings.Split(controllers, ","), controller) && g.hasFile(dir, markerFile) && !g.hasFile(dir, "release_agent") {
					return dir
				}
			}
			return ""
		}
		g.v2Dir += findDir("", "cgroup.type")
		g.v1MemoryDir += findDir("memory", "tasks")
		g.v1CPUDir += findDir("cpuacct", "tasks")
	}
	return g
}

// ReadPeakMemory returns the peak usage in bytes, including the page cache, or 0 if the kernel does not report it.
func (g Group) ReadPeakMemory() int64 {
	return parseField(g.readFile(g.v2Dir, "memory.peak")+g.readFile(g.v1MemoryDir, "memory.max_usage_in_bytes"), "")
}

// ReadCPUTime returns the CPU time used, or 0 if the kernel does not report it.
func (g Group) ReadCPUTime() time.Duration {
	return time.Duration(1000*parseField(g.readFile(g.v2Dir, "cpu.stat"), "usage_usec ") + parseField(g.readFile(g.v1CPUDir, "cpuacct.usage"), ""))
}

// ReadOOMKillCount returns the number of processes that the kernel's OOM killer has killed.
func (g Group) ReadOOMKillCount() int {
	return int(parseField(g.readFile(g.v2Dir, "memory.events")+g.readFile(g.v1MemoryDir, "memory.oom_control"), "oom_kill "))
}

func (g Group) hasFile(dir, file string) bool {
	_, err := os.Stat(path.Join(g.root, dir, file))
	return err == nil
}

// readFile returns "" for a missing file, because the set of files depends on the kernel version.
func (g Group) readFile(dir, file string) string {
	if dir == "" {
		return ""
	}
	text, _ := os.ReadFile(path.Join(g.root, dir, file))
	return string(text)
}

// parseField returns the integer that follows prefix at the start of a line of text, or 0.
func parseField(text, prefix string) int64 {
	_, rest, _ := strings.Cut("\n"+text, "\n"+prefix)
	word, _, _ := strings.Cut(rest, "\n")
	value, _ := strconv.ParseInt(strings.TrimSpace(strings.TrimSuffix(word, "kB")), 10, 64)
	return value
}
