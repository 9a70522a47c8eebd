package install

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
)

// Unpacked files get these modes: any uid can read and run the agent, only the owner can write, and nothing is setuid.
const (
	regularFileMode = 0o644
	executableMode  = 0o755
)

type unpackLimits struct{ maxBytes, maxEntries int64 }

var defaultUnpackLimits = unpackLimits{maxBytes: 8 << 30, maxEntries: 500_000}

// unpackTarball extracts archive, a .tar.gz, into root, which must be empty.
func unpackTarball(ctx context.Context, archive io.Reader, root *os.Root, limits unpackLimits) error {
	err := extractEntries(ctx, archive, root, limits)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("cannot unpack the agent: %w", ctx.Err())
	case isDiskError(err):
		return wrapDiskError(err)
	default:
		return hint.Wrap(provider.Errorf(provider.Unexpected, "cannot unpack the agent: %w", err), "use the vendor's unmodified .tar.gz")
	}
}

// isDiskError reports whether err is a system call error that an entry's name cannot cause.
func isDiskError(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		return false
	}
	switch errno {
	case syscall.EEXIST, syscall.ENOENT, syscall.ENOTDIR, syscall.EISDIR, syscall.ENAMETOOLONG, syscall.EINVAL, syscall.ELOOP:
		return false
	}
	return true
}

func extractEntries(ctx context.Context, archive io.Reader, root *os.Root, remaining unpackLimits) error {
	decompressed, err := gzip.NewReader(archive)
	if err != nil {
		return err
	}
	tarReader := tar.NewReader(decompressed)
	for ctx.Err() == nil {
		header, err := tarReader.Next()
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
		remaining.maxEntries--
		remaining.maxBytes -= max(header.Size, 0)
		if remaining.maxEntries < 0 || remaining.maxBytes < 0 {
			return errTooLarge
		}
		if err := extractEntry(root, header, tarReader); err != nil {
			return fmt.Errorf("entry %q: %w", header.Name, err)
		}
	}
	return ctx.Err()
}

func extractEntry(root *os.Root, header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	if !filepath.IsLocal(header.Name) {
		return errors.New("the path is outside the package")
	}
	name := path.Clean(header.Name)
	if header.Typeflag == tar.TypeDir {
		return makeDirs(root, name)
	}
	if err := makeDirs(root, path.Dir(name)); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		return writeFile(root, name, header, content)
	case tar.TypeSymlink:
		if !isLocalSymlink(name, header.Linkname) {
			return errors.New("the symlink target is outside the package")
		}
		return root.Symlink(header.Linkname, name)
	case tar.TypeLink:
		// A hard link to a symlink would resolve from another directory, so it could escape from root.
		if info, err := root.Lstat(header.Linkname); err != nil || !info.Mode().IsRegular() {
			return errors.New("the hard link target is not a regular file in the package")
		}
		return root.Link(header.Linkname, name)
	default:
		return errors.New("the type is not file, directory or link")
	}
}

// makeDirs creates dir and its parents. It rejects a symlink among them, because isLocalSymlink relies on an entry's depth.
func makeDirs(root *os.Root, dir string) error {
	if dir == "." {
		return nil
	}
	if err := makeDirs(root, path.Dir(dir)); err != nil {
		return err
	}
	info, err := root.Lstat(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if err := root.Mkdir(dir, executableMode); err != nil {
			return err
		}
		return root.Chmod(dir, executableMode) // Mkdir applies the umask
	case err == nil && !info.IsDir():
		return fmt.Errorf("%q is not a directory", dir)
	default:
		return err
	}
}

// isLocalSymlink reports whether a symlink from linkPath to target resolves inside the package. It allows ".." only at
// the start of target, because a preceding element could be a symlink.
func isLocalSymlink(linkPath, target string) bool {
	hasDescended := false
	for part := range strings.SplitSeq(target, "/") {
		if part == ".." && hasDescended {
			return false
		}
		hasDescended = hasDescended || part != ".." && part != "."
	}
	return !path.IsAbs(target) && filepath.IsLocal(path.Join(path.Dir(linkPath), target))
}

// writeFile creates name with the mtime in header, from which package expiry computes the agent's age.
func writeFile(root *os.Root, name string, header *tar.Header, content io.Reader) error {
	mode := fs.FileMode(regularFileMode)
	if header.Mode&0o111 != 0 {
		mode = executableMode
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	err = errors.Join(err, file.Chmod(mode), file.Close())
	_ = root.Chtimes(name, time.Time{}, header.ModTime) // on a volume that rejects this, the agent appears to be new
	return err
}
