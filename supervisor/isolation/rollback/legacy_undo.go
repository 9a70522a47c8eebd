package rollback

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"onejob/supervisor/container/layout"
	"onejob/supervisor/linux/fsutil"
)

// removal is the decision of removeMatching's callback.
type removal int

const (
	// keepPath keeps the path, and visits its entries. skipTree keeps them too.
	keepPath removal = iota
	skipTree
	// removePath removes a file, or a directory if none of its entries is kept.
	removePath
)

// removeMatching removes paths under dir where no manifest exists. It never passes an excluded path to decide.
func removeMatching(ctx context.Context, dir string, rules rule, decide func(*fsutil.Entry) removal) (firstErr error) {
	var decisions []removal
	remove := func(e *fsutil.Entry) {
		if err := e.Remove(); !errors.Is(err, os.ErrExist) { // ENOTEMPTY matches ErrExist
			firstErr = cmp.Or(firstErr, err)
		}
	}
	visit := func(e *fsutil.Entry) bool {
		decision := keepPath
		switch {
		case e.Depth == 0:
		case e.IsMountPoint || rules.lookUp(e.BuildPath()).hasFlag(ruleExclude) || strings.HasPrefix(e.Name, internalPrefix):
			return false
		case e.HasChild(fsutil.LockFileName) && fsutil.IsLocked(e.BuildPath()) || e.HasChild(layout.DockerMarkerFile):
			return false
		default:
			decision = decide(e)
		}
		if decision == removePath {
			e.MakeWritable()
		}
		if e.Type.IsDir() && decision != skipTree {
			decisions = append(decisions, decision)
			return true
		}
		if decision == removePath {
			remove(e)
		}
		return false
	}
	err := fsutil.Walk(ctx, dir, visit, func(e *fsutil.Entry, _ error) {
		if decisions[len(decisions)-1] == removePath {
			remove(e)
		}
		decisions = decisions[:len(decisions)-1]
	})
	return cmp.Or(err, firstErr)
}

// undo removes the paths that the record does not list and that were created in its spans, and extracts the copies of
// those that were changed or deleted. If isShared is true, the files of other users stay.
func (r *legacyRecord) undo(ctx context.Context, dir string, rules rule, isShared bool) error {
	isChanged := map[string]bool{}
	err := removeMatching(ctx, dir, rules, func(e *fsutil.Entry) removal {
		name := strings.TrimPrefix(e.BuildPath()[len(dir):], "/")
		isListed, isPreexisting := r.lookUpName(name)
		stat, err := e.Stat()
		isInSpan := r.includesTime(stat.ChangeTime.UnixNano())
		switch {
		case err != nil || isPreexisting || isShared && os.Geteuid() != 0 && int(stat.UID) != os.Geteuid():
			return skipTree
		case !isListed && r.includesTime(stat.BirthTime.UnixNano()) && (isInSpan || e.Type.IsDir()):
			return removePath
		case isListed && isInSpan:
			isChanged[name] = true
		}
		return keepPath
	})
	if err != nil || r.isUntrusted {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	var dirs []*tar.Header
	err = r.forEachCopy(func(copied *tar.Header, content io.Reader) error {
		_, statErr := root.Lstat(copied.Name)
		isExcluded := copied.Typeflag == tar.TypeFifo || rules.lookUp(filepath.Join(dir, copied.Name)).hasFlag(ruleExclude)
		if isExcluded || statErr == nil && !isChanged[copied.Name] {
			return ctx.Err()
		}
		if copied.Typeflag == tar.TypeDir {
			dirs = append(dirs, copied)
		}
		return extractCopy(root, copied, content)
	})
	for _, copied := range slices.Backward(dirs) {
		_ = root.Chmod(copied.Name, copied.FileInfo().Mode()) // only the owner may
	}
	return err
}

func extractCopy(root *os.Root, copied *tar.Header, content io.Reader) (err error) {
	if info, statErr := root.Lstat(copied.Name); statErr == nil && (copied.Typeflag != tar.TypeDir || !info.IsDir()) {
		_ = root.Remove(copied.Name) // creating the file fails if it remains
	}
	switch copied.Typeflag {
	case tar.TypeDir:
		err = root.MkdirAll(copied.Name, 0o700)
	case tar.TypeSymlink:
		err = root.Symlink(copied.Linkname, copied.Name)
	default:
		var file *os.File
		if file, err = root.OpenFile(copied.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
			_, err = io.Copy(file, content)
			err = errors.Join(err, file.Chmod(copied.FileInfo().Mode()), file.Close(), root.Chtimes(copied.Name, copied.ModTime, copied.ModTime))
		}
	}
	_ = root.Lchown(copied.Name, copied.Uid, copied.Gid) // only root may
	return err
}
