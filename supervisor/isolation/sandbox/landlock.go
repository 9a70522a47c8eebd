package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Before minABIForRename, a domain forbids every rename into another directory.
const minABIForRename, minABIForSignalScope = 2, 6

// queryLandlockABI returns the kernel's Landlock ABI version, which is negative if it has no Landlock.
func queryLandlockABI() int {
	version, _, _ := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	return int(version)
}

// landlockDomain describes a Landlock domain. Every domain prevents its processes from inspecting those outside it,
// but must also restrict either signals, or files, which forbids all mounts.
// go-landlock is not used because it restricts every thread, and onejob must still read the secret.
type landlockDomain struct {
	isSignalScopeOnly bool
	// hiddenFiles contain no symlinks.
	hiddenFiles []string
	// siblingNames are the names that a run's first domain allows. A later domain allows no other, because a new name
	// may be the temporary file or the backup of a secret's rotation.
	siblingNames map[string]bool
	// allowedInodes are the siblings that have a rule.
	allowedInodes map[inode]bool
}

type inode struct {
	deviceMajor, deviceMinor uint32
	number                   uint64
}

// restrictThread puts the calling thread in the domain, permanently.
func (d *landlockDomain) restrictThread() error {
	attributes := unix.LandlockRulesetAttr{Handled_access_fs: unix.LANDLOCK_ACCESS_FS_REFER}
	if d.isSignalScopeOnly {
		attributes = unix.LandlockRulesetAttr{Scoped: unix.LANDLOCK_SCOPE_SIGNAL}
	} else if len(d.hiddenFiles) > 0 {
		attributes.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_READ_FILE
	}
	rulesetFD, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attributes)), unsafe.Sizeof(attributes), 0)
	if errno != 0 {
		return errno
	}
	defer func() { _ = unix.Close(int(rulesetFD)) }()
	if !d.isSignalScopeOnly {
		if err := errors.Join(addPathRule(rulesetFD, unix.LANDLOCK_ACCESS_FS_REFER, "/"), d.allowSiblings(rulesetFD)); err != nil {
			return err
		}
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, rulesetFD, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// allowSiblings allows reading the current siblings of each hidden file and of its ancestors, since Landlock has no deny
// rule. An entry that is created in an ancestor later, such as a rotated secret, is unreadable.
func (d *landlockDomain) allowSiblings(rulesetFD uintptr) error {
	siblings, err := d.listSiblings(d.hiddenFiles)
	if d.siblingNames == nil {
		d.siblingNames = map[string]bool{}
		for path := range siblings {
			d.siblingNames[filepath.Base(path)] = true
		}
	}
	d.allowedInodes = map[inode]bool{}
	for path, siblingInode := range siblings {
		d.allowedInodes[siblingInode] = true
		err = cmp.Or(err, addPathRule(rulesetFD, unix.LANDLOCK_ACCESS_FS_READ_FILE, path))
	}
	return err
}

// findReplacedSibling returns the path of a sibling whose rule refers to an earlier file of that name, or "".
func (d *landlockDomain) findReplacedSibling(hiddenFiles []string) string {
	siblings, _ := d.listSiblings(hiddenFiles) // allowSiblings reports the error
	for path, siblingInode := range siblings {
		if !d.allowedInodes[siblingInode] {
			return path
		}
	}
	return ""
}

// listSiblings returns, by path, the entries that are readable if hiddenFiles are hidden.
func (d *landlockDomain) listSiblings(hiddenFiles []string) (map[string]inode, error) {
	siblings := map[string]inode{}
	ancestorDirs := listAncestorDirs(hiddenFiles)
	for _, dir := range ancestorDirs {
		entries, err := os.ReadDir(dir)
		if err != nil && !os.IsNotExist(err) {
			return nil, err
		}
		for _, entry := range entries {
			path := filepath.Join(dir, entry.Name())
			// Kubernetes stores each version of a volume in a directory named "..DATE", and has two during a rotation.
			mayContainSecret := strings.HasPrefix(entry.Name(), "..") || slices.Contains(ancestorDirs, path) || slices.Contains(hiddenFiles, path)
			isNewName := d.siblingNames != nil && !d.siblingNames[entry.Name()]
			if entry.Type() != fs.ModeSymlink && !mayContainSecret && !isNewName {
				siblings[path] = readInode(path)
			}
		}
	}
	return siblings, nil
}

// readInode does not block on an unresponsive volume. It returns the zero inode for a missing path.
func readInode(path string) inode {
	var stat unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT|unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat)
	return inode{stat.Dev_major, stat.Dev_minor, stat.Ino}
}

// addPathRule allows access to path and everything below it. It ignores a missing path.
func addPathRule(rulesetFD uintptr, access uint64, path string) error {
	pathFD, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	defer func() { _ = unix.Close(pathFD) }()
	rule := unix.LandlockPathBeneathAttr{Allowed_access: access, Parent_fd: int32(pathFD)}
	_, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, rulesetFD, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0)
	if errno != 0 && errno != unix.EBADFD { // EBADFD is for a mounted namespace file, which Landlock does not restrict
		return fmt.Errorf("%s: %w", path, errno)
	}
	return nil
}

// listAncestorDirs returns each ancestor of the absolute paths once, including the root.
func listAncestorDirs(paths []string) (dirs []string) {
	for _, path := range paths {
		for path != "/" {
			path = filepath.Dir(path)
			if !slices.Contains(dirs, path) {
				dirs = append(dirs, path)
			}
		}
	}
	return dirs
}
