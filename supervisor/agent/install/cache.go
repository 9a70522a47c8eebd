package install

import (
	"errors"
	"io"
	"os"

	"onejob/supervisor/linux/fsutil"
)

// cacheFileName is the archive that an install with Request.UseCache keeps in the agent's directory.
// A job can modify it, so it is verified like a download, against a checksum that is never stored.
const cacheFileName = ".onejob-package"

// readCache passes the regular file at path to consume.
func readCache(path string, consume func(io.Reader) error) error {
	file, _, err := fsutil.OpenNoFollow(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return consume(io.LimitReader(file, maxPackageBytes))
}

// writeCache copies archive to path. It ignores a failure, which only costs another download.
func writeCache(path string, archive io.ReaderAt) {
	_ = fsutil.RemoveTree(path)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return
	}
	_, err = io.Copy(file, io.NewSectionReader(archive, 0, maxPackageBytes))
	if errors.Join(err, file.Close()) != nil {
		_ = os.Remove(path)
	}
}
