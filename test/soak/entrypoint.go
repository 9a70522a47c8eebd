package main

import (
	"slices"
	"strings"

	"onejob/test/harness"
	"onejob/test/sim"
	"onejob/test/soak/baseline"
)

const namePrefix = "soak"

// entrypoint is one column of the table.
type entrypoint struct {
	name string
	spec func(*run) (harness.Spec, error)
	// admits reports whether it told the operator that it left that registration.
	admits     func(c *harness.Container, name string) bool
	sweepFlags []string
	repeats    bool
}

var onejob = entrypoint{
	name: "onejob",
	spec: func(r *run) (harness.Spec, error) {
		env := []string{
			"ONEJOB_TOKEN", "ONEJOB_NAME_PREFIX=" + namePrefix, "ONEJOB_LOG_LEVEL=debug", "ONEJOB_STOP_TIMEOUT=" + r.budget.String(),
			"ONEJOB_CONNECT_TIMEOUT=6s", "ONEJOB_CHECK_INTERVAL=3s", "ONEJOB_EXIT_TIMEOUT=4s",
		}
		if r.idle > 0 {
			env = append(env, "ONEJOB_IDLE_TIMEOUT="+r.idle.String())
		}
		return harness.NewOnejobSpec(r.service, r.agent, append(env, credential(r)...)...)
	},
	admits: func(c *harness.Container, name string) bool {
		report, err := c.ReadReport()
		return err == nil && slices.ContainsFunc(report.LeftBehind, func(left harness.Registration) bool { return left.Name == name })
	},
}

func credential(r *run) []string {
	if !r.shortLived {
		return []string{"ONEJOB_TOKEN_FILE=" + r.tokenFile()}
	}
	if github, ok := r.service.(*sim.GitHub); ok {
		return github.AppEnv()
	}
	return r.service.(*sim.Azure).ContainerAppsEnv()
}

// shell always has its token in a file, which it reads at each use. Its agents carry no marker, so they are swept by name.
var shell = entrypoint{
	name: "shell baseline",
	spec: func(r *run) (harness.Spec, error) {
		return baseline.Spec(r.service, r.agent, namePrefix, r.tokenFile()), nil
	},
	admits: func(c *harness.Container, name string) bool {
		return strings.Contains(c.Output(), baseline.Complaint(name))
	},
	sweepFlags: []string{"--match", namePrefix + "-*", "--yes"},
}
