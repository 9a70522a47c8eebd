package docker

import (
	"context"
	"fmt"
	"io/fs"
	"os/exec"
	"syscall"

	"onejob/supervisor/container/docker/dockerapi"
	"onejob/supervisor/hint"
)

const clientExecutable = "docker"

func (d *Daemon) formatAddress() string {
	network, address := dockerapi.ParseAddress(d.Layout.Env())
	return network + "://" + address
}

// checkSocket reports whether the daemon's Unix socket exists. It returns an error if the agent's user cannot write to it.
func (d *Daemon) checkSocket() (exists bool, _ error) {
	network, path := dockerapi.ParseAddress(d.Layout.Env())
	var socket syscall.Stat_t
	exists = network == "unix" && syscall.Stat(path, &socket) == nil
	if !exists || d.Layout.User.CanWrite(path) {
		return exists, nil
	}
	cause := fmt.Errorf("the agent's user cannot use %s: %w", path, fs.ErrPermission)
	if socket.Mode&syscall.S_IWGRP == 0 {
		return true, hint.Wrap(cause, "set the socket's mode to 660, and its group to one of that user's")
	}
	return true, hint.Wrap(cause,
		"add its group with --group-add %d (Compose: group_add; Kubernetes: supplementalGroups), or start as root with ONEJOB_USER", socket.Gid)
}

// checkHealth tests the daemon with the docker client if that is installed, because jobs use the client.
func (d *Daemon) checkHealth(ctx context.Context) error {
	if _, err := d.checkSocket(); err != nil {
		return err
	}
	if !hasClient() {
		return dockerapi.Ping(ctx, d.Layout.Env())
	}
	_, err := d.runClient(ctx, "ps", "--quiet")
	return err
}

func hasClient() bool {
	_, err := exec.LookPath(clientExecutable)
	return err == nil
}

// runClient runs the docker client as the agent's user, because a job could have replaced that executable.
func (d *Daemon) runClient(ctx context.Context, args ...string) ([]byte, error) {
	return d.Layout.User.RunJobTool(ctx, d.Reaper, d.Layout.Env(), clientExecutable, args...)
}
