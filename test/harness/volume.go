package harness

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
)

// ErrNoFUSE means that the caller cannot mount a FUSE file system in a container.
var ErrNoFUSE = errors.New("a volume that hangs needs root and /dev/fuse")

// HangVolume makes every path lookup under dir block in this container, as on an unresponsive network volume. Open files are
// unaffected. Closing the result makes the blocked calls fail.
func (c *Container) HangVolume(dir string) (io.Closer, error) {
	// No process reads the device, so every request to the file system blocks.
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil || !CanSwitchUser() {
		return nil, errors.Join(ErrNoFUSE, err, device.Close())
	}
	mount := exec.Command("nsenter", "--mount", "--target", strconv.Itoa(c.PID()), "mount", "--internal-only", "--no-mtab",
		"-t", "fuse", "-o", "fd=3,rootmode=40000,user_id=0,group_id=0,allow_other", "dead", dir)
	mount.ExtraFiles = []*os.File{device}
	if output, err := mount.CombinedOutput(); err != nil {
		return nil, errors.Join(fmt.Errorf("%w: %w: %s", ErrNoFUSE, err, output), device.Close())
	}
	return device, nil
}
