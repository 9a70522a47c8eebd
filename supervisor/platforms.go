package supervisor

import (
	"slices"
	"strings"

	"onejob/supervisor/config"
	"onejob/supervisor/config/compat"
	"onejob/supervisor/container/layout"
	"onejob/supervisor/provider/azure"
	"onejob/supervisor/provider/driver"
	"onejob/supervisor/provider/github"
)

// NewPlatforms returns an adapter for each supported CI platform. Add a new platform here.
func NewPlatforms() []driver.Platform {
	return []driver.Platform{github.New(), azure.New()}
}

func (c *Config) listPlatformNames() (names []string) {
	for _, platform := range c.platforms {
		names = append(names, platform.Profile().Name)
	}
	return names
}

// inferPlatform applies the first criterion that exactly one platform matches. If there is none, it returns nil,
// and c.Input gets a validation error.
func (c *Config) inferPlatform() driver.Platform {
	in := c.Input
	requestedName := in.LookupExplicit("PLATFORM").Value
	rawURL := in.LookupExplicit("URL").Value
	origin, _, _ := config.ParseURL(rawURL) // Platform.Validate reports an invalid URL
	var searchWarnings []*config.Diagnostic
	criteria := []func(driver.Platform) bool{
		func(p driver.Platform) bool { return strings.EqualFold(requestedName, p.Profile().Name) },
		func(p driver.Platform) bool {
			return origin != nil && slices.ContainsFunc(p.Profile().Hosts, func(host string) bool {
				return strings.HasSuffix("."+origin.Hostname(), "."+host)
			})
		},
		func(p driver.Platform) bool { return compat.HasPlatformVariable(in.Env, p.Profile()) },
		func(p driver.Platform) bool {
			return layout.FindDefaultAgentDir(in.Lookup("AGENT_DIR").Value, p.Profile()) != ""
		},
		func(p driver.Platform) bool {
			return slices.ContainsFunc(p.Settings().Settings, func(s config.Setting) bool { return in.LookupExplicit(s.Name).Value != "" })
		},
		func(p driver.Platform) bool { // last, because it can search the image
			var dir string
			dir, searchWarnings = layout.FindAgentDir(in.Lookup("AGENT_DIR").Value, p.Profile())
			return dir != "" && layout.IsAgentDir(dir, p.Profile())
		},
	}
	for _, matches := range criteria {
		candidates := slices.DeleteFunc(slices.Clone(c.platforms), func(p driver.Platform) bool { return !matches(p) })
		if len(candidates) == 1 {
			return candidates[0]
		}
	}
	switch {
	case requestedName != "": // Input.Load reports the invalid name
	case rawURL == "":
		in.Errorf("ONEJOB_URL", "not set").
			WithHint("set it to the URL of a GitHub repository or organisation, or of an Azure DevOps organisation, and set ONEJOB_TOKEN")
	default:
		in.Warnings = append(in.Warnings, searchWarnings...)
		in.Errorf("ONEJOB_PLATFORM", "not set, and the platform cannot be inferred from the URL or from an installed agent").
			WithHint("set it to %s", strings.Join(c.listPlatformNames(), " or "))
	}
	return nil
}

// warnOfUnusedPlatformSettings warns of each configured setting that only another platform declares.
func (c *Config) warnOfUnusedPlatformSettings() {
	usedSettings := c.Platform.Settings().Settings
	for _, other := range c.platforms {
		for _, setting := range other.Settings().Settings {
			isUsed := slices.ContainsFunc(usedSettings, func(s config.Setting) bool { return s.Name == setting.Name })
			if configured := c.Input.LookupExplicit(setting.Name); configured.Value != "" && !isUsed {
				c.Input.Warnf(configured.Source, "ignored: it applies to %s, but the platform is %s", other.Profile().Name, c.Platform.Profile().Name)
			}
		}
	}
}
