package rollback

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"
)

// attributes are the fields of statx(2) that a manifest stores. Times are in nanoseconds since the epoch.
type attributes struct {
	mode, uid, gid, size int64
	// A job can set modTime, but not changeTime.
	modTime, changeTime int64
	inode               int64
}

func (a attributes) fileType() int64 { return a.mode & unix.S_IFMT }
func (a attributes) isDir() bool     { return a.fileType() == unix.S_IFDIR }
func (a attributes) isRegular() bool { return a.fileType() == unix.S_IFREG }
func (a attributes) isSymlink() bool { return a.fileType() == unix.S_IFLNK }

// isSpecial reports whether the file is a FIFO, a socket or a device.
func (a attributes) isSpecial() bool { return !a.isDir() && !a.isRegular() && !a.isSymlink() }

func (a attributes) permissions() uint32 { return uint32(a.mode & 0o7777) }

// hasSameAccess reports whether the type, permissions and owner equal those of other.
func (a attributes) hasSameAccess(other attributes) bool {
	return a.mode == other.mode && a.uid == other.uid && a.gid == other.gid
}

// fileStat is the current state of a file.
type fileStat struct {
	attributes
	// birthTime equals changeTime on a file system that has no btime.
	birthTime int64
}

// statAt describes name in the directory dirFD, or dirFD itself if name is "". It does not follow a symlink.
func statAt(dirFD int, name string) (fileStat, error) {
	var raw unix.Statx_t
	err := unix.Statx(dirFD, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &raw)
	if raw.Mask&unix.STATX_BTIME == 0 || raw.Btime.Sec == 0 {
		raw.Btime = raw.Ctime
	}
	return fileStat{
		mode: int64(raw.Mode), uid: int64(raw.Uid), gid: int64(raw.Gid), size: int64(raw.Size), inode: int64(raw.Ino),
		modTime: toNanoseconds(raw.Mtime), changeTime: toNanoseconds(raw.Ctime), birthTime: toNanoseconds(raw.Btime),
	}, err
}

func toNanoseconds(timestamp unix.StatxTimestamp) int64 {
	return timestamp.Sec*1e9 + int64(timestamp.Nsec)
}

func setModTime(dirFD int, name string, modTime int64) error {
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(modTime)}
	return unix.UtimesNanoAt(dirFD, name, times, unix.AT_SYMLINK_NOFOLLOW)
}

// isNotExist also accepts the errors for a path in which a file or a symlink has replaced a directory.
func isNotExist(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}
