// Package baseline is the shell entrypoint that the soak and the benchmarks compare onejob with.
package baseline

import (
	_ "embed"
	"errors"
	"os/exec"

	"onejob/test/harness"
	"onejob/test/sim"
)

//go:embed entrypoint.sh
var script string

// Available reports whether the programs that the script needs are installed.
func Available() error {
	var missing error
	for _, program := range []string{"bash", "curl", "jq"} {
		_, err := exec.LookPath(program)
		missing = errors.Join(missing, err)
	}
	return missing
}

// Spec runs the script on an agent. On GitHub the service must be a repository's.
func Spec(service sim.Service, agent *harness.Agent, namePrefix, tokenFile string) harness.Spec {
	url := service.URL()
	if github, ok := service.(*sim.GitHub); ok {
		url = github.APIURL() + "/repos/acme/widgets/actions/runners"
	}
	env := append(agent.Env(), "PLATFORM="+service.Platform(), "URL="+url, "NAME_PREFIX="+namePrefix, "TOKEN_FILE="+tokenFile, harness.AllowPlainHTTP)
	return harness.Spec{Command: []string{"bash", "-c", script}, Env: env, Dir: agent.Dir}
}

// Complaint is what the script prints while it cannot remove that agent.
func Complaint(name string) string { return "cannot remove " + name + " yet" }
