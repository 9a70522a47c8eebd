package docker

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"onejob/test/fakeagent/behavior"
	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// engine stands in for a sidecar.
type engine struct {
	http.Server
	broken, hidesEvents atomic.Bool
	calls, watches      atomic.Int32
}

func socket(r *fixture.Fixture) string { return filepath.Join(r.Agent.Home, "docker.sock") }

func startEngine(r *fixture.Fixture, broken bool) *engine {
	listener, err := net.Listen("unix", socket(r))
	fixture.Must(r.T, err)
	return serveEngine(r, listener, broken)
}

func serveEngine(r *fixture.Fixture, listener net.Listener, broken bool) *engine {
	e := &engine{}
	e.broken.Store(broken)
	e.Handler = http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		e.calls.Add(1)
		switch path := request.URL.Path; {
		case e.broken.Load():
			w.WriteHeader(http.StatusBadGateway)
		case path == "/events" && !e.hidesEvents.Load():
			w.(http.Flusher).Flush()
			e.watches.Add(1)
			<-request.Context().Done()
		case path != "/_ping":
			w.WriteHeader(http.StatusForbidden)
		}
	})
	go func() { _ = e.Serve(listener) }()
	r.T.Cleanup(func() { _ = e.Close() })
	return e
}

// withClient is withSocket with a script for Docker's client, which notes its calls in $HOME/calls.
func withClient(r *fixture.Fixture, script string, env ...string) harness.Spec {
	r.WriteScript("docker", `echo "$@" >>"$HOME/calls"`+"\n"+script)
	return withSocket(r, append(env, "PATH="+r.Agent.Home+":/usr/bin:/bin")...)
}

func clientCalls(r *fixture.Fixture) string {
	calls, _ := os.ReadFile(r.Agent.Home + "/calls")
	return string(calls)
}

// withSocket has only a shell on the PATH, so that no program of this machine's plays a part.
func withSocket(r *fixture.Fixture, env ...string) harness.Spec {
	bin, err := os.MkdirTemp(r.Agent.Home, "bin")
	fixture.Must(r.T, err)
	for _, shell := range []string{"sh", "bash"} {
		fixture.Must(r.T, os.Symlink("/bin/"+shell, filepath.Join(bin, shell)))
	}
	return r.NewSpec(slices.Concat([]string{"PATH=" + bin, "DOCKER_HOST=unix://" + socket(r)}, env)...)
}

func TestNothingIsRegisteredUntilTheEngineWorks(t *testing.T) {
	r := fixture.NewWithFakeAgent(t, sim.PlatformAzure)
	e := startEngine(r, true)
	id := r.Service.QueueJob(sim.NewScriptJob("true"))
	c := r.Run(withSocket(r, "ONEJOB_DOCKER=require"))
	c.WaitForLine("502 Bad Gateway")
	r.AssertPool()
	e.broken.Store(false)
	c.AssertExit(0)
	r.AssertJobResult(id, sim.Succeeded)
}

func TestWithNoEngineInTimeNothingIsRegistered(t *testing.T) {
	r := fixture.NewWithFakeAgent(t, sim.PlatformGitHub)
	r.AssertCheckAndStartFail(withSocket(r, "ONEJOB_DOCKER=require", "ONEJOB_DOCKER_WAIT=200ms"), "ONEJOB_DOCKER: no Docker daemon responded", "ONEJOB_DOCKER_WAIT")
	r.AssertCheckAndStartFail(withSocket(r, "ONEJOB_DOCKER_WAIT", "RUNNER_ORG=org", "DOCKER_ENABLED=true", "WAIT_FOR_DOCKER_SECONDS=0.2"), "DOCKER_ENABLED: no Docker daemon responded")
	r.AssertCheckAndStartFail(withSocket(r, "ONEJOB_DOCKER=start"), "lacks the privilege", "--privileged")
}

func TestStartDockerServiceWhereNoEngineCanStartIsAWarning(t *testing.T) {
	r := fixture.NewWithFakeAgent(t, sim.PlatformGitHub)
	spec := withSocket(r, "START_DOCKER_SERVICE=true")
	fixture.AssertContains(t, r.RunJob(spec, "true").Output(), "START_DOCKER_SERVICE: not applied", "--privileged")
	checked := r.Run(spec.WithArgs("check"))
	checked.AssertExit(0)
	fixture.AssertContains(t, checked.Output(), "--privileged")
}

func TestAnEngineThatAnswersIsUsedAsItIs(t *testing.T) {
	r := fixture.NewWithFakeAgent(t, sim.PlatformGitHub)
	startEngine(r, false)
	spec := withSocket(r, "ONEJOB_DOCKER=start")
	r.RunJob(spec, "true")
	checked := r.Run(spec.WithArgs("check"))
	checked.AssertExit(0)
	fixture.AssertContains(t, checked.Output(), "the Docker daemon responds")
}

func TestAnIdleAgentRetiresWhenTheEngineEnds(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.RequireFakeAgent()
		e := startEngine(r, false)
		c := r.Run(withSocket(r, "ONEJOB_DOCKER=require"))
		c.WaitForPhase("idle")
		fixture.Must(t, e.Close())
		c.AssertExit(70)
		fixture.AssertContains(t, c.WaitForReport().Reason, "Docker daemon no longer responds")
		r.AssertPool()
	})
}

func TestAJobGoesOnWhenTheEngineEnds(t *testing.T) {
	r := fixture.NewWithFakeAgent(t, sim.PlatformGitHub)
	e := startEngine(r, false)
	id, latch := r.QueueBlockedJob()
	c := r.Run(withSocket(r, "ONEJOB_DOCKER=require"))
	latch.WaitUntilReached()
	fixture.Must(t, e.Close())
	c.WaitForLine("Docker daemon no longer responds")
	latch.Release()
	c.AssertExit(0)
	r.AssertJobResult(id, sim.Succeeded)
}

func TestASocketOfAnotherGroup(t *testing.T) {
	r := fixture.NewWithFakeAgent(t, sim.PlatformGitHub)
	fixture.RequireSecondUser(t)
	startEngine(r, false)
	fixture.Must(t, os.Chown(socket(r), 1500, 1800))
	fixture.Must(t, os.Chmod(socket(r), 0o660))
	r.AssertCheckAndStartFail(withSocket(r, "ONEJOB_DOCKER=require"), "cannot use "+socket(r), "--group-add")
	// Unless Docker is asked for, jobs may not need it.
	fixture.AssertContains(t, r.RunJob(withSocket(r), "true").Output(), "--group-add")
}

func TestAPlaceholderNeedsNoEngine(t *testing.T) {
	r := fixture.NewWithFakeAgent(t, sim.PlatformAzure)
	r.Run(withSocket(r, "ONEJOB_DOCKER=require", "AZP_PLACEHOLDER=1", "ONEJOB_NAME=first")).AssertExit(0)
	r.AssertPool("first")
}

func TestAnEngineOverTLSIsWatchedWithoutPolling(t *testing.T) {
	r := fixture.NewWithFakeAgent(t, sim.PlatformGitHub)
	r.RequireFakeAgent()
	certified := httptest.NewTLSServer(nil)
	certified.Close()
	pair := certified.TLS.Certificates[0]
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	fixture.Must(t, err)
	certificate := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}))
	r.WriteFile("ca.pem", certificate)
	r.WriteFile("cert.pem", certificate)
	r.WriteFile("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert})
	fixture.Must(t, err)
	e := serveEngine(r, listener, false)

	c := r.Run(withClient(r, `echo 0123456789ab; [ ! -e "$HOME/gone" ]`, "ONEJOB_DOCKER=require",
		"DOCKER_HOST=tcp://"+listener.Addr().String(), "DOCKER_TLS_VERIFY=1", "DOCKER_CERT_PATH="+r.Agent.Home))
	c.WaitForPhase("idle")
	r.PollUntil("the watch", func() bool { return e.watches.Load() == 1 })
	time.Sleep(6 * time.Second) // that nothing happens has no event
	if calls := clientCalls(r); calls != "ps --quiet\n" || e.calls.Load() != 1 {
		t.Errorf("the engine had %d requests, and the client these calls:\n%s", e.calls.Load(), calls)
	}
	r.WriteFile("gone", "")
	fixture.Must(t, e.Close())
	c.AssertExit(70)
	fixture.AssertNotContains(t, c.Output(), "0123456789ab")
}

func TestAnEngineThatOnlyTheClientReachesIsWatchedThroughIt(t *testing.T) {
	r := fixture.NewWithFakeAgent(t, sim.PlatformGitHub)
	r.RequireFakeAgent()
	events := r.NewJobBarrier()
	spec := withClient(r, `if [ "$1" = events ]; then `+events.Script()+`; fi; [ ! -e "$HOME/gone" ]`, "ONEJOB_DOCKER=require")
	c := r.Run(spec)
	c.WaitForPhase("idle")
	events.WaitUntilReached()
	r.WriteFile("gone", "")
	events.Release()
	c.AssertExit(70)
	if calls := clientCalls(r); calls != "ps --quiet\nevents --filter type=daemon\nps --quiet\n" {
		t.Errorf("the client had these calls:\n%s", calls)
	}
}

func TestAnEngineThatHidesItsEventsIsUsedAndNotPolled(t *testing.T) {
	r := fixture.NewWithFakeAgent(t, sim.PlatformGitHub)
	startEngine(r, false).hidesEvents.Store(true)
	c := r.Run(withSocket(r, "ONEJOB_DOCKER=require"))
	c.WaitForLine("its failure will not be detected")
	id := r.Service.QueueJob(sim.NewScriptJob("true"))
	c.AssertExit(0)
	r.AssertJobResult(id, sim.Succeeded)
}

func TestASidecarThatDockerHostNamesIsWaitedFor(t *testing.T) {
	r := fixture.NewWithFakeAgent(t, sim.PlatformGitHub)
	spec := withSocket(r, "ONEJOB_DOCKER_WAIT")
	checked := r.Run(spec.WithArgs("check"))
	checked.AssertExit(0)
	fixture.AssertContains(t, checked.Output(), "continuing without Docker: no Docker daemon responded")

	id := r.Service.QueueJob(sim.NewScriptJob("true"))
	c := r.Run(spec)
	c.WaitForLine("waiting for Docker")
	fixture.AssertContains(t, c.Output(), "because DOCKER_HOST is set", `"gives_up_in":"2m0s"`)
	r.AssertPool()
	startEngine(r, false)
	c.AssertExit(0)
	r.AssertJobResult(id, sim.Succeeded)
}

func TestCheckAndTheLogNameACgroupInWhichContainerJobsAreRefused(t *testing.T) {
	r := fixture.NewWithFakeAgent(t, sim.PlatformGitHub)
	startEngine(r, false)
	spec := withSocket(r)
	spec.Mounts = []harness.Mount{harness.Bind(r.WriteFile("cgroup", "4:memory:/docker/0123\n0::/\n"), "/proc/1/cgroup")}
	checked := r.Run(spec.WithArgs("check"))
	checked.AssertExit(0)
	fixture.AssertContains(t, checked.Output(), "container jobs will fail", "--cgroupns private")
	fixture.AssertContains(t, r.RunJob(spec, "true").Output(), "container jobs will fail", "--cgroupns private")
}

// The stand-in runs no container, so the step logs what Azure's worker would. The engine is a list of names in a file.
func TestAzureJobsContainersAreRemovedAndNotAReplicasWithTheSameLabel(t *testing.T) {
	const hex = "0123456789abcdef0123456789abcde"
	const client = `kind=$1 command=$2; for last; do :; done
		case $command in
		ls) grep -E "${last#name=}" "$HOME/$kind" | while read -r name; do echo "$name" | sha256sum | cut -c-64; done ;;
		rm) for name in $(cat "$HOME/$kind"); do
			case "$*" in *"$(echo "$name" | sha256sum | cut -c-64)"*) sed -i "/^$name$/d" "$HOME/$kind" ;; esac
		done ;;
		esac`
	for name, signal := range map[string]syscall.Signal{"stopped": syscall.SIGINT, "killed": syscall.SIGKILL} {
		t.Run(name, func(t *testing.T) {
			r := fixture.NewWithFakeAgent(t, sim.PlatformAzure)
			r.WriteFile("container", "job_ubuntu_aaaaaa\ndb_postgres15_bbbbbb\njob_ubuntu_cccccc\njob_ubuntu_aaaaaa1\n")
			r.WriteFile("network", "vsts_network_"+hex+"1\nvsts_network_"+hex+"2\n")
			logged := func(arguments string) string {
				return "[2026-01-02 03:04:05Z INFO ProcessInvokerWrapper]   Arguments: '" + arguments + "'\n"
			}
			// A replica shares the folder of the logs.
			fixture.Must(t, os.Mkdir(r.Agent.Dir+"/_diag", 0o777))
			fixture.Must(t, os.WriteFile(r.Agent.Dir+"/_diag/Worker_99990101-000000-utc.log", []byte(logged("create --name job_ubuntu_cccccc --label 1a2b3c ubuntu")), 0o644))
			firstLog := r.WriteFile("first", logged("network create --label 1a2b3c vsts_network_"+hex+"1")+logged("create --name job_ubuntu_aaaaaa --label 1a2b3c ubuntu"))
			secondLog := r.WriteFile("second", logged("create --name db_***15_bbbbbb --label 1a2b3c ***:15"))
			r.SetBehaviors(behavior.RotateLogAt(behavior.WorkerStart))
			latch := r.NewJobBarrier()
			r.Service.QueueJob(sim.NewScriptJob(fmt.Sprintf(`set -- %s/_diag/Worker_2*; cat %s >>"$1"; cat %s >>"$2"`, r.Agent.Dir, firstLog, secondLog), latch.Script()))
			startEngine(r, false)
			spec := withClient(r, client)
			c := r.Run(spec)
			latch.WaitUntilReached()
			r.PollUntil("both logs in the marker file", func() bool {
				marker, _ := os.ReadFile(r.Agent.Dir + "/.onejob-job-log") // missing until the first log is found
				return strings.Count(string(marker), "/Worker_") == 2
			})
			c.Signal(signal)
			c.AssertExit(128 + int(signal))
			if signal == syscall.SIGKILL {
				r.Run(spec).WaitForPhase("idle")
			}
			containers, _ := os.ReadFile(r.Agent.Home + "/container")
			networks, _ := os.ReadFile(r.Agent.Home + "/network")
			if left := strings.Join(strings.Fields(string(containers)+string(networks)), " "); left != "job_ubuntu_cccccc job_ubuntu_aaaaaa1 vsts_network_"+hex+"2" {
				t.Errorf("the engine has %s, after these calls:\n%s", left, clientCalls(r))
			}
		})
	}
}
