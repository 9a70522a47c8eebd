package proc

import (
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// GetStartTime returns the start time of process pid, rounded down by up to one clock tick.
func GetStartTime(pid int) (startTime time.Time, ok bool) {
	const startTimeField, tick = 22 - 3, 10 * time.Millisecond // proc_pid_stat(5)
	var uptime unix.Timespec
	now := time.Now()
	_, fields := readStat(strconv.Itoa(pid))
	if len(fields) <= startTimeField || unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return startTime, false
	}
	return now.Add(time.Duration(parseInt(fields[startTimeField]))*tick - time.Duration(uptime.Nano())), true
}
