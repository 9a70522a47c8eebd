package install

import (
	"archive/tar"
	"bytes"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"onejob/supervisor/provider"
)

var testLimits = unpackLimits{maxBytes: 100, maxEntries: 10}

var validEntries = []tarEntry{
	newSpecialEntry(tar.TypeDir, "./private/", ""),
	newFileEntry("./lib/npm.js", 0o700, "npm"),
	newFileEntry("./setuid", 0o6777, ""),
	newFileEntry("./secret", 0o600, ""),
	newSpecialEntry(tar.TypeSymlink, "./bin/npm", "../lib/npm.js"),
	newSpecialEntry(tar.TypeLink, "./twin", "./lib/npm.js"),
}

var invalidEntries = map[string][]tarEntry{
	"parent":                 {newFileEntry("../escaped", 0o644, "")},
	"absolute name":          {newFileEntry("/escaped", 0o644, "")},
	"absolute symlink":       {newSpecialEntry(tar.TypeSymlink, "link", "/")},
	"climbing symlink":       {newSpecialEntry(tar.TypeSymlink, "a/link", "../../outside")},
	"climbing through links": {newSpecialEntry(tar.TypeSymlink, "here", "."), newSpecialEntry(tar.TypeSymlink, "up", "here/..")},
	"entry below a symlink":  {newSpecialEntry(tar.TypeSymlink, "here", "."), newSpecialEntry(tar.TypeSymlink, "here/up", "..")},
	"file over a symlink":    {newSpecialEntry(tar.TypeSymlink, "link", "other"), newFileEntry("link", 0o644, "")},
	"hard link outside":      {newSpecialEntry(tar.TypeLink, "link", "../outside")},
	"hard link to a symlink": {newSpecialEntry(tar.TypeSymlink, "a/up", ".."), newSpecialEntry(tar.TypeLink, "up", "a/up")},
	"device":                 {newSpecialEntry(tar.TypeChar, "null", "")},
	"pipe":                   {newSpecialEntry(tar.TypeFifo, "pipe", "")},
	"too many bytes":         {newFileEntry("a", 0o644, strings.Repeat("x", 60)), newFileEntry("b", 0o644, strings.Repeat("x", 60))},
	"too many entries":       slices.Repeat([]tarEntry{newSpecialEntry(tar.TypeDir, "a", "")}, 11),
}

// unpackInTempDir fails the test if anything unpacked lies, or points, outside the target.
func unpackInTempDir(ctx context.Context, t *testing.T, archive []byte) (string, error) {
	t.Helper()
	parent, err := filepath.EvalSymlinks(t.TempDir())
	requireNoError(t, err)
	writeTestFile(t, parent, "outside", "untouched")
	dir := filepath.Join(parent, "target")
	requireNoError(t, os.Mkdir(dir, 0o755))
	root, err := os.OpenRoot(dir)
	requireNoError(t, err)
	unpackErr := unpackTarball(ctx, bytes.NewReader(archive), root, testLimits)
	requireNoError(t, root.Close())

	siblings, err := os.ReadDir(parent)
	requireNoError(t, err)
	if content, _ := os.ReadFile(filepath.Join(parent, "outside")); len(siblings) != 2 || string(content) != "untouched" {
		t.Errorf("wrote outside the target: %v", siblings)
	}
	requireNoError(t, filepath.WalkDir(dir, func(name string, _ fs.DirEntry, _ error) error {
		if resolved, err := filepath.EvalSymlinks(name); err == nil && !strings.HasPrefix(resolved+"/", dir+"/") {
			t.Errorf("%s leads to %s", name, resolved)
		}
		return nil
	}))
	return dir, unpackErr
}

func TestUnpackKeepsLinksAndOpensModesToAnyUser(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	dir, err := unpackInTempDir(t.Context(), t, compressGzip(t, buildTar(t, validEntries...)))
	requireNoError(t, err)
	assertTree(t, dir, "bin/npm=npm lib/npm.js=npm private/ secret= setuid= twin=npm")
	for name, want := range map[string]fs.FileMode{
		"private": fs.ModeDir | 0o755, "lib": fs.ModeDir | 0o755, "lib/npm.js": 0o755, "setuid": 0o755, "secret": 0o644,
	} {
		info, err := os.Stat(filepath.Join(dir, name))
		requireNoError(t, err)
		if info.Mode() != want {
			t.Errorf("%s has mode %v, want %v", name, info.Mode(), want)
		}
	}
}

func TestUnpackRefusesUnsoundEntries(t *testing.T) {
	for name, entries := range invalidEntries {
		t.Run(name, func(t *testing.T) {
			_, err := unpackInTempDir(t.Context(), t, compressGzip(t, buildTar(t, entries...)))
			assertError(t, err, provider.Unexpected, "cannot unpack")
		})
	}
}

func TestUnpackRefusesDamagedArchives(t *testing.T) {
	whole := buildAgentPackage(t, "1.0")
	for _, archive := range [][]byte{nil, []byte("<html>sign in</html>"), whole[:len(whole)/2]} {
		_, err := unpackInTempDir(t.Context(), t, archive)
		assertError(t, err, provider.Unexpected, "cannot unpack")
	}
}

func TestUnpackStopsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	dir, err := unpackInTempDir(ctx, t, buildAgentPackage(t, "1.0"))
	assertError(t, err, provider.Unreachable, context.Canceled.Error())
	assertTree(t, dir, "")
}

func FuzzUnpack(f *testing.F) {
	f.Add(buildTar(f, validEntries...))
	for _, entries := range invalidEntries {
		f.Add(buildTar(f, entries...))
	}
	f.Fuzz(func(t *testing.T, plain []byte) {
		if _, err := unpackInTempDir(t.Context(), t, compressGzip(t, plain)); err != nil && !provider.IsKind(err, provider.Unexpected) {
			t.Errorf("blamed something other than the package: %v", err)
		}
	})
}

func TestUnpackKeepsTheTimeOfTheBuild(t *testing.T) {
	dir, built := t.TempDir(), newFileEntry("listener", 0o755, "")
	built.ModTime = time.Date(2025, 5, 18, 8, 44, 0, 0, time.UTC)
	root, err := os.OpenRoot(dir)
	requireNoError(t, err)
	defer func() { _ = root.Close() }()
	requireNoError(t, unpackTarball(t.Context(), bytes.NewReader(compressGzip(t, buildTar(t, built))), root, defaultUnpackLimits))
	info, err := root.Stat("listener")
	requireNoError(t, err)
	if !info.ModTime().Equal(built.ModTime) {
		t.Errorf("the file is from %v", info.ModTime())
	}
}
