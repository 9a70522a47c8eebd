package harness

import (
	"context"
	"fmt"

	"onejob/test/sim"
)

// AllowPlainHTTP lets Azure's configure and remove commands send a token to a simulator without TLS.
const AllowPlainHTTP = "VSS_ALLOW_UNSAFE_BASICAUTH=true"

// NewConfigureSpec returns a Spec that runs the Azure listener's configure command without onejob.
func NewConfigureSpec(service sim.Service, agent *Agent, name string, flags ...string) Spec {
	command := []string{agent.ListenerPath(), "configure", "--unattended", "--url", service.URL(), "--auth", "PAT", "--agent", name}
	env := append(agent.Env(), "VSTS_AGENT_INPUT_TOKEN="+service.Token(), AllowPlainHTTP)
	return Spec{Command: append(command, flags...), Env: env, Dir: agent.Dir, NotPID1: true}
}

// NewBareListenerSpec registers an agent, and returns a Spec that runs its listener for one job without onejob.
func NewBareListenerSpec(ctx context.Context, service sim.Service, agent *Agent, name string) (Spec, error) {
	spec := Spec{Command: []string{agent.ListenerPath(), "run"}, Env: agent.Env(), Dir: agent.Dir}
	if github, ok := service.(*sim.GitHub); ok {
		jitConfig, _ := github.GenerateJITConfig(name, "self-hosted")
		spec.Env = append(spec.Env, "ACTIONS_RUNNER_INPUT_JITCONFIG="+jitConfig)
		return spec, nil
	}
	configure, err := Start(NewConfigureSpec(service, agent, name))
	if err != nil {
		return Spec{}, err
	}
	exit, err := configure.Wait(ctx)
	if err != nil {
		configure.Kill()
		return Spec{}, err
	}
	if exit.Code != 0 {
		return Spec{}, fmt.Errorf("configure exited %d:\n%s", exit.Code, configure.FormatTail())
	}
	spec.Command = append(spec.Command, "--once")
	return spec, nil
}
