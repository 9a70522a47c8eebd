package fsutil

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// DecodeText decodes UTF-8, or UTF-16 with a byte-order mark, which Windows PowerShell writes.
func DecodeText(data []byte) string {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // invalid input is replaced, not rejected
	return string(text)
}

// openRegular rejects a FIFO or a device, because reading one can block forever.
func openRegular(path string, flags int) (*os.File, os.FileInfo, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|flags, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		_ = file.Close()
		return nil, nil, fmt.Errorf("%s is not a regular file", path)
	}
	return file, info, nil
}

// OpenNoFollow opens a regular file for reading. It rejects a symlink, which a job could have created at path.
func OpenNoFollow(path string) (*os.File, os.FileInfo, error) {
	return openRegular(path, syscall.O_NOFOLLOW)
}

// ReadFile reads a regular file of at most maxBytes.
func ReadFile(path string, maxBytes int64) ([]byte, error) {
	file, _, err := openRegular(path, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if err == nil && int64(len(data)) > maxBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d KiB", path, maxBytes>>10)
	}
	return data, err
}

// WriteFileAtomic replaces path by renaming a temporary file, so it never follows a symlink that a job created.
func WriteFileAtomic(path string, data []byte) error {
	tempPath := path + ".new"
	_ = os.Remove(tempPath) // on failure, the exclusive create returns the error
	file, err := os.OpenFile(tempPath, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	err = errors.Join(err, file.Close())
	if err == nil {
		err = os.Rename(tempPath, path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(tempPath))
	}
	return nil
}
