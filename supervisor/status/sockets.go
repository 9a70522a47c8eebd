package status

import (
	"fmt"
	"io/fs"
	"net"
	"os"
)

// The default sockets are abstract, so they need no writable disk. Their names belong to the network
// namespace, which the containers of a pod or of a host can share. Each onejob therefore listens on two: one whose
// name its own container can derive, and the first free one of a numbered series that a sidecar can iterate over.

// maxSharedSockets is how many agents in one network namespace a sidecar can find.
const maxSharedSockets = 256

// listContainerSockets returns a name for each of the caller's namespaces of the given types. A sandbox may hide some.
func listContainerSockets(namespaceTypes ...string) (names []string) {
	for _, namespaceType := range namespaceTypes {
		if namespace, err := os.Readlink("/proc/self/ns/" + namespaceType); err == nil {
			names = append(names, "@onejob/"+namespace)
		}
	}
	return names
}

func listSharedSockets() []string {
	names := []string{"@onejob"}
	for n := 2; n <= maxSharedSockets; n++ {
		names = append(names, fmt.Sprint("@onejob/", n))
	}
	return names
}

func listenOnDefaultSockets() (listeners []net.Listener) {
	containerSockets := listContainerSockets("pid")
	if os.Getpid() != 1 {
		containerSockets = listContainerSockets("mnt") // a pod can share its PID namespace too
	}
	for _, candidates := range [][]string{containerSockets, listSharedSockets()} {
		for _, name := range candidates {
			if listener, err := net.Listen("unix", name); err == nil {
				listeners = append(listeners, listener)
				break
			}
		}
	}
	return listeners
}

func listenOnPath(path string) (net.Listener, error) {
	if isStaleSocket(path) {
		_ = os.Remove(path) // if this fails, ListenUnix reports the conflict
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false) // an unresponsive volume would block Close
	_ = os.Chmod(path, 0o666)        // a sidecar may run as another user; an abstract name has no mode
	return listener, nil
}

// isStaleSocket reports whether path is a socket on which no process listens.
func isStaleSocket(path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	connection, err := net.DialTimeout("unix", path, responseTimeout)
	if err == nil {
		_ = connection.Close()
	}
	return err != nil
}
