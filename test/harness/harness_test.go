package harness_test

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestMain(m *testing.M) { os.Exit(fixture.MainIsolated(m)) }

func newShellSpec(t *testing.T, script string) (*fixture.Fixture, harness.Spec) {
	t.Parallel()
	r := fixture.New(t, sim.PlatformAzure, sim.Options{})
	return r, harness.Spec{Command: []string{"sh", "-c", script}, Env: r.Agent.Env(), Dir: r.Agent.Dir}
}

func assertOutput(t *testing.T, c *fixture.Container, want string) {
	t.Helper()
	c.AssertExit(0)
	if got := strings.Join(strings.Fields(c.Output()), " "); got != want {
		t.Errorf("output %q, want %q", got, want)
	}
}

func TestIsUnprivilegedPID1(t *testing.T) {
	r, spec := newShellSpec(t, `echo $$ $(id -u) $(cat /proc/1/comm) "$KEPT,$DROPPED"; grep -E 'Cap(Eff|Amb)' /proc/1/status`)
	spec.Env = append(spec.Env, "KEPT=old", "DROPPED=x", "KEPT=new", "DROPPED")
	assertOutput(t, r.Run(spec), "1 1001 sh new, CapEff: 0000000000000000 CapAmb: 0000000000000000")
}

func TestRootHasDockersCapabilities(t *testing.T) {
	r, spec := newShellSpec(t, `id -u; grep CapEff /proc/1/status`)
	spec.AsRoot = true
	assertOutput(t, r.Run(spec), "0 CapEff: 00000000a80425fb")
}

func TestMounts(t *testing.T) {
	r, spec := newShellSpec(t, `exec 2>/dev/null; touch file || echo read-only; touch _work/file; head -c 100000 /dev/zero >_work/file || echo full`)
	spec.Mounts = []harness.Mount{harness.Tmpfs(filepath.Join(r.Agent.Dir, "_work"), 64<<10), harness.ReadOnly(r.Agent.Dir)}
	assertOutput(t, r.Run(spec), "read-only full")
}

func TestFindsAndSignalsADaemon(t *testing.T) {
	r, spec := newShellSpec(t, `setsid sleep 600 & wait $!`)
	c := r.Run(spec)
	c.SignalProcess("sleep", syscall.SIGKILL)
	c.AssertExit(137)
}

func TestReadsPhasesAndTheReport(t *testing.T) {
	r, spec := newShellSpec(t, `echo '{"msg":"phase","to":"idle"}' >&2; echo '{"agent":{"id":7}}' >"$ONEJOB_REPORT_FILE"`)
	spec.Env = append(spec.Env, "ONEJOB_REPORT_FILE="+filepath.Join(r.Agent.Home, "report"))
	c := r.Run(spec)
	c.WaitForPhase("idle")
	if report := c.WaitForReport(); report.Agent.ID != 7 {
		t.Errorf("report: %+v", report)
	}
}

func TestMissingEntrypointFailsToStart(t *testing.T) {
	if c, err := harness.Start(harness.Spec{Command: []string{"/no/such/program"}}); err == nil {
		c.Kill()
		t.Error("it started")
	}
}

func TestIsolationLeavesOnlyLoopback(t *testing.T) {
	if !harness.IsIsolated() {
		fixture.SkipUnsupported(t, "network namespaces are not available")
	}
	addresses, err := net.InterfaceAddrs()
	if err != nil || len(addresses) == 0 {
		t.Fatalf("addresses %v, error %v", addresses, err)
	}
	for _, address := range addresses {
		if !address.(*net.IPNet).IP.IsLoopback() {
			t.Errorf("there is an address %v", address)
		}
	}
}

func TestPackageUnpacksToAWorkingAgent(t *testing.T) {
	r, spec := newShellSpec(t, `cd "$HOME" && tar -xzf agent.tar.gz && bin/Agent.Listener --version`)
	agent, err := harness.BuildPackage(sim.PlatformAzure)
	if err != nil {
		t.Fatal(err)
	}
	r.WriteFile("agent.tar.gz", string(agent.Archive))
	assertOutput(t, r.Run(spec), agent.Version)
}

func TestAssertLogMatchesMessageAndAttributes(t *testing.T) {
	r, spec := newShellSpec(t, `printf '%s\n' '{"msg":"retry later","delay":"5s"}' '{"msg":"retry"}' '{"msg":"retry","delay":"1s"}' \
		'{"msg":"retry","delay":"5s","attempt":3}' >&2`)
	record := r.Run(spec).AssertLog("retry", fixture.Attrs{"delay": "5s"})
	if record.Text("attempt") != "3" {
		t.Errorf("matched %v, want the last record", record)
	}
}
