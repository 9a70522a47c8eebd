package proc

import (
	"time"

	"golang.org/x/sys/unix"

	"onejob/supervisor/linux/cgroup"
	"onejob/supervisor/provider"
)

// ReadResourceUsage returns the container's peak memory and CPU time. It does no disk I/O.
func (r *Reaper) ReadResourceUsage() provider.ResourceUsage {
	peak, cpu := cgroup.Current().ReadPeakMemory(), cgroup.Current().ReadCPUTime()
	if cpu == 0 && r.IsChildless() { // getrusage includes a child only after it is reaped
		for _, who := range []int{unix.RUSAGE_SELF, unix.RUSAGE_CHILDREN} {
			var usage unix.Rusage
			_ = unix.Getrusage(who, &usage) // it fails only for a bad argument
			cpu += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
		}
	}
	return provider.ResourceUsage{PeakMemoryBytes: peak, CPUSeconds: float64(cpu.Milliseconds()) / 1000}
}
