package rollback

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"onejob/test/sim"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the random containers")
	seeds     = flag.Uint64("seeds", 12, "how many random containers to try")
)

// world is one random container, with a model of the files in it that are not the jobs'.
type world struct {
	*testContainer
	*rand.Rand
	env     []string
	folders []string
	// foreign are the operator's files, each of which holds its own path. litter are the jobs' that the next start must remove.
	foreign, litter []string
	names           int
	killed          bool // and no start has ended well since
}

func pick[T any](w *world, from ...T) T { return from[w.IntN(len(from))] }

func (w *world) newPath() string {
	w.names++
	return fmt.Sprint(pick(w, w.folders...), "/", pick(w, "file", ".dot", "_under", "onejob-github-", "with space"), w.names)
}

// operator gives a script that adds files, folders and links.
func (w *world) operator() (script string) {
	for range 1 + w.IntN(6) {
		switch path := w.newPath(); w.IntN(4) {
		case 0:
			script += fmt.Sprintf("mkdir -p %q; ", path)
			w.folders = append(w.folders, path)
		case 1:
			script += fmt.Sprintf("ln -s %q %q; ", pick(w, w.folders...), path)
		default:
			script += fmt.Sprintf("echo %q >%[1]q; ", path)
			w.foreign = append(w.foreign, path)
		}
	}
	return script
}

// script gives a job that makes files, and links to those of others, but changes none of theirs.
func (w *world) script() (script string) {
	for range 1 + w.IntN(8) {
		path := w.newPath()
		script += fmt.Sprintf(pick(w,
			"echo job >%[1]q", "mkdir -p %[1]q/a/b; touch %[1]q/a/b/c; chmod 500 %[1]q/a", "ln -s %[2]q %[1]q", "ln -s %[3]q %[1]q",
			"mkdir %[1]q; ln -s %[2]q %[1]q/folder; ln -s / %[1]q/root", "mkfifo %[1]q",
		)+"; : %[1]q %[2]q %[3]q\n", path, pick(w, w.folders...), pick(w, w.foreign...))
		if strings.HasPrefix(path, "/home/user/") && !strings.Contains(path, "/mount") {
			w.litter = append(w.litter, path)
		}
	}
	return script
}

func (w *world) verify() {
	w.T.Helper()
	var script string
	for _, path := range w.foreign {
		script += fmt.Sprintf(`[ "$(cat %q; stat -c '%%a %%u' %[1]q)" = "$(printf '%%s\n644 1001' %[1]q)" ] || echo lost or changed: %[1]q`+"\n", path)
	}
	if faults := w.RunShell(w.newSpec(), script); faults != "" {
		w.T.Fatal(faults)
	}
}

func TestNoForeignFileIsEverLostOrChanged(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := &world{testContainer: newTestContainer(t, sim.PlatformGitHub, "mkdir work outside"), Rand: rand.New(rand.NewPCG(seed, 0))}
			w.folders = []string{"/home/user", "/home/user", "/agent", "/work", "/var/tmp", "/tmp", "/outside"}
			w.env = append(w.publishAgent(), pick(w, "ONEJOB_CLEAN", cleanAll, cleanAll), pick(w, atWork, "ONEJOB_WORK_DIR=_work"))
			if w.IntN(2) == 0 {
				w.addAgentVolume()
			}
			for _, target := range []string{"/work", "/agent/_work", "/home/user/mount", "/agent/externals/mount", "/work/_mount", "/tmp/deep/mount"} {
				if w.IntN(2) == 0 {
					w.addVolume(target, "")
					w.folders = append(w.folders, target)
				}
			}
			w.foreign = []string{"/outside/first"}
			w.RunShell(w.newSpec(), "umask 022; echo /outside/first >/outside/first; "+w.operator()+w.operator())
			for range 7 {
				w.round()
				w.verify()
			}
		})
	}
}

// round is one start, however it ends, and what the operator does after it.
func (w *world) round() {
	spec := w.newSpec(w.env...)
	switch w.IntN(6) {
	case 0: // cut short at some point of its start
		c := w.Run(spec)
		c.WaitForLine(`"starting"`)
		time.Sleep(time.Duration(w.IntN(8000)) * time.Microsecond)
		c.Signal(pick(w, syscall.SIGKILL, syscall.SIGTERM))
		c.WaitForExit()
		w.killed = true
	case 1:
		w.killDuringJob(spec, w.expectClean()+w.script(), rootStoreDir)
		w.killed = true
	case 2:
		w.Run(spec.WithArgs("install")).AssertExit(0)
	default:
		c, id := w.startJob(spec, w.expectClean()+w.script())
		w.AssertJobResult(id, sim.Succeeded)
		c.WaitForExit()
		w.killed = false
	}
	// For some seconds after a kill, new files of the jobs' own user count as the job's.
	if !w.killed {
		w.RunShell(spec, "umask 022; cd /outside; "+waitForClockTick+w.operator())
	}
}

// expectClean gives the start of a job, which fails if an earlier one's files are there.
func (w *world) expectClean() (script string) {
	for _, path := range w.litter {
		script += fmt.Sprintf("[ ! -e %q ] && [ ! -L %[1]q ] || { echo left: %[1]q; exit 1; }\n", path)
	}
	w.litter = nil
	return script
}
