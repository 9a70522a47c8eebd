package rollback

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ipcObject is a System V shared memory segment, semaphore set or message queue.
type ipcObject struct {
	// kind is the name of its file in /proc/sysvipc.
	kind       string
	id         uintptr
	creatorUID int64
}

// ipcTracker removes the System V objects that spans create. Existing objects are never reverted.
type ipcTracker struct {
	// isShared is true in a pod, whose sidecars create objects too.
	isShared bool
	// atSpanStart is nil while no span is open.
	atSpanStart map[ipcObject]bool
	created     []ipcObject
}

// listIPCObjects maps each object in the IPC namespace to whether a process has it attached.
func listIPCObjects() map[ipcObject]bool {
	isAttached := map[ipcObject]bool{}
	for _, kind := range []string{"shm", "sem", "msg"} {
		table, _ := os.ReadFile("/proc/sysvipc/" + kind) // a kernel without the file has no such objects
		titleLine, rows, _ := strings.Cut(string(table), "\n")
		titles := strings.Fields(titleLine)
		for row := range strings.Lines(rows) {
			fields := strings.Fields(row)
			parseColumn := func(index int) (value int64) {
				if index >= 0 && index < len(fields) {
					value, _ = strconv.ParseInt(fields[index], 10, 64) // the kernel wrote it
				}
				return value
			}
			object := ipcObject{kind: kind, id: uintptr(parseColumn(1)), creatorUID: parseColumn(slices.Index(titles, "cuid"))}
			isAttached[object] = parseColumn(slices.Index(titles, "nattch")) > 0
		}
	}
	return isAttached
}

func (t *ipcTracker) openSpan() {
	if t.atSpanStart == nil {
		t.atSpanStart = listIPCObjects()
	}
}

func (t *ipcTracker) closeSpan(uid int64) {
	for object := range listIPCObjects() {
		_, isOld := t.atSpanStart[object]
		isOwnedBySpan := !t.isShared || object.creatorUID == uid
		if t.atSpanStart != nil && !isOld && isOwnedBySpan {
			t.created = append(t.created, object)
		}
	}
	t.atSpanStart = nil
}

// removeCreated must follow the exit of the spans' processes, so that an attached segment is a sidecar's.
func (t *ipcTracker) removeCreated(ctx context.Context, runAsRoot func(context.Context, string, ...string) error) error {
	current := listIPCObjects()
	for _, object := range t.created {
		if isAttached, exists := current[object]; !exists || isAttached {
			continue
		}
		trap, option := uintptr(unix.SYS_SHMCTL), "-m"
		switch object.kind {
		case "sem":
			trap, option = unix.SYS_SEMCTL, "-s"
		case "msg":
			trap, option = unix.SYS_MSGCTL, "-q"
		}
		// IPC_RMID is 0, so the three calls take the same arguments.
		_, _, errno := unix.Syscall6(trap, object.id, unix.IPC_RMID, unix.IPC_RMID, 0, 0, 0)
		if errno != 0 && runAsRoot(ctx, "ipcrm", option, fmt.Sprint(object.id)) != nil {
			return fmt.Errorf("remove the System V %s object %d: %w", object.kind, object.id, errno)
		}
	}
	t.created = nil
	return nil
}
