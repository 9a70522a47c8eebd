package compat_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"onejob/supervisor/lifecycle"
	"onejob/test/fakeagent/behavior"
	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// longStopTimeout prevents the grace period from expiring on a slow machine.
const longStopTimeout = "ONEJOB_STOP_TIMEOUT=5m"

// addExit records the exit code, report fields and phases of a run.
func (f observations) addExit(r *fixture.Fixture, name string, c *fixture.Container) {
	code := c.WaitForExit().Code
	text, err := os.ReadFile(filepath.Join(r.Agent.Home, "report.json"))
	fixture.Must(r.T, err)
	report := f.addFields(r.T, "report", string(text))
	f["ending: "+name] = fmt.Sprintf("exit %d, exit_code %v, outcome %v, registration %v", code, report["exit_code"], report["outcome"], report["registration"])
	for _, phase := range c.Phases() {
		f["phase "+phase] = "logged"
	}
}

func signalInPhase(c *fixture.Container, phase string, signal syscall.Signal) *fixture.Container {
	c.WaitForPhase(phase)
	c.Signal(signal)
	return c
}

func newCancelScenario(signal syscall.Signal, budget string) func(*fixture.Fixture) *fixture.Container {
	return func(r *fixture.Fixture) *fixture.Container {
		latch := r.NewJobBarrier()
		r.Service.QueueJob(sim.NewScriptJob(latch.Script()))
		c := r.Start(budget)
		latch.WaitUntilReached()
		return signalInPhase(c, "busy", signal)
	}
}

func TestExitCodesPhasesAndReports(t *testing.T) {
	t.Parallel()
	fixture.New(t, sim.PlatformGitHub, sim.Options{}).RequireFakeAgent()
	seen := observations{}
	var runs sync.WaitGroup
	var adding sync.Mutex
	for name, start := range map[string]func(*fixture.Fixture) *fixture.Container{
		"a job after a self-update": func(r *fixture.Fixture) *fixture.Container {
			r.SetBehaviors(behavior.UpdateAt(behavior.Listening, 0).LimitToLaunches(1))
			r.Service.QueueJob(sim.NewScriptJob("true"))
			return r.Start()
		},
		"TERM while idle": func(r *fixture.Fixture) *fixture.Container {
			return signalInPhase(r.Start(longStopTimeout), "idle", syscall.SIGTERM)
		},
		"HUP while idle": func(r *fixture.Fixture) *fixture.Container {
			return signalInPhase(r.Start(longStopTimeout), "idle", syscall.SIGHUP)
		},
		"INT in a job":   newCancelScenario(syscall.SIGINT, longStopTimeout),
		"QUIT in a job":  newCancelScenario(syscall.SIGQUIT, longStopTimeout),
		"TERM in a job":  newCancelScenario(syscall.SIGTERM, "ONEJOB_STOP_TIMEOUT=9s"),
		"no job in time": func(r *fixture.Fixture) *fixture.Container { return r.Start("ONEJOB_IDLE_TIMEOUT=1ms") },
		"a bad setting":  func(r *fixture.Fixture) *fixture.Container { return r.Start("ONEJOB_IDLE_TIMEOUT=soon") },
		"a wrong token":  func(r *fixture.Fixture) *fixture.Container { return r.Start("ONEJOB_TOKEN=wrong") },
		"a refused version": func(r *fixture.Fixture) *fixture.Container {
			r.Service.SetSwitches(func(s *sim.Switches) { s.VersionRejected = true })
			return r.Start()
		},
		"an outage": func(r *fixture.Fixture) *fixture.Container {
			r.Service.RefuseConnections(sim.AllOps)
			return r.Start("ONEJOB_OUTAGE_TIMEOUT=200ms")
		},
		"a job that runs too long": func(r *fixture.Fixture) *fixture.Container {
			r.Service.QueueJob(sim.NewScriptJob("exec sleep 600"))
			return r.Start("ONEJOB_JOB_TIMEOUT=3s") // not before the worker has started
		},
		"the vendor's command": func(r *fixture.Fixture) *fixture.Container {
			r.Service.QueueJob(sim.NewScriptJob("true"))
			return r.Run(r.NewSpec().WithArgs("/bin/sh", "-c", "./run.sh"))
		},
		"a job under a controller": func(r *fixture.Fixture) *fixture.Container {
			jit, _ := r.GitHub().GenerateJITConfig("minted")
			r.Service.QueueJob(sim.NewScriptJob("true"))
			return r.Start("ONEJOB_URL", "ONEJOB_TOKEN", "ACTIONS_RUNNER_INPUT_JITCONFIG="+jit)
		},
		"a removal that is not answered": func(r *fixture.Fixture) *fixture.Container {
			r.Service.InjectFault(sim.Fault{On: sim.OpDelete, Do: sim.Hang()})
			r.Service.QueueJob(sim.NewScriptJob("true"))
			return r.Start("ONEJOB_REMOVE_TIMEOUT=500ms")
		},
		"a removal that fails": func(r *fixture.Fixture) *fixture.Container {
			c := r.StartIdle("ONEJOB_STOP_TIMEOUT=3s")
			r.Service.RevokeToken(r.Service.Token())
			return signalInPhase(c, "idle", syscall.SIGTERM)
		},
	} {
		runs.Go(func() {
			t.Run(name, func(t *testing.T) {
				r := fixture.New(t, sim.PlatformGitHub, sim.Options{})
				r.DisableAutoRemove()
				c := start(r)
				c.WaitForExit()
				adding.Lock()
				defer adding.Unlock()
				seen.addExit(r, name, c)
			})
		})
	}
	runs.Wait()

	r := fixture.New(t, sim.PlatformAzure, sim.Options{})
	seen.addExit(r, "a placeholder", r.Start("ONEJOB_PLACEHOLDER=true", harness.AllowPlainHTTP))
	for _, agent := range r.Service.Records() {
		seen["the marks of "+agent.Name] = describeMarkers(agent)
	}
	assertMatchesRecording(t, "endings", seen)
}

func describeMarkers(agent sim.Record) string {
	return fmt.Sprintf("onejob %t, onejob_placeholder %t", agent.HasMarker("onejob"), agent.HasMarker("onejob_placeholder"))
}

// These fields depend on the kernel or on faults that are slow to inject, so the test checks their JSON tags instead.
func TestConditionalFields(t *testing.T) {
	assertRoundTrip := func(into any, fields ...string) {
		fixture.Must(t, json.Unmarshal([]byte("{"+strings.Join(fields, ",")+"}"), into))
		text, err := json.Marshal(into)
		fixture.Must(t, err)
		fixture.AssertContains(t, string(text), fields...)
	}
	assertRoundTrip(&lifecycle.Report{}, `"oom_kills":1`, `"disk_full":true`, `"dropped_output_bytes":2`, `"memory_kills":3`,
		`"peak_memory_bytes":4`, `"protected_seconds":5`, `"stranded_job":{"name":"deploy"}`)
	assertRoundTrip(&lifecycle.Status{}, `"trouble":"timeout"`, `"unable_to_listen_seconds":1`, `"peak_memory_bytes":2`)
}

func sendRequest(t *testing.T, method, url string) (answer, body string) {
	req, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	fixture.Must(t, err)
	reply, err := http.DefaultClient.Do(req)
	fixture.Must(t, err)
	defer func() { _ = reply.Body.Close() }()
	text, err := io.ReadAll(reply.Body)
	fixture.Must(t, err)
	return strings.TrimSpace(fmt.Sprint(reply.StatusCode, " ", reply.Header.Get("Content-Type"), " ", reply.Header.Get("Allow"))), string(text)
}

func TestRoutesStatusHooksAndStateFile(t *testing.T) {
	fixture.ForEachPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		r.DisableAutoRemove()
		// The network is these tests' own, so the ports are free.
		address := map[string]string{sim.PlatformGitHub: "127.0.0.1:8081", sim.PlatformAzure: "127.0.0.1:8082"}[r.Service.Platform()]
		socket := "ONEJOB_STATUS_SOCKET=" + filepath.Join(r.Agent.Home, "status")
		before, after := r.NewJobBarrier(), r.NewJobBarrier()
		hook := func(name, script string) string { return "ONEJOB_" + name + "=" + r.WriteScript(name, script) }
		seen := observations{}
		look := func(when string) {
			for _, path := range []string{"/healthz", "/readyz", "/status", "/other"} {
				for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodPost} {
					seen[when+": "+method+" "+path], _ = sendRequest(t, method, "http://"+address+path)
				}
			}
			_, body := sendRequest(t, http.MethodGet, "http://"+address+"/status")
			seen[when+": phase"] = fmt.Sprint(seen.addFields(t, "/status", body)["phase"])
			code, c := runCommand(r, []string{socket}, "status", "--json", "--ready")
			seen[when+": status --ready"] = strconv.Itoa(code)
			seen.addFields(t, "status --json", c.Stdout())
		}

		stateFile := filepath.Join(r.Agent.Dir, ".onejob-state.json")
		byID, byName := r.Service.SeedRecord(sim.RecordSeed{Name: "a", Markers: []string{"onejob"}}), r.Service.SeedRecord(sim.RecordSeed{Name: "b", Markers: []string{"onejob"}})
		left := fmt.Sprintf(`{"version":1,"registrations":[{"name":%q,"id":%d},{"name":%q}]}`, byID.Name, byID.ID, byName.Name)
		fixture.Must(t, os.WriteFile(stateFile, []byte(left), 0o644))
		_, job := r.QueueBlockedJob()
		c := r.Start("ONEJOB_LISTEN="+address, socket, harness.AllowPlainHTTP, hook("BEFORE_HOOK", before.Script()),
			hook("AFTER_HOOK", `printf '%s\n' "$ONEJOB_OUTCOME $ONEJOB_EXIT_CODE" "$ONEJOB_REPORT" >"$0.out"`+"\n"+after.Script()))
		before.WaitUntilReached()
		look("before registering")
		before.Release()

		job.WaitUntilReached()
		c.WaitForPhase("busy")
		look("in a job")
		seen["agents, after a start on a state file that names two"] = strconv.Itoa(r.Service.RecordCount())
		seen["the agent's marks"] = describeMarkers(r.WaitForOnlineAgent())
		var state []byte
		r.PollUntil("the state file to have the id", func() bool {
			state, _ = os.ReadFile(stateFile)
			return strings.Contains(string(state), fmt.Sprint(`"id":`, r.WaitForOnlineAgent().ID))
		})
		seen["the state file's version"] = fmt.Sprint(seen.addFields(t, "state file", string(state))["version"])
		job.Release()

		seen["GET /status?wait"], _ = sendRequest(t, http.MethodGet, "http://"+address+"/status?wait")
		after.WaitUntilReached()
		_, body := sendRequest(t, http.MethodGet, "http://"+address+"/status")
		seen.addFields(t, "/status", body)
		code, _ := runCommand(r, []string{socket}, "status", "--wait")
		seen["status --wait"] = strconv.Itoa(code)
		given, err := os.ReadFile(filepath.Join(r.Agent.Home, "AFTER_HOOK.out"))
		fixture.Must(t, err)
		outcome, report, _ := strings.Cut(string(given), "\n")
		seen["ONEJOB_OUTCOME and ONEJOB_EXIT_CODE"] = outcome
		seen.addFields(t, "ONEJOB_REPORT", report)
		after.Release()
		seen.addExit(r, "a job", c)
		code, _ = runCommand(r, []string{socket}, "status")
		seen["status, with nothing running"] = strconv.Itoa(code)
		for _, phase := range []string{"phase idle", "report.seconds.idle", "ONEJOB_REPORT.seconds.idle"} {
			delete(seen, phase) // a queued job can overtake it
		}
		assertMatchesRecording(t, "run-"+r.Service.Platform(), seen)
	})
}

// A sidecar of the release may ask a newer onejob, and can only guess its socket.
func TestTheDefaultSocket(t *testing.T) {
	r := fixture.New(t, sim.PlatformGitHub, sim.Options{}) // not in parallel, as the first onejob gets the name
	r.StartIdle()
	code, _ := runCommand(r, []string{"ONEJOB_STATUS_SOCKET=@onejob"}, "status", "--ready")
	assertMatchesRecording(t, "socket", observations{"status --ready on @onejob": strconv.Itoa(code)})
}

func TestSweep(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformAzure)
	for name, marks := range map[string][]string{
		"dead": {"onejob"}, "kept": {"onejob"}, "placeholder": {"onejob_placeholder"}, "foreign": nil, "matched": nil,
	} {
		r.Service.SeedRecord(sim.RecordSeed{Name: name, Markers: marks, Age: time.Hour})
	}
	seen := observations{}
	for _, flags := range []string{"--dry-run", "--match=match*", "--match=match* --yes --keep=kept --rate=off"} {
		code, c := runCommand(r, nil, strings.Fields("sweep --json --min-age=0 "+flags)...)
		seen[flags] = fmt.Sprintf("exit %d, %d agents stay", code, r.Service.RecordCount())
		for line := range strings.Lines(c.Stdout()) {
			decision := seen.addFields(t, "decision", line)
			seen[fmt.Sprint(flags, ": ", decision["name"])] = fmt.Sprint(decision["action"])
		}
	}
	for _, name := range []string{"missing", "placeholder"} {
		code, _ := runCommand(r, nil, "sweep", "--remove-placeholder", name)
		seen["--remove-placeholder "+name] = fmt.Sprintf("exit %d, %d agents stay", code, r.Service.RecordCount())
	}
	assertMatchesRecording(t, "sweep", seen)
}
