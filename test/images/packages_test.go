//go:build images

package images

import (
	"path/filepath"
	"regexp"
	"testing"

	"onejob/test/harness/fixture"
)

func TestPackagesResolveOnABaseWithPowerShell(t *testing.T) {
	t.Parallel()
	base, err := systemBase()
	mustHave(t, err)
	script, err := filepath.Abs(repository + "/images/packages.sh")
	fixture.Must(t, err)
	// PowerShell's package accepts any ICU, so apt learns names that no archive has. The installation is only simulated.
	plan, err := runCommand("docker", "run", "--rm", "--pull", "never", "--network", "host", "--volume", script+":/packages.sh:ro", base, "sh", "-ec", `
		printf '%s\n' 'Package: powershell' 'Status: install ok installed' 'Version: 7.4' 'Architecture: all' \
			'Depends: libicu99 | libicu52 | libc6' '' >>/var/lib/dpkg/status
		echo 'APT::Get::Simulate "true";' >/etc/apt/apt.conf.d/simulate
		sh /packages.sh default`)
	fixture.Must(t, err)
	if !regexp.MustCompile(`(?m)^Inst libicu\d+ `).MatchString(plan) {
		t.Errorf("apt would install no ICU:\n%s", plan)
	}
}
