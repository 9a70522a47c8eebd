package resources

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// takeEveryPid ends at the first fork that fails.
const takeEveryPid = `sh -c 'for n in $(seq 150); do sleep 600 & done' >/dev/null 2>&1 || true`

func TestAJobThatTakesEveryPidFinishesWhileOnejobIsProbed(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.RequireFakeAgent() // the real runner aborts if it needs a thread meanwhile
		pids, at, latch, full := r.NewCgroup("pids", 100), fixture.NewListenAddress(), r.NewJobBarrier(), r.NewJobBarrier()
		job := r.Service.QueueJob(sim.NewScriptJob(latch.Script() + "\n" + takeEveryPid + "\nexec " + full.Script()))
		c := r.Run(pids.ApplyTo(r.NewSpecWithSocket("ONEJOB_LISTEN="+at, "GOMAXPROCS=16")))
		latch.WaitUntilReached()
		// The stand-in is written in Go too, and reserves no threads.
		for _, name := range []string{r.Agent.ListenerName(), r.Agent.WorkerName()} {
			pids.WriteFile("../cgroup.procs", strconv.Itoa(c.WaitForProcess(name).PID))
		}
		latch.Release()
		full.WaitUntilReached()
		pids.WriteFile("pids.max", pids.ReadFile("pids.current")) // the shell that failed has freed one
		fixture.AssertNotContains(t, pids.ReadFile("pids.events"), "max 0")

		var probes sync.WaitGroup
		for range 32 {
			probes.Go(func() {
				for range 20 {
					r.AssertHTTP("GET", at+"/healthz", 200)
					r.AssertHTTP("GET", at+"/status", 200)
				}
			})
		}
		probes.Wait()
		full.Release()
		c.AssertExit(0)
		r.AssertJobResult(job, sim.Succeeded)
		r.AssertPool()
	})
}

func TestAJobThatFillsTheMemoryWithSmallProcessesLeavesOnejobAlive(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.RequireFakeAgent()
	memory := r.NewCgroup("memory", 64<<20)
	// Each is smaller than onejob, and the next starts when it has its memory.
	job := r.Service.QueueJob(sim.NewScriptJob(`for n in $(seq 60); do
  { dd if=/dev/zero bs=2M count=1 2>/dev/null | { head -c 1; exec sleep 600 >/dev/null 2>&1; } & } | head -c 1 >/dev/null || true
done`))
	c := r.Run(memory.ApplyTo(r.NewSpecWithSocket()))
	r.WaitUntil("the job to finish", func() bool { return r.Service.Job(job).Finished || r.Service.Job(job).Lost })
	if report := c.WaitForReport(); report.Registration != "removed" || memory.MountPoint != "" && report.OOMKills == 0 {
		t.Errorf("the report is %+v", report)
	}
	r.AssertPool()
}

// crowd connects that many clients, each of which sends the text.
func crowd(r *fixture.Fixture, at string, count int, text string) (clients []net.Conn) {
	r.T.Helper()
	for range count {
		client, err := net.DialTimeout("tcp", at, r.WaitTimeout)
		fixture.Must(r.T, err)
		r.T.Cleanup(func() { _ = client.Close() })
		_, _ = fmt.Fprint(client, text) // it may have been turned away already
		clients = append(clients, client)
	}
	return clients
}

func TestThousandsOfClientsCostNeitherTheJobNorAProbe(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	at := fixture.NewListenAddress()
	job, latch := r.QueueBlockedJob()
	c := r.Run(r.NewCgroup("memory", 64<<20).ApplyTo(fixture.PrependCommand("ulimit -n 256", r.NewSpecWithSocket("ONEJOB_LISTEN="+at))))
	latch.WaitUntilReached()

	const clients, mayWait = 4000, 64
	answers := make(chan string, clients)
	for _, client := range crowd(r, at, clients, "GET /status?wait HTTP/1.1\r\nHost: x\r\n\r\n") {
		go func() {
			response, err := http.ReadResponse(bufio.NewReader(client), nil)
			if err != nil {
				answers <- err.Error()
				return
			}
			_ = response.Body.Close()
			answers <- fmt.Sprint(response.StatusCode, " ", response.Header.Get("Retry-After"))
		}()
	}
	wantAnswers := func(count int, want string) {
		for range count {
			got := "no answer"
			select {
			case got = <-answers:
			case <-time.After(r.WaitTimeout):
			}
			if got != want {
				t.Fatalf("a client got %q, want %q", got, want)
			}
		}
	}
	wantAnswers(clients-mayWait, "503 1")
	hook := r.StartCommand("status", "--wait") // it is refused too, and must not take that for the end

	crowd(r, at, 1000, "")
	crowd(r, at, 1000, "GET /healthz HT")
	r.AssertHTTP("GET", at+"/healthz", 200)
	r.AssertHTTP("GET", at+"/readyz", 200)
	r.AssertStatus(0)
	if !hook.IsRunning() {
		t.Error("the hook ended before the job")
	}

	latch.Release()
	wantAnswers(mayWait, "200 ")
	hook.AssertExit(0)
	c.AssertExit(0)
	r.AssertJobResult(job, sim.Succeeded)
	r.AssertPool()
}

// fullPipe stands for a file on a volume that has stopped answering: it opens, but no write returns.
func fullPipe(r *fixture.Fixture, name string) *os.File {
	path := filepath.Join(r.Agent.Home, name)
	fixture.Must(r.T, syscall.Mkfifo(path, 0o666))
	fd, err := syscall.Open(path, syscall.O_RDWR|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	fixture.Must(r.T, err)
	r.T.Cleanup(func() { _ = syscall.Close(fd) })
	for err == nil {
		_, err = syscall.Write(fd, make([]byte, 4096))
	}
	pipe, err := os.OpenFile(path, os.O_WRONLY, 0)
	fixture.Must(r.T, err)
	r.T.Cleanup(func() { _ = pipe.Close() })
	return pipe
}

func TestAReportFileAndAStdoutThatNeverAnswerDoNotHoldUpTheExit(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	s := r.NewSpecWithSocket("ONEJOB_REPORT_FILE=" + fullPipe(r, "report").Name())
	s.Stdout = fullPipe(r, "stdout")
	c := r.Run(s)
	c.WaitForPhase("idle")
	c.AssertStopsWithin(10 * time.Second)
	c.AssertExit(0)
	fixture.AssertContains(t, c.Output(), "the volume is unresponsive", `"registration":"removed"`)
	r.AssertPool()
}

func TestAStatusSocketOnADeadVolumeDoesNotHoldUpTheExit(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	volume := filepath.Join(r.Agent.Home, "volume")
	fixture.Must(t, os.Mkdir(volume, 0o777))
	c := r.StartWithSocket("ONEJOB_STATUS_SOCKET=" + volume + "/status")
	c.WaitForPhase("idle")
	c.HangVolume(volume)
	c.Signal(syscall.SIGTERM)
	c.AssertExit(0)
	if report := c.WaitForReport(); report.Registration != "removed" {
		t.Errorf("the report is %+v", report)
	}
	fixture.AssertNotContains(t, c.Output(), "cannot write the report file")
}

func TestAPlainCommandThatTakesEveryPidStillGetsItsSignals(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	pids := r.NewCgroup("pids", 30)
	s := r.NewCommandSpec("--", "sh", "-c", takeEveryPid+"; trap : USR1 USR2 HUP; trap 'exit 3' TERM; echo full; while :; do read -r _; done")
	input, held, err := os.Pipe()
	fixture.Must(t, err)
	defer func() { _, _ = input.Close(), held.Close() }()
	s.Stdin, s.Env = input, append(s.Env, "GOMAXPROCS=16")
	c := r.Run(pids.ApplyTo(s))
	c.WaitForLine("full")
	pids.WriteFile("pids.max", pids.ReadFile("pids.current"))
	for range 2000 {
		for _, signal := range []syscall.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGHUP} {
			c.Signal(signal)
		}
	}
	c.Signal(syscall.SIGTERM)
	_ = held.Close() // a shell can miss a signal that comes just before its read, until that returns
	c.AssertExit(3)
}
