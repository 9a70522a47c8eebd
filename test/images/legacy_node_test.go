//go:build images

package images

import (
	"os"
	"regexp"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// The paths are those in which Azure's agent looks for each runtime. The runtimes are scripts.
func TestLegacyNodeExampleInstallsTheRuntimesThatAzureRemoved(t *testing.T) {
	const exampleDir = repository + "/docs/examples/azure-legacy-node"
	c := alone(t, ready, sim.PlatformAzure)
	currentAgent, err := harness.BuildPackage(sim.PlatformAzure)
	fixture.Must(t, err)
	packageDir := t.TempDir()
	_, err = shell(packageDir, `mkdir agent; cd agent; tar -xzf "$1"
		for runtime in node node10 node16; do
			mkdir -p externals/$runtime/bin
			printf '#!/bin/sh\necho "%s runs"\n' $runtime >externals/$runtime/bin/node
			chmod 755 externals/$runtime/bin/node
		done
		tar --use-compress-program='gzip -1' -cf ../legacy.tar.gz .`, c.WriteFile("agent.tar.gz", string(currentAgent.Archive)))
	fixture.Must(t, err)
	archive, err := os.ReadFile(packageDir + "/legacy.tar.gz")
	fixture.Must(t, err)
	legacyVersion := regexp.MustCompile(`ARG AGENT_VERSION=(.*)`).FindStringSubmatch(fixture.ReadFile(t, exampleDir+"/Dockerfile"))[1]
	c.Service.PublishPackage(sim.Package{Version: legacyVersion, Archive: archive})

	baseImage := c.image
	c.image = imageName("legacy-node")
	_, err = build(c.image, exampleDir+"/Dockerfile", exampleDir, "--build-arg", "AGENT_IMAGE="+baseImage, "--build-arg", "AGENT_MIRROR="+c.Service.MirrorURL())
	fixture.Must(t, err)

	// With a read-only root, the agent runs from a copy.
	for _, flags := range [][]string{nil, {"--read-only", "--tmpfs", "/tmp:exec,mode=1777"}} {
		log := c.create(append(flags, "--env", "AGENT_RESTRICT_EOL_NODE_VERSIONS=true")...).wantJob(`set -e
			for runtime in node node10 node16; do "${PWD%%/_work*}/externals/$runtime/bin/node"; done
			echo "agent $(cat /etc/onejob/agent-version), policy $AGENT_RESTRICT_EOL_NODE_VERSIONS"`)
		fixture.AssertContains(t, log, "node runs", "node10 runs", "node16 runs", "agent "+currentAgent.Version+", policy true")
	}
}
