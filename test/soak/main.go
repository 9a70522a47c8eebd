// Command soak runs a fleet of onejob processes, each PID 1 of its own namespaces, under seeded random faults, and then
// a shell entrypoint under the same faults. It prints the totals and the runs that only one of them won. It exits 1
// if onejob has a loss with no cause, or any other fault.
//
// plan.go draws the faults, run.go carries them out, and judge.go defines each row. A seed replays a run's plan
// exactly, but not the scheduling of its processes, so a race may take a few replays.
package main

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"time"

	"onejob/test/harness"
	"onejob/test/soak/baseline"
)

var (
	runs         = flag.Int("runs", 10_000, "how many runs onejob makes, half on each service")
	baselineRuns = flag.Int("baseline", 2_000, "how many of those runs the shell baseline makes too, to be compared")
	atOnce       = flag.Int("parallel", 200, "how many runs go on at a time")
	seed         = flag.Uint64("seed", 0, "the seed of the faults (default random)")
	replay       = flag.Int("run", 0, "make only this run of the seed, and print its log")
	logDir       = flag.String("logs", "", "where to keep the logs of failed runs (default a new temporary directory)")
)

// startGap spreads the starts out. The first 200 at once would starve each other of CPU and miss deadlines for it.
const startGap = 40 * time.Millisecond

func main() {
	flag.Parse()
	if *seed == 0 {
		*seed = 1 + rand.Uint64N(1e9)
	}
	err := soak()
	harness.Cleanup()
	if err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

func soak() error {
	if *runs < 1 || *atOnce < 1 || *baselineRuns < 0 || *replay < 0 || flag.NArg() > 0 {
		return errors.New("-runs and -parallel must be positive, and there are no arguments; see -help")
	}
	if os.Getenv(harness.AgentDirVariable) != "" {
		return fmt.Errorf("unset %s: only the fake agent can be made to crash and hang", harness.AgentDirVariable)
	}
	first, last := 1, *runs
	if *replay > 0 {
		first, last = *replay, *replay
	}
	if *baselineRuns >= first {
		if err := baseline.Available(); err != nil {
			return fmt.Errorf("the baseline cannot run; install what it lacks, or pass -baseline 0: %w", err)
		}
	}
	if err := harness.IsolateNetwork(); err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "seed %d\n", *seed)

	lastShared := min(last, *baselineRuns)
	ours, err := runFleet(onejob, first, last, keepFailure)
	if err != nil {
		return err
	}
	theirs, err := runFleet(shell, first, lastShared, nil)
	if err != nil {
		return err
	}
	again, err := runFleet(repeating, first, lastRepeating(), keepFailure)
	if err != nil {
		return err
	}
	printTable(ours, theirs, again)
	printPairing(ours, theirs)
	if ours.failed+again.failed > 0 {
		return fmt.Errorf("onejob was at fault in %d of %d runs; their logs are in %s", ours.failed+again.failed, ours.runs+again.runs, *logDir)
	}
	return nil
}

// tally is one column of the table.
type tally struct {
	counts       [rows]int
	shared       [rows]int   // of the runs that the baseline makes too
	fates        map[int]row // of the same runs, by number
	runs, failed int
	together     int // how many were under way at a start, on average
	took         time.Duration
}

// runFleet makes the runs from first to last. It calls failed, if not nil, for one run at a time.
func runFleet(e entrypoint, first, last int, failed func(int, *run, []finding) error) (tally, error) {
	var (
		total   = tally{fates: map[int]row{}}
		broken  error // a failure of the soak itself
		mu      sync.Mutex
		running sync.WaitGroup
	)
	record := func(number int, r *run, err error) {
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			if misses := total.add(number, r.judge()); len(misses) > 0 && failed != nil {
				err = failed(number, r, misses)
			}
			if *replay > 0 {
				fmt.Printf("%s: %s\n", e.name, r.log())
			}
			if total.runs%1000 == 0 {
				fmt.Fprintf(os.Stderr, "%s: %d runs, %d failed\n", e.name, total.runs, total.failed)
			}
		}
		if err != nil && broken == nil {
			broken = fmt.Errorf("%s, run %d of seed %d: %w", e.name, number, *seed, err)
		}
	}
	healthy := func() bool {
		mu.Lock()
		defer mu.Unlock()
		return broken == nil
	}

	began, slots, together := time.Now(), make(chan struct{}, *atOnce), 0
	for number, pace := first, time.Tick(startGap); number <= last && healthy(); number++ {
		slots <- struct{}{}
		<-pace
		together += len(slots)
		// One start at a time, so that a loaded machine slows the fleet's growth too.
		r, err := startRun(e, newPlan(*seed, number))
		if err != nil {
			record(number, nil, err)
			break
		}
		running.Go(func() {
			record(number, r, r.play())
			r.close()
			<-slots
		})
	}
	running.Wait()
	total.together, total.took = together/max(total.runs, 1), time.Since(began)
	return total, broken
}

// add counts one run, and returns the findings that are faults.
func (t *tally) add(number int, findings []finding) (misses []finding) {
	if t.runs++; number <= *baselineRuns {
		t.fates[number] = fate(findings)
	}
	for _, f := range findings {
		t.counts[f.row]++
		if number <= *baselineRuns {
			t.shared[f.row]++
		}
		if f.row.isFault() {
			misses = append(misses, f)
		}
	}
	if len(misses) > 0 {
		t.failed++
	}
	return misses
}

func keepFailure(number int, r *run, misses []finding) (err error) {
	if *logDir == "" {
		if *logDir, err = os.MkdirTemp("", "onejob-soak-"); err != nil {
			return err
		}
	}
	path := filepath.Join(*logDir, fmt.Sprintf("seed-%d-run-%d.log", *seed, number))
	for _, miss := range misses {
		fmt.Fprintf(os.Stderr, "FAIL run %d: %s: %s\n", number, rowTitles[miss.row], miss.detail)
	}
	fmt.Fprintf(os.Stderr, "  plan:   %s\n  log:    %s\n  replay: make soak SOAK='-seed %d -run %d'\n", r.plan, path, *seed, number)
	return errors.Join(os.MkdirAll(*logDir, 0o755), os.WriteFile(path, []byte(r.log()), 0o644))
}

func printTable(ours, theirs, again tally) {
	fmt.Printf("| | `onejob`, the first %d runs | Shell, the same runs | `onejob`, all %d | With `ONEJOB_REPEAT`, the first %d |\n|---|--:|--:|--:|--:|\n", theirs.runs, ours.runs, again.runs)
	for r := range rows {
		if heading, starts := headings[r]; starts {
			fmt.Printf("| **%s** | | | | |\n", heading)
		}
		title := rowTitles[r]
		if r.isFault() {
			title += "*"
		}
		fmt.Printf("| %s | %d | %d | %d | %d |\n", title, ours.shared[r], theirs.counts[r], ours.counts[r], again.counts[r])
	}
	fmt.Printf("\n\\* Any count for onejob here fails the soak.\n\nSeed %d, simulated services, at most %d runs at a time and %d on average. onejob took %s and the baseline %s on %s.\n",
		*seed, *atOnce, ours.together, ours.took.Round(time.Second), theirs.took.Round(time.Second), harness.DescribeHardware())
}
