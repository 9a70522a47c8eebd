package harness

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// DescribeHardware returns the CPU, memory, kernel and Go version, for benchmark output.
func DescribeHardware() string {
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo") // some architectures have no "model name"
	_, model, _ := strings.Cut(string(cpuinfo), "model name\t: ")
	model, _, _ = strings.Cut(model, "\n")
	var system unix.Utsname
	var info unix.Sysinfo_t
	_, _ = unix.Uname(&system), unix.Sysinfo(&info) // they fail only on a bad pointer
	return fmt.Sprintf("%d cores of %s, %.0f GiB, Linux %s, %s", runtime.NumCPU(), cmp.Or(model, runtime.GOARCH),
		float64(info.Totalram)*float64(info.Unit)/(1<<30), unix.ByteSliceToString(system.Release[:]), runtime.Version())
}
