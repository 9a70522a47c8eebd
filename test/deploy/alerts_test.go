package deploy

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const monitored = `monitoring: {podMonitor: true, alerts: true, labels: {release: prometheus}}`

func TestPromtoolAcceptsTheAlertsAndSeesThemFire(t *testing.T) {
	t.Parallel()
	rules, err := json.Marshal(render(t, onGitHub, monitored)["PrometheusRule/fleet"].at("spec").value)
	must(t, err)
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "rules.yaml"), rules, 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "alerts.yaml"), []byte(read(t, "testdata/alerts.yaml")), 0o600))
	for _, args := range [][]string{{"check", "rules", "--lint-fatal", "rules.yaml"}, {"test", "rules", "alerts.yaml"}} {
		command := exec.CommandContext(t.Context(), requireTool(t, "promtool"), args...)
		command.Dir = dir
		if output, err := command.CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args[0], err, output)
		}
	}
}

func TestAlertsReadMetricsThatOnejobServes(t *testing.T) {
	var source strings.Builder
	for _, path := range glob(t, repository+"/supervisor/status/metrics/*.go") {
		source.WriteString(read(t, path))
	}
	for _, name := range regexp.MustCompile(`onejob_\w+`).FindAllString(read(t, chart+"/templates/monitoring.yaml"), -1) {
		if !strings.Contains(source.String(), `"`+name+`"`) {
			t.Errorf("there is no metric %s", name)
		}
	}
}

func TestPodMonitorFindsTheAgentsAndTheSweeper(t *testing.T) {
	t.Parallel()
	objects := render(t, onGitHub, monitored)
	monitor := objects["PodMonitor/fleet"]
	wantFields(t, monitor, `metadata.labels.release: prometheus`)
	for _, pod := range []node{objects.pod(), objects["Deployment/fleet-sweeper"].at("spec.template")} {
		for label, value := range monitor.at("spec.selector.matchLabels").value.(object) {
			wantSame(t, label, node{pod.at("metadata.labels").value.(object)[label]}, node{value})
		}
		container := pod.at("spec.containers.0")
		port := named(container.at("ports").list(), monitor.at("spec.podMetricsEndpoints.0.port").String())
		wantSame(t, "ONEJOB_LISTEN", setting(container, "ONEJOB_LISTEN"), node{":" + port.at("containerPort").String()})
	}
}
