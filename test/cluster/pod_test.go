//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

type pod struct {
	Metadata struct{ Name string }
	Status   struct {
		Phase, PodIP      string
		ContainerStatuses []struct {
			State struct{ Terminated struct{ Message string } }
		}
	}
}

func (f *fleet) pods(selector string) []pod {
	f.T.Helper()
	var list struct{ Items []pod }
	fixture.Must(f.T, json.Unmarshal([]byte(f.kubectl("get", "pods", "--selector="+selector, "--output=json")), &list))
	return list.Items
}

func (f *fleet) podsOf(jobs ...string) []pod {
	f.T.Helper()
	var names []string
	for _, job := range jobs {
		names = append(names, path.Base(job))
	}
	return f.pods("job-name in (" + strings.Join(names, ",") + ")")
}

// readyPod waits until the one pod with those labels is Ready. It must exist.
func (f *fleet) readyPod(selector string) pod {
	f.T.Helper()
	f.kubectl("wait", "pods", "--selector="+selector, "--for=condition=Ready", timeout)
	return f.pods(selector)[0]
}

// untilServed waits until a page of the pod's onejob has that text.
func (f *fleet) untilServed(p pod, route, text string) {
	f.T.Helper()
	client := http.Client{Timeout: 10 * time.Second}
	var page []byte
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if response, err := client.Get("http://" + p.Status.PodIP + ":9797" + route); err == nil {
			page, _ = io.ReadAll(response.Body) // a cut page is read again
			_ = response.Body.Close()
		}
		if strings.Contains(string(page), text) {
			return
		}
	}
	f.T.Fatalf("%s of %s never had %q:\n%s", route, p.Metadata.Name, text, page)
}

// untilStopping waits until the kubelet's TERM has reached onejob.
func (f *fleet) untilStopping(p pod) {
	f.T.Helper()
	f.untilServed(p, "/status", `"stopping":true`)
}

// latch holds jobs in a step until it is opened.
type latch struct {
	fleet   *fleet
	step    string
	arrived chan struct{}
	open    func()
}

func (f *fleet) newLatch() *latch {
	f.T.Helper()
	listener, err := net.Listen("tcp", bridge.String()+":0")
	fixture.Must(f.T, err)
	opened := make(chan struct{})
	l := &latch{
		fleet: f, step: fmt.Sprintf("wget -q -O - http://%s/", listener.Addr()),
		arrived: make(chan struct{}, 100), open: sync.OnceFunc(func() { close(opened) }),
	}
	server := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		l.arrived <- struct{}{}
		<-opened
	})}
	go func() { _ = server.Serve(listener) }() // it returns only when closed
	f.T.Cleanup(func() {
		l.open()
		_ = server.Close()
	})
	return l
}

func (l *latch) untilHeld(jobs int) {
	l.fleet.T.Helper()
	for held := range jobs {
		select {
		case <-l.arrived:
		case <-time.After(patience):
			l.fleet.T.Fatalf("%d jobs of %d reached their step", held, jobs)
		}
	}
}

// running is a job that is held in its first step, in the pod of a Job.
type running struct {
	*latch
	id  sim.JobID
	job string
	pod pod
}

func (f *fleet) startJob(laterSteps ...string) running {
	f.T.Helper()
	r := running{latch: f.newLatch()}
	r.id = f.Service.QueueJob(sim.NewScriptJob(append([]string{r.step}, laterSteps...)...))
	r.job = f.scale(1)[0]
	r.untilHeld(1)
	r.pod = f.readyPod("job-name=" + path.Base(r.job))
	return r
}

// finish lets the job go on, and checks that it succeeds, as does its Job, and that its agent is removed.
func (r running) finish() sim.Job {
	f := r.fleet
	f.T.Helper()
	r.open()
	job := f.AssertJobResult(r.id, sim.Succeeded)
	f.wantOutcomes(f.wantComplete(r.job), map[string]int{"completed": 1})
	f.wantEmptyPool()
	return job
}

func (f *fleet) wantOutcomes(got, want map[string]int) {
	f.T.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		f.T.Errorf("the pods' outcomes are %v, want %v", got, want)
	}
}
