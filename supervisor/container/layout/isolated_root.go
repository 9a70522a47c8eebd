package layout

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/provider/driver"
)

// UserCAStore is the directory, relative to the home, of the CAs that .NET trusts for one user.
const UserCAStore = ".dotnet/corefx/cryptography/x509stores/root"

// isolatedRoot is a temporary root and home for one command of the listener.
type isolatedRoot struct {
	*Layout
	dir, homeDir string
	// linkedNames are the entries of AgentDir that have a symlink in dir.
	linkedNames []string
}

// WithIsolatedRoot calls run with a temporary root and home for the listener, which contain none of excludedPaths.
// Afterwards it applies to AgentDir what the listener has created or deleted at the top level, even if run fails.
func (l *Layout) WithIsolatedRoot(excludedPaths []string, run func(rootDir, homeDir string) error) error {
	dir := filepath.Join(l.AgentDir, driver.IsolatedRootName)
	root := &isolatedRoot{Layout: l, dir: dir, homeDir: filepath.Join(dir, ".onejob-home")}
	defer func() { _ = fsutil.RemoveTree(dir) }() // the next call reports a failure
	if err := cmp.Or(fsutil.RemoveTree(dir), l.User.Impersonate(func() error { return root.create(excludedPaths) })); err != nil {
		return fmt.Errorf("cannot create a temporary root for the listener: %w", err)
	}
	runErr := run(dir, root.homeDir)
	return errors.Join(runErr, l.User.Impersonate(root.applyChanges))
}

func (r *isolatedRoot) create(excludedPaths []string) error {
	entries, err := os.ReadDir(r.AgentDir)
	caStoreLink := filepath.Join(r.homeDir, UserCAStore)
	err = cmp.Or(err,
		os.Mkdir(r.dir, 0o700),
		os.MkdirAll(filepath.Join(r.homeDir, ".config"), 0o700), // see resolveConfigDir
		os.MkdirAll(filepath.Dir(caStoreLink), 0o700),
		r.copyListener(r.AgentDir, r.dir, excludedPaths),
	)
	if caStore := filepath.Join(r.Env().Get("HOME"), UserCAStore); isDir(caStore) && !slices.Contains(excludedPaths, caStore) {
		err = cmp.Or(err, os.Symlink(caStore, caStoreLink))
	}
	for _, entry := range entries {
		name := entry.Name()
		source, target := filepath.Join(r.AgentDir, name), filepath.Join(r.dir, name)
		if fsutil.IsMissing(target) && !slices.Contains(excludedPaths, source) {
			err = cmp.Or(err, os.Symlink(source, target))
			r.linkedNames = append(r.linkedNames, name)
		}
	}
	return err
}

func (r *isolatedRoot) applyChanges() error {
	entries, err := os.ReadDir(r.dir)
	for _, name := range r.linkedNames {
		if fsutil.IsMissing(filepath.Join(r.dir, name)) {
			err = errors.Join(err, os.Remove(filepath.Join(r.AgentDir, name)))
		}
	}
	for _, entry := range entries {
		if entry.Type().IsRegular() {
			err = errors.Join(err, r.moveFile(entry.Name()))
		}
	}
	return err
}

// moveFile moves the file name to AgentDir, and corrects the absolute paths in it, such as a certificate's.
func (r *isolatedRoot) moveFile(name string) error {
	source, target := filepath.Join(r.dir, name), filepath.Join(r.AgentDir, name)
	data, err := os.ReadFile(source)
	tempPath := []byte("/" + driver.IsolatedRootName)
	if bytes.Contains(data, tempPath) {
		err = os.WriteFile(source, bytes.ReplaceAll(data, tempPath, nil), 0)
	}
	return errors.Join(err, os.Rename(source, target))
}

// ListAgentInputFiles returns the top-level files of AgentDir that could configure a command of the listener. It omits
// the files that onejob manages, and the package's scripts and licence, whose content the listener does not read.
func (l *Layout) ListAgentInputFiles() (paths []string) {
	entries, _ := os.ReadDir(l.AgentDir) // WithIsolatedRoot reports a failure
	for _, entry := range entries {
		path := filepath.Join(l.AgentDir, entry.Name())
		if !isDir(path) && !l.isRunState(entry.Name()) && !slices.Contains(PackageScripts, entry.Name()) {
			paths = append(paths, path)
		}
	}
	return paths
}
