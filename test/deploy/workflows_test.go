package deploy

import (
	"os/exec"
	"testing"
)

func TestActionlintAcceptsTheWorkflows(t *testing.T) {
	workflows := glob(t, repository+"/.github/workflows/*.yml")
	if output, err := exec.CommandContext(t.Context(), requireTool(t, "actionlint"), workflows...).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
