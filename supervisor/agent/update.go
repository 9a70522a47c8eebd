package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"onejob/supervisor/linux/proc"
	"onejob/supervisor/retry"
)

// WaitForSelfUpdate implements lifecycle.Runtime. It polls, because the updater's PID is unknown.
func (m *ProcessManager) WaitForSelfUpdate(ctx context.Context) error {
	l := m.listener.Load()
	for {
		// The updater writes its marker file before it exits, so check the processes first and the files second.
		isOnlyProcess := m.hasOnlyDockerProcesses()
		// The updater is in the listener's process group. While it runs, a marker file may belong to another container.
		if syscall.Kill(-l.Pid, 0) == syscall.ESRCH {
			switch failureMarkers := l.updateFailedMarkers.listChangedFiles(); {
			case len(failureMarkers) > 0:
				return fmt.Errorf("the updater failed; see %s", strings.Join(failureMarkers, ", "))
			case len(l.updateDoneMarkers.listChangedFiles()) > 0:
				return nil
			case isOnlyProcess:
				return errors.New("the updater exited without writing its marker file")
			}
		}
		if err := retry.Sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}

func (m *ProcessManager) snapshotMarkers(pattern string) fileSnapshot {
	if pattern == "" {
		return fileSnapshot{}
	}
	return snapshotFiles(m.Layout.ResolvePattern(pattern, m.Profile.UpdateDirVariable))
}

// hasOnlyDockerProcesses reports whether all remaining processes, if any, belong to Docker.
func (m *ProcessManager) hasOnlyDockerProcesses() bool {
	isDocker := m.NewDockerMatcher()
	return m.Reaper.IsChildless() || isDocker != nil && len(slices.DeleteFunc(proc.ListProcesses(), isDocker)) == 0
}
