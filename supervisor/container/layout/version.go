package layout

import (
	"regexp"

	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/provider/driver"
)

// ReadAgentVersion returns the version of the agent in dir, such as 2.336.0, or "" if it is unknown.
// It reads the listener's .NET dependency manifest, which is faster than running the listener with --version.
func ReadAgentVersion(dir string, profile driver.Profile) string {
	if dir == "" {
		return ""
	}
	manifest, _ := fsutil.ReadFile(profile.ListenerPath(dir)+".deps.json", 4<<20) // a missing manifest has no match
	match := regexp.MustCompile(`"` + regexp.QuoteMeta(profile.ListenerName) + `/(\d+(?:\.\d+){2,3})"`).FindSubmatch(manifest)
	if match == nil {
		return ""
	}
	return string(match[1])
}
