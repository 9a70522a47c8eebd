package docker

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"onejob/supervisor/container/docker/dockerapi"
	"onejob/supervisor/container/layout"
	"onejob/supervisor/linux/fsutil"
)

// jobResources are a job's containers and networks, which a stopped or killed worker does not remove.
//
// Their label does not identify them: Azure's is a hash of the agent's path, which replicas share. But both workers
// give each a name with a random suffix, and log the docker command before they run it.
type jobResources struct {
	sync.Mutex
	// unreadLogPaths are the files of a worker's rotated log that have not been parsed yet.
	unreadLogPaths []string
	// namePatterns maps "container" and "network" to regular expressions for their names.
	namePatterns  map[string][]string
	hasMarkerFile bool
}

// markerPathSeparator separates the paths in the marker file. No path can contain it.
const markerPathSeparator = "\x00"

// RecordWorkerLog adds path to the worker's log files, in memory and in a marker file that survives a SIGKILL.
func (d *Daemon) RecordWorkerLog(path string) {
	resources := &d.jobResources
	resources.Lock()
	defer resources.Unlock()
	if !slices.Contains(resources.unreadLogPaths, path) && hasClient() {
		resources.unreadLogPaths = append(resources.unreadLogPaths, path)
		marker := strings.Join(resources.unreadLogPaths, markerPathSeparator)
		err := fsutil.WriteFileAtomic(filepath.Join(d.Layout.AgentDir, layout.WorkerLogMarkerFile), []byte(marker))
		resources.hasMarkerFile = err == nil
	}
}

// RemoveStaleContainers removes the containers and networks of a job whose onejob was killed. Call it with the agent's
// directory locked, and before rollback: rollback deletes the worker's log, and those containers could write files afterwards.
func (d *Daemon) RemoveStaleContainers(ctx context.Context) error {
	marker, err := fsutil.ReadFile(filepath.Join(d.Layout.AgentDir, layout.WorkerLogMarkerFile), 64<<10)
	// A job can write both the marker and the client, and there is no sandbox yet. With a daemon, it gains nothing by that.
	if err == nil && dockerapi.IsAvailableToJobs(d.Settings, d.Layout.User) {
		for path := range strings.SplitSeq(string(marker), markerPathSeparator) {
			d.RecordWorkerLog(path)
		}
		_ = d.removeJobResources(ctx) // the daemon may not be ready yet, so Run retries
	}
	return nil
}

func (d *Daemon) removeJobResources(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	resources := &d.jobResources
	resources.Lock()
	defer resources.Unlock()
	resources.unreadLogPaths = slices.DeleteFunc(resources.unreadLogPaths, func(path string) (isParsed bool) {
		log, _, err := fsutil.OpenNoFollow(path)
		if err == nil {
			parseResourceNames(log, resources.namePatterns)
			_ = log.Close()
		}
		return err == nil
	})
	err := errors.Join(
		d.removeResources(ctx, "container", []string{"ls", "--all"}, "rm", "--force", "--volumes"),
		d.removeResources(ctx, "network", []string{"ls"}, "rm"))
	if err == nil && resources.hasMarkerFile {
		removeErr := os.Remove(filepath.Join(d.Layout.AgentDir, layout.WorkerLogMarkerFile))
		resources.hasMarkerFile = removeErr != nil
	}
	return err
}

func (d *Daemon) removeResources(ctx context.Context, kind string, listArgs []string, removeArgs ...string) error {
	namePatterns := d.jobResources.namePatterns[kind]
	if len(namePatterns) == 0 {
		return nil
	}
	filter := []string{"--quiet", "--no-trunc", "--filter", "name=^/?(" + strings.Join(namePatterns, "|") + ")$"}
	output, err := d.runClient(ctx, slices.Concat([]string{kind}, listArgs, filter)...)
	if ids := regexp.MustCompile(`(?m)^[0-9a-f]{64}$`).FindAllString(string(output), -1); len(ids) > 0 {
		d.Log.Info("removing the job's remaining Docker resources", "kind", kind, "count", len(ids))
		_, err = d.runClient(ctx, slices.Concat([]string{kind}, removeArgs, ids)...)
	}
	if err == nil {
		delete(d.jobResources.namePatterns, kind)
	}
	return err
}

func (d *Daemon) logRemovalError(err error) {
	if err != nil {
		d.Log.Warn("cannot remove the job's Docker containers or network", "error", err, "hint", "list them with docker ps --all")
	}
}

// parseResourceNames adds to namePatterns the containers and networks that the worker created, according to its log.
func parseResourceNames(log io.Reader, namePatterns map[string][]string) {
	createCommand := regexp.MustCompile(`^\[[^\]]* ProcessInvokerWrapper *\][^']* Arguments: '` +
		`(?:(?:create|run) --name (?P<container>\S+_[0-9a-f]{6}) --label |network create --label \S+ (?P<network>\S+_[0-9a-f]{32}))`)
	reader := bufio.NewReader(io.LimitReader(log, 64<<20))
	for {
		line, _, err := reader.ReadLine()
		if err != nil {
			return
		}
		for i, name := range createCommand.FindSubmatch(line) {
			if kind := createCommand.SubexpNames()[i]; kind != "" && name != nil {
				// The worker masks any part of a name that is also a secret, such as "postgres".
				namePatterns[kind] = append(namePatterns[kind], strings.ReplaceAll(regexp.QuoteMeta(string(name)), `\*\*\*`, ".+"))
			}
		}
	}
}
