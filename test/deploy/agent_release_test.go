package deploy

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestAgentReleaseReadsBothVendorsNotes(t *testing.T) {
	requireTool(t, "jq")
	x64, arm64, other := strings.Repeat("a", 64), strings.Repeat("B", 64), strings.Repeat("c", 64)
	found := "AGENT_VERSION=4.2.0\nAGENT_SHA256=" + x64 + "," + arm64 + "\n"
	for name, test := range map[string]struct{ platform, repository, notes, want string }{
		"GitHub's list": {"github", "actions/runner", "tar xzf ./actions-runner-linux-x64-4.2.0.tar.gz\r\n" +
			"- actions-runner-linux-x64-4.2.0.tar.gz <!-- BEGIN SHA linux-x64 -->" + x64 + "<!-- END SHA linux-x64 -->\r\n" +
			"- actions-runner-linux-arm-4.2.0.tar.gz <!-- BEGIN SHA linux-arm -->" + other + "<!-- END SHA linux-arm -->\r\n" +
			"- actions-runner-linux-arm64-4.2.0.tar.gz <!-- BEGIN SHA linux-arm64 -->" + arm64 + "<!-- END SHA linux-arm64 -->", found},
		"Azure's table": {"azure", "microsoft/azure-pipelines-agent", "| Linux x64 | [vsts-agent-linux-x64-4.2.0.tar.gz](address) | " + x64 + " |\n" +
			"| Linux ARM64 | [vsts-agent-linux-arm64-4.2.0.tar.gz](address) | " + arm64 + " |\n" +
			"| Linux x64 | [pipelines-agent-linux-x64-4.2.0.tar.gz](address) | " + other + " |\n", found},
		"a missing checksum": {
			"github", "actions/runner", "actions-runner-linux-x64-4.2.0.tar.gz " + x64,
			"agent-release.sh: the release notes do not give exactly one checksum for actions-runner-linux-arm64-4.2.0.tar.gz\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			release, err := json.Marshal(object{"tag_name": "v4.2.0", "body": test.notes})
			must(t, err)
			bin := t.TempDir()
			gh := "#!/bin/sh\ntest \"$*\" = 'api repos/" + test.repository + "/releases/latest' && printenv RELEASE\n"
			must(t, os.WriteFile(filepath.Join(bin, "gh"), []byte(gh), 0o755))
			script := exec.CommandContext(t.Context(), repository+"/scripts/agent-release.sh", test.platform)
			script.Env = append(os.Environ(), "PATH="+bin+":"+os.Getenv("PATH"), "RELEASE="+string(release))
			if output, err := script.CombinedOutput(); string(output) != test.want || (err == nil) != (test.want == found) {
				t.Errorf("got %q and %v, want %q", output, err, test.want)
			}
		})
	}
}
