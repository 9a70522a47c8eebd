package setup

import (
	"os"
	"testing"

	"onejob/test/harness"
	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestTheAgentHasAConfigFolderWhereverItsHomeIs(t *testing.T) {
	t.Parallel()
	for name, spec := range map[string]func(*testing.T, *fixture.Fixture) harness.Spec{
		"its own": func(_ *testing.T, r *fixture.Fixture) harness.Spec { return r.NewSpec() },
		"none":    func(_ *testing.T, r *fixture.Fixture) harness.Spec { return r.NewSpec("HOME") },
		"missing": func(_ *testing.T, r *fixture.Fixture) harness.Spec { return r.NewSpec("HOME=/no/such/home") },
		"XDG_CONFIG_HOME": func(_ *testing.T, r *fixture.Fixture) harness.Spec {
			return r.NewSpec("XDG_CONFIG_HOME=" + r.Agent.Home + "/a/b")
		},
		"another user's": func(t *testing.T, r *fixture.Fixture) harness.Spec {
			home := r.Agent.Home + "/builder"
			spec := asBuilder(t, r, home)
			fixture.Must(t, os.Mkdir(home, 0o700))
			fixture.Must(t, os.Chown(home, 1500, 1600))
			return spec
		},
		"another user's, missing": func(t *testing.T, r *fixture.Fixture) harness.Spec { return asBuilder(t, r, "/no/such/home") },
	} {
		fixture.RunSubtest(t, name, sim.PlatformGitHub, sim.Options{}, func(t *testing.T, r *fixture.Fixture) {
			r.RunJobWithLog(spec(t, r), `cd "${XDG_CONFIG_HOME:-$HOME/.config}" && [ -O . ] && touch file`)
		})
	}
}
