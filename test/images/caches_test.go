//go:build images

package images

import (
	"strings"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

func TestJobsCanWriteVolumesAtTheUsualCachePaths(t *testing.T) {
	cachePaths := []string{
		".npm", ".cache/yarn", ".local/share/pnpm/store", "go/pkg/mod", ".cache/go-build", ".cache/pip", ".cache/uv",
		".m2/repository", ".gradle/caches", ".gradle/wrapper", ".nuget/packages", ".cargo/registry", ".cargo/git",
	}
	for _, kind := range []string{ready, full} {
		t.Run(kind, func(t *testing.T) {
			each(t, kind, func(t *testing.T, c *container) {
				home, agentDir := "/home/runner", "/home/runner"
				if c.Service.Platform() == sim.PlatformAzure {
					home, agentDir = "/home/agent", "/azp"
				}
				flags := []string{"--volume", agentDir + "/_diag"}
				for _, path := range cachePaths {
					flags = append(flags, "--volume", home+"/"+path)
				}
				// Tools write their settings and locks beside the cache.
				log := c.create(flags...).wantJob(`set -e; cd
					for path in ` + strings.Join(cachePaths, " ") + `; do mountpoint "$path"; touch "$path/file" "$path/../file"; done
					echo "not owned [$(find . ` + agentDir + ` ! -uid 1001)]"`)
				fixture.AssertContains(t, log, "not owned []")
			})
		})
	}
}
