// Package contract holds every adapter to the promises of platform.Platform and platform.Service, against the simulator.
package contract

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"onejob/supervisor/config"
	"onejob/supervisor/config/compat"
	"onejob/supervisor/container/layout"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/azure"
	"onejob/supervisor/provider/driver"
	"onejob/supervisor/provider/github"
	"onejob/supervisor/provider/httpclient"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestMain(m *testing.M) { os.Exit(fixture.Main(m)) }

// adapters has a row for each platform, and for each kind of server that takes other paths in its adapter.
var adapters = map[string]struct {
	platform func() driver.Platform
	options  sim.Options
}{
	"GitHub repository":     {github.New, sim.Options{Scope: sim.Repository}},
	"GitHub organisation":   {github.New, sim.Options{Scope: sim.Organization}},
	"GitHub enterprise":     {github.New, sim.Options{Scope: sim.Enterprise}},
	"Azure DevOps Services": {azure.New, sim.Options{}},
	"Azure DevOps Server":   {azure.New, sim.Options{Collection: true}},
}

func TestTheProfileNamesWhatSharedCodeReliesOn(t *testing.T) {
	for name, adapter := range adapters {
		p := adapter.platform().Profile()
		if slices.Contains([]string{p.Name, p.ListenerName, p.WorkerName, p.BinDir, p.AllowRootVariable}, "") || p.ParseLine == nil || p.IsWorkerCompletionCode == nil {
			t.Errorf("%s: a field is missing from %+v", name, p)
		}
		// The logs' folder is given to the job's user.
		if folder := filepath.Dir(p.WorkerLogGlob); folder == "." || !filepath.IsLocal(folder) {
			t.Errorf("%s: %q is not in a folder inside the agent's", name, p.WorkerLogGlob)
		}
	}
}

// apiAdapter is an opened service with its REST API.
type apiAdapter struct {
	driver.Service
	provider.API
}

// subject is an adapter that has resolved its pool, with the simulator behind it.
type subject struct {
	apiAdapter
	rig         *fixture.Fixture
	sim         sim.Service
	newPlatform func() driver.Platform
}

func each(t *testing.T, test func(*testing.T, subject)) {
	t.Parallel()
	for name, adapter := range adapters {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := fixture.New(t, adapter.platform().Profile().Name, adapter.options)
			s := subject{rig: r, sim: r.Service, newPlatform: adapter.platform}.with(t)
			fixture.Must(t, s.ResolvePool(t.Context()))
			test(t, s)
		})
	}
}

// with opens the adapter afresh, as the commands do.
func (s subject) with(t *testing.T, env ...string) subject {
	s.apiAdapter, _ = open(t, s.newPlatform(), httpclient.NewTransport(nil, nil), s.rig.Agent.Dir, slices.Concat(env, s.sim.Env(), s.rig.Agent.Env()))
	return s
}

// open takes the first value of each variable.
func open(t *testing.T, p driver.Platform, network http.RoundTripper, dir string, env []string) (apiAdapter, agent) {
	settings := &config.Settings{}
	all := config.FlattenGroups(settings.ServiceGroup([]string{p.Profile().Name}), settings.AgentGroup(), p.Settings())
	in := config.NewInput(nil, env, all)
	compat.ReadVariables(in, p.Profile())
	in.Load(all)
	p.Validate(in, settings)
	fixture.Must(t, in.Err())
	settings.Finalize(in)
	installed := agent{dir, settings.Env, p.Profile()}
	service := p.Open(driver.Dependencies{Transport: network, Log: slog.New(slog.DiscardHandler), Agent: installed})
	return apiAdapter{service, service.Capabilities().API}, installed
}

// agent runs the listener as an ordinary child.
type agent struct {
	dir     string
	env     config.Env
	profile driver.Profile
}

func (a agent) Dir() string     { return a.dir }
func (a agent) Env() config.Env { return a.env }

func (a agent) ClearIdentity() (err error) {
	for _, name := range a.profile.IdentityFiles {
		err = errors.Join(err, os.RemoveAll(filepath.Join(a.dir, name)))
	}
	return err
}

func (a agent) WriteIdentityFile(name string, data []byte) error {
	return os.WriteFile(filepath.Join(a.dir, name), data, 0o600)
}

func (a agent) ReadVersion() string { return layout.ReadAgentVersion(a.dir, a.profile) }

func (a agent) command(ctx context.Context, launch driver.ListenerCommand) *exec.Cmd {
	command := exec.CommandContext(ctx, a.profile.ListenerPath(a.dir), launch.Args...)
	command.Dir, command.Env = a.dir, launch.Env
	return command
}

func (a agent) RunListener(ctx context.Context, launch driver.ListenerCommand) (string, error) {
	var stdout, stderr strings.Builder
	command := a.command(ctx, launch)
	command.Stdout, command.Stderr = &stdout, &stderr
	err := command.Run()
	for _, stream := range []*strings.Builder{&stdout, &stderr} {
		for line := range strings.Lines(stream.String()) {
			if launch.OnLine != nil {
				launch.OnLine([]byte(strings.TrimRight(line, "\r\n")), stream == &stderr)
			}
		}
	}
	return stdout.String() + stderr.String(), err
}

func wantKind(t *testing.T, what string, err error, kind provider.ErrorKind) {
	t.Helper()
	if !provider.IsKind(err, kind) {
		t.Errorf("%s: got %v (kind %d), want kind %d", what, err, provider.AsError(err).Kind, kind)
	}
}

// everyCall makes each call that reads or changes an existing record, and gives the errors.
func (s subject) everyCall(ctx context.Context, record sim.Record) map[string]error {
	calls := map[string]func() error{
		"List":   func() error { _, err := s.ListAgents()(ctx, func(provider.AgentInfo) {}); return err },
		"Get":    func() error { _, err := s.GetAgent(ctx, record.ID); return err },
		"Find":   func() error { _, err := s.FindAgent(ctx, record.Name); return err },
		"Verify": func() error { _, err := s.VerifyCredential(ctx); return err },
		"Remove": func() error { return s.Remove(ctx, record.ID) },
	}
	var mu sync.Mutex
	var running sync.WaitGroup
	errs := map[string]error{}
	for name, call := range calls {
		running.Go(func() {
			err := call()
			mu.Lock()
			defer mu.Unlock()
			errs[name] = err
		})
	}
	running.Wait()
	return errs
}

func (agent) WorkDir() string { return "_work" }
