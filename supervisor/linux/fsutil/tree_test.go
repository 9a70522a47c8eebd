package fsutil

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestWalkVisitsFilesBeforeSubdirectories(t *testing.T) {
	root := createFiles(t, "top/a/inner", "top/z", "top/a/skipped/file")
	var events []string
	err := Walk(t.Context(), root+"/top", func(entry *Entry) bool {
		events = append(events, strings.TrimPrefix(entry.BuildPath(), root))
		return entry.Name != "skipped"
	}, func(entry *Entry, err error) {
		must(t, err)
		events = append(events, "leave "+entry.Name)
	})
	want := []string{"/top", "/top/z", "/top/a", "/top/a/inner", "/top/a/skipped", "leave a", "leave top"}
	if err != nil || !slices.Equal(events, want) {
		t.Errorf("got %q and %v, want %q", events, err, want)
	}
}

func TestWalkRecognizesMountPointsUnderTheRootDirectory(t *testing.T) {
	isMountPoint := map[string]bool{}
	must(t, Walk(t.Context(), "/", func(entry *Entry) bool {
		isMountPoint[entry.BuildPath()] = entry.IsMountPoint
		return entry.Depth == 0
	}, nil))
	if !isMountPoint["/"] || !isMountPoint["/proc"] {
		t.Errorf("got %v", isMountPoint)
	}
}

func TestWalkFailsIfDirectoryIsMoved(t *testing.T) {
	root := createFiles(t, "top/a/file", "other/file")
	err := Walk(t.Context(), root+"/top", func(entry *Entry) bool {
		if entry.Name == "file" {
			must(t, os.Rename(root+"/top/a", root+"/other/a"))
		}
		return true
	}, nil)
	if err == nil {
		t.Error("the walk continued outside its root")
	}
}

func TestWalkStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := Walk(ctx, createFiles(t, "a/file"), func(*Entry) bool { return true }, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestRemoveTreeRemovesReadOnlyDirsAndSkipsSymlinkTargets(t *testing.T) {
	root := createFiles(t, "top/cache/file", "outside/file")
	must(t, os.Symlink(root+"/outside", root+"/top/link"))
	must(t, os.Chmod(root+"/top/cache", 0o500))
	must(t, RemoveTree(root+"/top"))
	if !IsMissing(root+"/top") || !Exists(root+"/outside/file") {
		t.Error("want top removed, and outside/file kept")
	}
	must(t, RemoveTree(root+"/top"))
}

func TestRemoveTreeHandlesPathsLongerThanPathMax(t *testing.T) {
	root := createFiles(t)
	opened, err := os.OpenRoot(root)
	must(t, err)
	defer func() { _ = opened.Close() }()
	must(t, opened.MkdirAll("top"+strings.Repeat("/"+strings.Repeat("d", 100), 60), 0o755))
	must(t, RemoveTree(root+"/top"))
	if !IsMissing(root + "/top") {
		t.Error("the tree still exists")
	}
}
