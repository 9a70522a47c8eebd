// Package privilege separates onejob's privileges from those of the jobs. It looks up the agent's user, accesses files
// as that user, detects sudo, and runs helper executables that no job can have modified.
package privilege

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/moby/sys/user"

	"onejob/supervisor/hint"
	"onejob/supervisor/linux/fsutil"
)

const passwdPath, groupPath = "/etc/passwd", "/etc/group"

// User is the account that the agent and its jobs run as. The zero value is onejob's own account.
type User struct {
	// Name and HomeDir are set only for a separate user. HomeDir is "" for a uid without an entry in /etc/passwd.
	Name, HomeDir string
	// DockerSocket is a path whose group Credential adds, since that group is the host's and is not in /etc/group.
	DockerSocket string
	credential   *syscall.Credential
}

// ResolveUser returns the user that spec names, after testing that onejob can switch to it.
// The result is never nil: it is onejob's own user if spec is "", names that uid or is invalid.
func ResolveUser(spec string) (*User, error) {
	if spec == "" {
		return new(User), nil
	}
	named, err := lookUpUser(spec)
	if err != nil || int(named.UID()) == os.Geteuid() {
		return new(User), err
	}
	if os.Geteuid() != 0 {
		return new(User), hint.Wrap(fmt.Errorf("only root can change to another user, and onejob runs as uid %d", os.Geteuid()), "unset it, or start as root")
	}
	return named, named.Impersonate(func() error { return nil })
}

// lookUpUser resolves spec, which is USER or USER:GROUP, each a name or a numeric ID.
// A uid without an entry in /etc/passwd gets the gid of the same number.
func lookUpUser(spec string) (*User, error) {
	name, groupName, _ := strings.Cut(spec, ":")
	numericID, parseErr := strconv.Atoi(name)
	defaults := &user.ExecUser{Gid: numericID}
	// The group is resolved separately, because GetExecUser drops the supplementary groups if spec names one.
	account, err := user.GetExecUserPath(name, defaults, passwdPath, groupPath)
	if err != nil || name == "" {
		return nil, hint.Wrap(fmt.Errorf("there is no user %q in %s", name, passwdPath), "add one to the image, or give a numeric uid")
	}
	withGroup, err := user.GetExecUserPath(spec, defaults, passwdPath, groupPath)
	if err != nil {
		return nil, hint.Wrap(fmt.Errorf("there is no group %q in %s", groupName, groupPath), "add one to the image, or give a numeric gid")
	}
	credential := &syscall.Credential{Uid: uint32(account.Uid), Gid: uint32(withGroup.Gid)}
	if entry, err := user.LookupUid(account.Uid); err == nil {
		account.Sgids = append(account.Sgids, account.Gid)
		if parseErr == nil {
			name = cmp.Or(entry.Name, name)
		}
	}
	for _, gid := range account.Sgids {
		credential.Groups = append(credential.Groups, uint32(gid))
	}
	return &User{Name: name, HomeDir: account.Home, credential: credential}, nil
}

// IsSeparate reports whether the user differs from onejob's own.
func (u *User) IsSeparate() bool { return u.credential != nil }

// UID is the user's numeric ID.
func (u *User) UID() uint32 {
	if !u.IsSeparate() {
		return uint32(os.Geteuid())
	}
	return u.credential.Uid
}

// GID is the ID of the user's primary group.
func (u *User) GID() uint32 {
	if !u.IsSeparate() {
		return uint32(os.Getgid())
	}
	return u.credential.Gid
}

// ResolveCredential returns the IDs for the user's processes, or nil if they inherit onejob's.
// It reads the group of DockerSocket on each call, since the daemon can create the socket at any time.
func (u *User) ResolveCredential() *syscall.Credential {
	if !u.IsSeparate() {
		return nil
	}
	credential := *u.credential
	var socket syscall.Stat_t
	if !u.HasUntrustedSymlink(u.DockerSocket) && syscall.Stat(u.DockerSocket, &socket) == nil {
		credential.Groups = slices.Concat(credential.Groups, []uint32{socket.Gid})
		slices.Sort(credential.Groups)
		credential.Groups = slices.Compact(credential.Groups)
	}
	return &credential
}

// HasUntrustedSymlink reports whether path resolves through a symlink that a separate user owns.
// An earlier job can have created such a symlink, so root must not follow it.
func (u *User) HasUntrustedSymlink(path string) bool {
	symlinks, _ := fsutil.ResolveSymlinks(path)
	return u.IsSeparate() && slices.ContainsFunc(symlinks, func(symlink string) bool {
		stat, _ := fsutil.Stat(symlink) // a deleted symlink counts as root's
		return stat.UID == u.UID()
	})
}
