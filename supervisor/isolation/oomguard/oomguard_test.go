package oomguard

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"onejob/supervisor/agent"
	"onejob/supervisor/linux/cgroup"
	"onejob/supervisor/linux/proc"
)

// fakeCgroup is a cgroup made of plain files. Its sizes are in MiB.
type fakeCgroup struct {
	*memoryMonitor
	t    *testing.T
	root string
}

func newFakeCgroup(t *testing.T, limitFile string, limit int64) fakeCgroup {
	k := fakeCgroup{t: t, root: t.TempDir()}
	k.writeFile("../../../proc/self/cgroup", "0::/")
	k.writeFile("cgroup.type", "domain")
	k.writeFile("memory.oom.group", 1)
	k.writeFile(limitFile, limit<<20)
	k.memoryMonitor = newMemoryMonitor(cgroup.FindGroup(k.root))
	return k
}

func (k fakeCgroup) writeFile(file string, value any) {
	file = filepath.Join(k.root, "sys/fs/cgroup", file)
	if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, fmt.Appendln(nil, value), 0o644)); err != nil {
		k.t.Fatal(err)
	}
}

func (k fakeCgroup) assertOutOfMemory(held int64, out bool) (next time.Duration) {
	k.t.Helper()
	k.writeFile("memory.current", held<<20)
	limit, next := k.checkUsage()
	if limit > 0 != out {
		k.t.Errorf("with %d MiB held under %+v, out of memory is %t", held, k.limits, !out)
	}
	return next
}

func TestAJobBelowTheMarginIsLeftAlone(t *testing.T) {
	for limit, most := range map[int64]int64{128: 96, 256: 192, 1024: 960, 20000: 19000} {
		k := newFakeCgroup(t, "memory.max", limit)
		k.assertOutOfMemory(most, false)
		k.assertOutOfMemory(most+1, true)
	}
}

func TestTheNextLookComesBeforeTheRoomCanBeGone(t *testing.T) {
	for _, limit := range []int64{256, 4096, 1 << 20} {
		k := newFakeCgroup(t, "memory.max", limit)
		for _, held := range []int64{0, limit / 2, (limit<<20 - computeMargin(limit<<20)) >> 20} {
			next := k.assertOutOfMemory(held, false)
			if grown := int64(next.Seconds() * 8192); held+grown > limit-32 || next < 2*time.Millisecond || next > time.Second {
				t.Errorf("with %d of %d MiB held, the next look is in %s", held, limit, next)
			}
		}
	}
}

func TestANewLimitCountsWithinASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newFakeCgroup(t, "memory.max", 1024)
		k.assertOutOfMemory(900, false)
		k.writeFile("memory.max", 2048<<20)
		time.Sleep(time.Second)
		k.assertOutOfMemory(1500, false)
		k.writeFile("memory.max", "max")
		time.Sleep(time.Second)
		if next := k.assertOutOfMemory(9000, false); next != time.Second {
			t.Errorf("with no limit, the next look is in %s", next)
		}
	})
}

func TestWhatAKillCannotFreeLeavesTheNextStepHalfOfTheRoom(t *testing.T) {
	k := newFakeCgroup(t, "memory.max", 1024)
	k.assertOutOfMemory(984, true)
	k.recordKill()
	k.assertOutOfMemory(1004, false)
	k.assertOutOfMemory(1005, true)
	k.recordKill()
	k.assertOutOfMemory(100, false)
	k.assertOutOfMemory(961, true)
}

func TestPastMemoryHighOnlyAStallCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newFakeCgroup(t, "memory.high", 1000)
		k.assertOutOfMemory(1100, false) // this kernel counts no pressure
		k.assertOutOfMemory(1101, true)
		k.writeFile("memory.pressure", "some avg10=99.00 avg60=39.99 avg300=9.00 total=1\nfull avg10=0.00 avg60=99.00 avg300=0.00 total=1")
		k.assertOutOfMemory(1101, false)
		k.writeFile("memory.pressure", "some avg10=99.00 avg60=40.00 avg300=9.00 total=1")
		k.assertOutOfMemory(936, false)
		k.assertOutOfMemory(937, true)
		k.recordKill()
		time.Sleep(stallDuration - 1)
		k.assertOutOfMemory(1101, false)
		time.Sleep(time.Nanosecond)
		k.assertOutOfMemory(1101, true)
	})
}

func TestOlderProcessesGoOnlyIfTheStepFreesTooLittle(t *testing.T) {
	process := func(pid, parent int, size int64) proc.Entry {
		return proc.Entry{Pid: pid, ParentPid: parent, ResidentBytes: size << 20}
	}
	older := []proc.Entry{process(2, 1, 1), process(3, 1, 50), process(4, 1, 500)}
	for name, test := range map[string]struct {
		step, older, guests []proc.Entry
		want                []int
	}{
		"a large step":                  {[]proc.Entry{process(8, 7, 1), process(9, 8, 200)}, older, nil, []int{8, 9}},
		"a small step":                  {[]proc.Entry{process(8, 7, 1)}, older, nil, []int{8, 4}},
		"between steps":                 {nil, older, nil, []int{4}},
		"a full tmpfs":                  {[]proc.Entry{process(8, 7, 1)}, older[:1], nil, []int{8}},
		"a full tmpfs, beside a daemon": {[]proc.Entry{process(8, 7, 1)}, nil, []proc.Entry{process(2, 1, 30)}, []int{8}},
		"a hook from outside":           {[]proc.Entry{process(8, 7, 200)}, nil, []proc.Entry{process(9, 0, 10)}, []int{8}},
		"a glutton of a guest":          {[]proc.Entry{process(8, 7, 1)}, older, []proc.Entry{process(9, 0, 900)}, []int{8, 9}},
	} {
		var got []int
		_, victims := selectVictims(agent.JobProcesses{Steps: [][]proc.Entry{test.step}, Detached: test.older, External: test.guests}, 128<<20)
		for _, victim := range victims {
			got = append(got, victim.Pid)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: %v are killed, want %v", name, got, test.want)
		}
	}
}

func TestOnlyTheLargestOfConcurrentStepsIsKilled(t *testing.T) {
	small := []proc.Entry{{Pid: 2, ResidentBytes: 200 << 20}}
	large := []proc.Entry{{Pid: 3, ResidentBytes: 150 << 20}, {Pid: 4, ResidentBytes: 150 << 20}}
	smallDaemon, largeDaemon := []proc.Entry{{Pid: 5, ResidentBytes: 250 << 20}}, []proc.Entry{{Pid: 6, ResidentBytes: 900 << 20}}
	for name, test := range map[string]struct {
		processes                     agent.JobProcesses
		expectedStep, expectedVictims []proc.Entry
	}{
		"the oldest step":   {agent.JobProcesses{Steps: [][]proc.Entry{large, small}}, large, large},
		"the newest step":   {agent.JobProcesses{Steps: [][]proc.Entry{small, large}, Detached: smallDaemon}, large, large},
		"the middle step":   {agent.JobProcesses{Steps: [][]proc.Entry{small, large, small}}, large, large},
		"a detached daemon": {agent.JobProcesses{Steps: [][]proc.Entry{small, large}, Detached: largeDaemon}, nil, largeDaemon},
	} {
		step, victims := selectVictims(test.processes, 128<<20)
		if !slices.Equal(step, test.expectedStep) || !slices.Equal(victims, test.expectedVictims) {
			t.Errorf("%s: got the step %v and the victims %v, want %v and %v", name, step, victims, test.expectedStep, test.expectedVictims)
		}
	}
}

func TestDockerDaemonIsExcludedButItsContainersAreNot(t *testing.T) {
	const stepPID, daemonPID, containerPID, probePID = 2, 3, 4, 5
	matchPIDs := func(pids ...int) func() func(proc.Entry) bool {
		return func() func(proc.Entry) bool {
			return func(process proc.Entry) bool { return slices.Contains(pids, process.Pid) }
		}
	}
	guard := Guard{NewDockerMatcher: matchPIDs(daemonPID, containerPID), NewContainerMatcher: matchPIDs(containerPID)}
	got := guard.excludeDockerDaemon(agent.JobProcesses{
		Steps:    [][]proc.Entry{{{Pid: stepPID}}},
		External: []proc.Entry{{Pid: daemonPID}, {Pid: containerPID}, {Pid: probePID}},
	})
	want := agent.JobProcesses{
		Steps:    [][]proc.Entry{{{Pid: stepPID}}},
		Detached: []proc.Entry{{Pid: containerPID}},
		External: []proc.Entry{{Pid: probePID}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
