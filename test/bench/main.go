// Command bench measures onejob beside GitHub's run.sh and a shell entrypoint, and prints the tables of
// docs/performance.md. The services are simulated.
package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"onejob/test/harness"
	"onejob/test/soak/baseline"
)

type benchmark struct {
	name  string
	table *table
	begin stages
}

// stages is a benchmark's first stage, which returns its second. All run side by side in each stage. The first is for
// work that load does not distort. In the second, whatever needs the processor takes a turn.
type stages func() (finish func() []row)

func untimed(measure func() []row) stages {
	return func() func() []row {
		rows := measure()
		return func() []row { return rows }
	}
}

func timed(measure func() []row) stages {
	return func() func() []row { return measure }
}

var processor sync.Mutex

// takeTurn waits until no other trial is being timed, starting or ending.
func takeTurn() (done func()) {
	processor.Lock()
	return sync.OnceFunc(processor.Unlock)
}

var benchmarks = []benchmark{
	{"start", realRunner, timed(benchStart)},
	{"stock", realRunner, timed(benchStockImage)},
	{"rollback", rollbackCosts, timed(benchRollback)},
	{"stop", realRunner, timed(benchStop)},
	{"survival", realRunner, beginSurvival},
	{"recovery", realRunner, timed(benchRecovery)},
	{"gap", realRunner, timed(benchGap)},
	{"actions", realRunner, timed(benchActions)},
	{"registration", azureStart, timed(benchRegistration)},
	{"flat", costs, untimed(benchFlat)},
	{"calls", costs, untimed(benchCalls)},
	{"fleet", costs, untimed(benchFleet)},
	{"memory", costs, untimed(benchMemory)},
	{"wakeups", costs, untimed(benchWakeups)},
	{"guard", costs, untimed(benchGuard)},
	{"sweep", sweeping, timed(benchSweep)},
}

var (
	runs      = flag.Int("runs", 0, "how many runs make each median, in place of the row's own number")
	maxOutage = flag.Duration("outage", outageLadder[0], "the longest outage that the survival row tries")
)

func main() {
	chosen := parseFlags()
	if os.Getenv(harness.AgentDirVariable) == "" && slices.ContainsFunc(chosen, func(b benchmark) bool { return b.table == realRunner }) {
		check(fmt.Errorf("%s names no runner; use make bench, which installs one", harness.AgentDirVariable))
	}
	check(baseline.Available())
	check(harness.IsolateNetwork())
	must(harness.BuildFakeAgent())
	check(harness.CheckNamespaces())

	began := time.Now()
	results := measure(chosen)
	for _, t := range []*table{realRunner, rollbackCosts, azureStart, costs, sweeping} {
		t.print(results[t])
	}
	fmt.Printf("Measured in %s on %s.\n", time.Since(began).Round(time.Second), harness.DescribeHardware())
	harness.Cleanup()
}

func parseFlags() []benchmark {
	var names []string
	for _, b := range benchmarks {
		names = append(names, b.name)
	}
	rows := flag.String("rows", strings.Join(names, ","), "the rows to measure")
	flag.Parse()
	wanted := strings.Split(*rows, ",")
	unknown := slices.ContainsFunc(wanted, func(name string) bool { return !slices.Contains(names, name) })
	if unknown || *runs < 0 || *maxOutage < slices.Min(outageLadder) || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	return slices.DeleteFunc(slices.Clone(benchmarks), func(b benchmark) bool { return !slices.Contains(wanted, b.name) })
}

// measure shows each row on stderr as it comes, so that a later failure does not lose it.
func measure(chosen []benchmark) map[*table][]row {
	began := time.Now()
	secondStages := together(chosen, func(b benchmark) func() []row {
		finish := b.begin()
		return func() []row {
			rows := finish()
			for _, r := range rows {
				fmt.Fprintln(os.Stderr, time.Since(began).Round(time.Second), r)
			}
			return rows
		}
	})
	results := map[*table][]row{}
	for i, rows := range together(secondStages, func(finish func() []row) []row { return finish() }) {
		results[chosen[i].table] = append(results[chosen[i].table], rows...)
	}
	return results
}

var failing sync.Mutex

// check ends the run, as a figure from a broken one is worth nothing. The containers die with this process.
func check(err error) {
	if err != nil {
		failing.Lock()
		fmt.Fprintln(os.Stderr, "bench:", err)
		harness.Cleanup()
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// together calls work for each item at the same time, and keeps the order.
func together[T, R any](items []T, work func(T) R) []R {
	results := make([]R, len(items))
	var all sync.WaitGroup
	for i, item := range items {
		all.Go(func() { results[i] = work(item) })
	}
	all.Wait()
	return results
}
