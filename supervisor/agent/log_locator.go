package agent

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/linux/privilege"
	"onejob/supervisor/linux/proc"
)

// fileSnapshot records the files that matched pattern at one point in time.
type fileSnapshot struct {
	pattern string
	files   []fileState
}

type fileState struct {
	path               string
	size, modTimeNanos int64
}

// snapshotFiles treats only the last element of pattern as a glob, so that directory names need no escaping.
func snapshotFiles(pattern string) fileSnapshot {
	snapshot := fileSnapshot{pattern: pattern}
	entries, _ := os.ReadDir(filepath.Dir(pattern)) // a missing directory gives an empty snapshot
	for _, entry := range entries {
		if path, isMatch := snapshot.matchName(entry.Name()); isMatch {
			if info, err := entry.Info(); err == nil {
				snapshot.files = append(snapshot.files, fileState{path, info.Size(), info.ModTime().UnixNano()})
			}
		}
	}
	return snapshot
}

func (s fileSnapshot) matchName(name string) (path string, isMatch bool) {
	dir, pattern := filepath.Split(s.pattern)
	isMatch, _ = filepath.Match(pattern, name)
	return dir + name, isMatch
}

// listChangedFiles returns the matching files that were created or modified after the snapshot.
func (s fileSnapshot) listChangedFiles() (paths []string) {
	for _, file := range snapshotFiles(s.pattern).files {
		if !slices.Contains(s.files, file) {
			paths = append(paths, file.path)
		}
	}
	return paths
}

// logLocator finds the log of a process that has not started yet, in a directory that other containers may share.
type logLocator struct {
	snapshot      fileSnapshot
	minPath       string // log names contain a timestamp, so a new log sorts at or after minPath
	user          *privilege.User
	confirmedPath atomic.Pointer[string]
}

func (m *ProcessManager) newLogLocator(pattern, dirVariable string) *logLocator {
	pattern = m.Layout.ResolvePattern(pattern, dirVariable)
	prefix := pattern[:max(strings.LastIndexByte(pattern, '*'), 0)]
	return &logLocator{
		snapshot: snapshotFiles(pattern), user: m.Layout.User,
		minPath: prefix + time.Now().UTC().Format(m.Profile.LogTimeLayout),
	}
}

// detectOpenLog reports whether process pid has a matching log open, and sets confirmedPath. It reads only /proc.
func (l *logLocator) detectOpenLog(pid int) bool {
	var openPaths []string
	l.user.ImpersonateDuringJob(func() { openPaths = proc.ListOpenFiles(pid) })
	for _, openPath := range openPaths {
		if path, isMatch := l.snapshot.matchName(filepath.Base(openPath)); isMatch {
			l.confirmedPath.Store(&path)
			return true
		}
	}
	return false
}

// listCandidates returns the logs that any process, in any container, created after the snapshot.
func (l *logLocator) listCandidates() []string {
	return slices.DeleteFunc(l.snapshot.listChangedFiles(), func(path string) bool { return path < l.minPath })
}

// resolvePath returns confirmedPath, or else the only candidate.
func (l *logLocator) resolvePath() (string, error) {
	if confirmedPath := l.confirmedPath.Load(); confirmedPath != nil {
		return *confirmedPath, nil
	}
	switch paths := l.listCandidates(); len(paths) {
	case 0:
		return "", errors.New("the process created no log file")
	case 1:
		return paths[0], nil
	default:
		return "", fmt.Errorf("cannot identify the log among %d files in a shared directory, starting with %s", len(paths), paths[0])
	}
}

// openLog rejects symlinks and hard links, which a job could point at a secret.
func (l *logLocator) openLog() (file *os.File, size int64, err error) {
	path, err := l.resolvePath()
	if err != nil {
		return nil, 0, err
	}
	file, info, err := fsutil.OpenNoFollow(path)
	if err != nil {
		return nil, 0, err
	}
	if info.Sys().(*syscall.Stat_t).Nlink > 1 {
		_ = file.Close()
		return nil, 0, fmt.Errorf("%s is a hard link", path)
	}
	return file, info.Size(), nil
}

// readTail returns the last 64 KiB of the log, without a partial first line.
func (l *logLocator) readTail() (path, text string, err error) {
	const maxTailBytes = 64 << 10
	file, size, err := l.openLog()
	if err != nil {
		return "", "", err
	}
	defer func() { _ = file.Close() }()
	offset := max(size-maxTailBytes, 0)
	data, err := io.ReadAll(io.NewSectionReader(file, offset, maxTailBytes))
	text = string(data)
	if offset > 0 {
		_, text, _ = strings.Cut(text, "\n")
	}
	return file.Name(), text, err
}
