package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"onejob/test/harness"
	"onejob/test/sim"
)

// stockImage gives the runner as many files as the Node.js runtimes in the vendor's package have. It creates
// $HOME/.config, without which the bare listener starts more slowly.
const stockImage = `mkdir -p home/user/.config agent/externals; cd agent/externals; seq -f node/lib/%g 1200 | xargs mkdir -p
	for file in 1 2 3 4 5 6 7; do seq -f "node/lib/%g/$file" 1200; done | xargs touch`

const rollbackOff = "ONEJOB_CLEAN=false"

// benchStockImage compares onejob, with the default rollback, with the bare listener in a new container.
func benchStockImage() []row {
	pollTimes, jobTimes := samples{}, samples{}
	for range cmp.Or(*runs, 21) {
		for _, who := range []contender{onejob, bare} {
			pollTime, jobTime := timeStockContainer(who)
			pollTimes.add(who, pollTime.Seconds())
			jobTimes.add(who, jobTime.Seconds())
		}
	}
	poll, job := pollTimes.each(median), jobTimes.each(median)
	return []row{
		realRunner.row("A new container, start to first poll", poll.as("%.2f s")).want("≤ bare + 10 %", poll[onejob] <= 1.1*poll[bare]),
		realRunner.row("The same, start to exit with an empty job", job.as("%.2f s")).want("≤ bare + 10 %", job[onejob] <= 1.1*job[bare]),
	}
}

func timeStockContainer(who contender) (toFirstPoll, toExit time.Duration) {
	defer takeTurn()()
	service := must(sim.New(sim.PlatformGitHub, sim.Options{}))
	t := prepare(who, service, must(harness.NewAgent(sim.PlatformGitHub)), []string{"ONEJOB_CLEAN"}).closing(service.Close)
	defer t.close()
	t.spec = must(t.agent.NewOverlay(stockImage)).ApplyTo(t.spec)
	if who == bare {
		t.spec.Command = []string{"/agent/bin/Runner.Listener", "run"}
	}
	toExit = t.timeQueuedJob(t.spec)
	return t.untilPolling(time.Time{}).Sub(t.StartedAt), toExit
}

// timeQueuedJob queues an empty job, and returns the time from the start of a container to its exit.
func (t *trial) timeQueuedJob(spec harness.Spec) time.Duration {
	id := t.service.QueueJob(sim.NewScriptJob("true"))
	t.Container = must(harness.Start(spec))
	t.untilExit()
	elapsed := time.Since(t.StartedAt)
	t.expect(t.service.Job(id).Result == sim.Succeeded, "a job that succeeds")
	return elapsed
}

// benchRollback measures what the default rollback adds to ONEJOB_CLEAN=false, with the fake agent.
func benchRollback() (rows []row) {
	for _, fileCount := range []int{40_000, 400_000} {
		rows = append(rows, measureRollback(fmt.Sprintf("%d files, 750 MB", fileCount), func(home string) { createWideTree(home, fileCount, 750e6) }))
	}
	for _, depth := range []int{800, 8000} {
		rows = append(rows, measureRollback(fmt.Sprintf("%d nested directories", depth), func(home string) { createDeepTree(home, depth) }))
	}
	return rows
}

func measureRollback(title string, populateHome func(home string)) row {
	defer takeTurn()()
	t := newTrial(onejob, sim.PlatformGitHub, sim.Options{}, "ONEJOB_CLEAN")
	defer t.close()
	t.spec = must(t.agent.NewOverlay("true")).ApplyTo(t.spec)
	populateHome(filepath.Join(t.spec.OverlayDir, "image/home/user"))
	check(exec.Command("sync").Run())

	var addedTimes []float64
	for range cmp.Or(*runs, 5) {
		addedTimes = append(addedTimes, (t.timeQueuedJob(t.resetLayer()) - t.timeQueuedJob(t.resetLayer(rollbackOff))).Seconds())
	}
	oneJobTime := median(addedTimes)
	diskMiB := t.measureIdleDisk()

	timeWithoutRollback := t.timeRepeatedJobs(rollbackOff)
	walkTime := t.timeWalk()
	t.stopContainer()
	repeatTime := t.timeRepeatedJobs() - timeWithoutRollback
	peakMB := t.mebibytes("VmHWM") * (1 << 20) / 1e6

	formatWalks := func(seconds float64) string { return fmt.Sprintf("%.2f s, %.1f walks", seconds, seconds/walkTime) }
	cells := []string{
		fmt.Sprintf("%.2f s", walkTime), formatWalks(oneJobTime), fmt.Sprintf("%.0f MiB", diskMiB), formatWalks(repeatTime), fmt.Sprintf("%.0f MB", peakMB),
	}
	isMet := max(oneJobTime, repeatTime) <= 3*walkTime && diskMiB <= 1024 && peakMB <= 50
	return row{title: title, cells: cells}.want("3 walks, 1 GiB, 50 MB", isMet)
}

// resetLayer empties the writable layer, and returns the spec of a new container with env.
func (t *trial) resetLayer(env ...string) harness.Spec {
	check(exec.Command("sh", "-ec", `cd "$0"; chmod -R u+rwx work; rm -rf upper work; mkdir upper work`, t.spec.OverlayDir).Run())
	spec := t.spec
	spec.Env = slices.Concat(spec.Env, env)
	return spec
}

// stopContainer lets onejob deregister, so that the next job is not assigned to a dead agent.
func (t *trial) stopContainer() {
	t.Signal(syscall.SIGTERM)
	t.untilRemoved()
}

// measureIdleDisk returns the size in MiB of a one-job container's writable layer, once the background copy has stopped growing.
func (t *trial) measureIdleDisk() float64 {
	t.Container = must(harness.Start(t.resetLayer()))
	defer t.stopContainer()
	must(t.WaitLine(t.ctx, harness.MatchSubstring("recorded the rollback baseline")))
	for previous := -1.0; ; time.Sleep(2 * time.Second) {
		output, _ := exec.Command("du", "-sm", filepath.Join(t.spec.OverlayDir, "upper")).Output() // a temporary file can vanish
		size := must(strconv.ParseFloat(strings.Fields(string(output))[0], 64))
		if size == previous {
			return size
		}
		previous = size
	}
}

// timeRepeatedJobs starts a repeating container, and returns the median seconds from one job's end to the next one's.
func (t *trial) timeRepeatedJobs(env ...string) float64 {
	t.Container = must(harness.Start(t.resetLayer(append(env, repeat)...)))
	var intervals []float64
	previous := t.runJob(sim.NewScriptJob("true"))
	for range cmp.Or(*runs, 7) {
		job := t.runJob(sim.NewScriptJob("true"))
		intervals = append(intervals, job.FinishedAt.Sub(previous.FinishedAt).Seconds())
		previous = job
	}
	return median(intervals)
}

// timeWalk returns the median seconds that find takes to stat the home in the running container, with warm caches.
func (t *trial) timeWalk() float64 {
	const script = `for i in 1 2 3 4 5; do start=$(date +%s%N); find "$HOME" -printf %C@ >/dev/null; echo "walk=$(($(date +%s%N) - start))"; done`
	var durations []float64
	for _, match := range regexp.MustCompile(`walk=(\d+)`).FindAllStringSubmatch(t.runJob(sim.NewScriptJob(script)).Log, -1) {
		durations = append(durations, must(strconv.ParseFloat(match[1], 64))/1e9)
	}
	return median(durations)
}

// createWideTree creates fileCount files of equal size, ten to a directory.
func createWideTree(root string, fileCount, totalBytes int) {
	content := []byte(strings.Repeat("x", totalBytes/fileCount))
	for index := range fileCount {
		dir := filepath.Join(root, fmt.Sprint("package-", index/1000), fmt.Sprint("module-", index/10))
		check(os.MkdirAll(dir, 0o755))
		check(os.WriteFile(filepath.Join(dir, fmt.Sprint("file-", index, ".js")), content, 0o644))
	}
}

// createDeepTree creates depth nested directories, each with ten files. The path is longer than PATH_MAX.
func createDeepTree(root string, depth int) {
	dir := must(os.Open(root))
	for range depth {
		path := fmt.Sprint("/proc/self/fd/", dir.Fd())
		for index := range 10 {
			check(os.WriteFile(fmt.Sprint(path, "/file-", index), []byte("x"), 0o644))
		}
		check(os.Mkdir(path+"/nested", 0o755))
		child := must(os.Open(path + "/nested"))
		check(dir.Close())
		dir = child
	}
	check(dir.Close())
}
