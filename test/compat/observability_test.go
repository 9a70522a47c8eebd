package compat_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

var (
	metricTypeLine = regexp.MustCompile(`(?m)^# TYPE (onejob_\w+) (\w+)$`)
	labelledSample = regexp.MustCompile(`(?m)^(onejob_\w+)\{(.*)\} `)
	versionLabel   = regexp.MustCompile(`version="[^"]*"`)
)

// addMetrics records the type of each metric on page, and the labels of each sample without the version numbers.
func (f observations) addMetrics(command, page string) {
	for _, match := range metricTypeLine.FindAllStringSubmatch(page, -1) {
		f[command+": "+match[1]] = match[2]
	}
	for _, match := range labelledSample.FindAllStringSubmatch(page, -1) {
		for label := range strings.SplitSeq(versionLabel.ReplaceAllString(match[2], "version"), ",") {
			f[command+": "+match[1]+" "+label] = "label"
		}
	}
}

func TestMetrics(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.RequireFakeAgent()
	r.Service.SetSwitches(func(s *sim.Switches) { s.RateLimit = 5000 })
	// onejob queries the expiry date only for a runner that was not installed recently.
	fixture.Must(t, os.Chtimes(r.Agent.ListenerPath()+".deps.json", time.Time{}, time.Now().AddDate(0, -1, 0)))
	r.GitHub().DeprecateVersion("2.336.0", sim.Deprecation{Runtime: time.Unix(4_000_000_000, 0)})
	seen := observations{}

	address := fixture.NewListenAddress()
	r.StartIdle("ONEJOB_LISTEN="+address, "ONEJOB_STATUS_SOCKET="+r.StatusSocketPath())
	seen.addMetrics("run", r.WaitForResponse(address+"/metrics", `(?s)agent_version.*expiry|expiry.*agent_version`))
	seen["GET /metrics"], _ = sendRequest(t, http.MethodGet, "http://"+address+"/metrics")

	address = fixture.NewListenAddress()
	r.NewSibling().StartSweep("--every=1h", "--listen="+address)
	r.PollUntil("the sweeper to listen", func() bool { return isListening(address) })
	seen.addMetrics("sweep", r.WaitForResponse(address+"/metrics", `onejob_sweep_last_success_timestamp_seconds [1-9]`))
	assertMatchesRecording(t, "metrics", seen)
}

func isListening(address string) bool {
	conn, err := net.Dial("tcp", address)
	return err == nil && conn.Close() == nil
}

func TestDocumentedLogAttributes(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.Service.RefuseConnections(sim.AllOps)
	c := r.Start()
	seen := observations{}
	addKeys := func(name string, logRecord harness.LogRecord, documentedKeys ...string) {
		for _, key := range documentedKeys {
			_, exists := logRecord[key]
			seen[name+": "+key] = strconv.FormatBool(exists)
		}
	}
	addKeys("msg=starting", c.AssertLog("starting", nil), "version")
	addKeys("msg=phase", c.AssertLog("phase", nil), "from", "to", "reason")
	addKeys("a wait", c.WaitForLine(`"gives_up_in":`).ParseLog(), "expected", "seen", "gives_up_in")
	assertMatchesRecording(t, "log", seen)
}

func TestRepeatReports(t *testing.T) {
	fixture.ForEachRepeatPlatform(t, func(t *testing.T, r *fixture.Fixture) {
		c := r.StartIdle("ONEJOB_REPEAT=true", longStopTimeout)
		r.RunNextJob("true")
		c.WaitForNthPhase("idle", 2)
		report, err := c.ReadReport()
		fixture.Must(t, err)
		seen := observations{"first job": fmt.Sprintf("exit_code %d, outcome %s, registration %s", report.ExitCode, report.Outcome, report.Registration)}
		c.Signal(syscall.SIGTERM)
		report = c.WaitForReport()
		seen["TERM while idle"] = fmt.Sprintf("exit %d, outcome %s, registration %s", c.WaitForExit().Code, report.Outcome, report.Registration)
		assertMatchesRecording(t, "repeat-"+r.Service.Platform(), seen)
	})
}
