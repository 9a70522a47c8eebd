//go:build images

package images

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// composeProject is the Compose example. An override file adds only the host's network, the toolchains and names.
type composeProject struct {
	*exampleJobs
	name string
	env  []string
}

func newComposeProject(t *testing.T) *composeProject {
	compose := findExecutable(t, "docker-compose")
	p := &composeProject{exampleJobs: newExampleJobs(t), name: generateName()}
	services := map[string]any{"sweep": map[string]any{"network_mode": "host", "pull_policy": "never"}}
	for _, agent := range []string{"agent-1", "agent-2"} {
		services[agent] = map[string]any{
			"network_mode": "host", "pull_policy": "never", "hostname": agent,
			"volumes": p.toolchainVolumes, "environment": p.listIsolationVariables(),
		}
	}
	override, err := json.Marshal(map[string]any{"services": services})
	fixture.Must(t, err)
	configDir := t.TempDir()
	fixture.Must(t, os.Mkdir(configDir+"/cli-plugins", 0o755))
	fixture.Must(t, os.Symlink(compose, configDir+"/cli-plugins/docker-compose"))
	p.env = append(p.Service.Env(), "AGENT_HOME=/home/runner", "DOCKER_CONFIG="+configDir, "COMPOSE_PROJECT_NAME="+p.name,
		"COMPOSE_FILE=compose.yaml:"+p.WriteFile("override.json", string(override)))

	// Compose builds only the images that are missing.
	p.tagAgentImages(p.image)
	p.docker("tag", image(t, binaryOnly, "").name, p.name+"-sweep")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(p.runScript("docker compose logs"))
		}
		p.runScript("docker compose down --volumes --timeout 0")
		p.docker("rmi", p.name+"-agent-1", p.name+"-agent-2", p.name+"-sweep")
	})
	return p
}

func (p *composeProject) tagAgentImages(source string) {
	p.docker("tag", source, p.name+"-agent-1")
	p.docker("tag", source, p.name+"-agent-2")
}

func (p *composeProject) runScript(script string) string {
	p.T.Helper()
	output, err := runCommandIn(filepath.Join(repository, "docs/examples"), p.env, "timeout", "300", "sh", "-ec", script)
	fixture.Must(p.T, err)
	return output
}

func (p *composeProject) hasNoOnlineAgent() bool {
	return !slices.ContainsFunc(p.Service.Records(), func(record sim.Record) bool { return record.Online })
}

func (p *composeProject) waitForIdleAgents() {
	p.WaitUntil("two idle agents", func() bool {
		records := p.Service.Records()
		return len(records) == 2 && !slices.ContainsFunc(records, func(record sim.Record) bool { return !record.Online || record.JobsAcquired > 0 })
	})
}

func TestComposeExampleKeepsCachesAndUpgradesWithoutDowntime(t *testing.T) {
	p := newComposeProject(t)
	p.runScript("docker compose up --detach")
	p.runFirstJob("agent-1")
	p.runNextJob("agent-1")
	p.waitForIdleAgents()

	newImage := imageName("upgraded")
	dockerfile := "FROM " + p.image + "\nRUN mkdir ~/.nvm ~/go/bin && touch ~/.nvm/nvm.sh ~/go/bin/linter"
	_, err := build(newImage, p.WriteFile("Dockerfile", dockerfile), t.TempDir())
	fixture.Must(t, err)
	p.tagAgentImages(newImage)
	hasDowntime := make(chan bool, 1)
	upgradeCtx, onUpgraded := context.WithCancel(t.Context())
	go func() {
		hasDowntime <- p.Service.WaitUntil(upgradeCtx, p.hasNoOnlineAgent) == nil
	}()
	p.runScript(readManualExample(t, "docker compose up"))
	onUpgraded()
	if <-hasDowntime {
		t.Error("no agent was listening during a part of the upgrade")
	}

	p.runNextJob("agent-1")
	// No volume hides the new image's home. The agents share the package caches, but not the tool cache.
	job := sim.NewScriptJob(`ls ~/.nvm/nvm.sh ~/go/bin/linter && [ ! -e "$RUNNER_TOOL_CACHE/tool" ]`, p.buildScript())
	job.Agent = "agent-2"
	p.AssertJobResult(p.Service.QueueJob(job), sim.Succeeded)
	p.waitForIdleAgents()
	fixture.AssertNotContains(t, p.runScript("docker compose logs"), "level=WARN", "level=ERROR")
	p.runScript("docker compose stop")
	p.AssertPool()
}
