package layout

import "strings"

// Package docker writes these files, and rollback must preserve them.
const (
	// DockerMarkerFile is in a directory of the Docker daemon whose contents onejob may delete.
	DockerMarkerFile = ".onejob-engine"
	// DockerLockFile locks the daemon's data root. It has its own name, because that directory can also be the workspace.
	DockerLockFile = ".onejob-engine-lock"
	// WorkerLogMarkerFile, in the agent's directory, contains the log paths of a job whose containers may still exist.
	WorkerLogMarkerFile = ".onejob-job-log"
)

// DockerDataRootEntries are the names that the Docker daemon creates in its data root. All others are the operator's.
var DockerDataRootEntries = strings.Fields("btrfs buildkit containerd containers engine-id fuse-overlayfs image network overlay overlay2 plugins rootfs runtimes swarm tmp trust vfs volumes zfs")
