package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// composeConfig resolves the example as Compose would before starting it, which needs no engine.
func composeConfig(t *testing.T, env ...string) (string, error) {
	command := exec.CommandContext(t.Context(), requireTool(t, "docker-compose"), "--file", examples+"/compose.yaml", "config")
	command.Env = append(env, "HOME="+t.TempDir())
	output, err := command.CombinedOutput()
	return string(output), err
}

func TestComposeAcceptsTheExample(t *testing.T) {
	for _, platform := range []string{"github", "azure"} {
		t.Run(platform, func(t *testing.T) {
			output, err := composeConfig(t, "ONEJOB_PLATFORM="+platform, "AGENT_HOME=/home/user", "ONEJOB_URL=http://127.0.0.1/org", "ONEJOB_TOKEN=token")
			if err != nil {
				t.Fatalf("%v\n%s", err, output)
			}
			services := parse(t, output)[0].at("services")
			for _, name := range []string{"agent-1", "agent-2", "sweep"} {
				service := services.at(name)
				wantStopBudget(t, name, service.at("environment.ONEJOB_STOP_TIMEOUT"), service.at("stop_grace_period"))
				wantSame(t, name+"'s token", service.at("environment.ONEJOB_TOKEN"), node{"token"})
				_, err := os.Stat(filepath.Join(service.at("build.context").String(), service.at("build.dockerfile").String()))
				must(t, err)
			}
		})
	}
}

func TestComposeAsksForAMissingToken(t *testing.T) {
	output, err := composeConfig(t, "ONEJOB_PLATFORM=github", "AGENT_HOME=/home/runner", "ONEJOB_URL=http://127.0.0.1/org")
	if err == nil || !strings.Contains(output, "ONEJOB_TOKEN") {
		t.Errorf("got %v\n%s", err, output)
	}
}
