package docker

import (
	"onejob/supervisor/linux/cgroup"
	"onejob/supervisor/linux/proc"
)

// NewContainerMatcher returns a predicate for the processes inside Docker containers. A build's have runc as an ancestor, and no shim.
func NewContainerMatcher() func(proc.Entry) bool {
	isRuntime := func(process proc.Entry) bool { return process.HasName(shimExecutable) || process.HasName("runc") }
	isDescendant := proc.MatchDescendants(isRuntime)
	return func(process proc.Entry) bool { return isDescendant(process) && !isRuntime(process) }
}

// createNestedCgroup creates a child of onejob's cgroup for the daemon's containers, and returns the dockerd flags that
// select it. In the host's cgroup namespace, they would otherwise escape this container's limits.
func (c daemonConfig) createNestedCgroup() (flags []string) {
	parent, err := cgroup.Current().EnableNesting()
	if err != nil {
		printWarning("cannot create a cgroup for Docker containers, so they may fail to start: %s", err)
	}
	if parent == "" || c.CgroupParent != nil {
		return nil
	}
	return []string{"--cgroup-parent", parent}
}
