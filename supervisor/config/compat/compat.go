// Package compat translates the variables and commands of other entrypoints, and the listeners' input variables, into
// onejob's settings. Each one is applied, rejected, or reported in a warning. No other package refers to them.
package compat

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"onejob/supervisor/config"
	"onejob/supervisor/hint"
	"onejob/supervisor/provider/driver"
)

// entrypointFamily describes the entrypoints of one platform.
type entrypointFamily struct {
	// detectionVariables identify the platform. secretVariables are hidden from jobs.
	detectionVariables, secretVariables []string
	// launcherScripts are the vendor's scripts that start the listener.
	launcherScripts []string
	readVariables   func(variableReader)
}

var familiesByPlatform = map[string]entrypointFamily{"github": githubFamily, "azure": azureFamily}

// HasPlatformVariable reports whether env has a variable that only the entrypoints of this platform read.
func HasPlatformVariable(env config.Env, profile driver.Profile) bool {
	variable, _ := env.GetFirst(familiesByPlatform[profile.Name].detectionVariables...)
	return variable != ""
}

// ReadVariables adds the other entrypoints' variables to in as fallback values. Call it before Input.Load.
func ReadVariables(in *config.Input, profile driver.Profile) {
	if family, known := familiesByPlatform[profile.Name]; known {
		in.Legacy.HiddenVariables = family.secretVariables
		family.readVariables(variableReader{in})
	}
	if os.Geteuid() == 0 {
		variableReader{in}.isEnabled(profile.AllowRootVariable, trueIfSet) // warns if the value is "false"
	}
}

// CheckPersistence returns a warning if the previous entrypoint would have run more than one job, and ONEJOB_REPEAT is unset.
func CheckPersistence(settings *config.Settings) error {
	if settings.Legacy.PersistentReason == "" || settings.IsSet("REPEAT") || settings.IsPlaceholder {
		return nil
	}
	warning := fmt.Errorf("%s, so the previous entrypoint ran jobs continuously, but onejob exits after one job", settings.Legacy.PersistentReason)
	return hint.Wrap(warning, "set ONEJOB_REPEAT=true to keep running jobs, or set it to false and give the container a restart policy")
}

type variableReader struct{ *config.Input }

// mapVariable makes the first non-empty one of variables the fallback for setting. It returns that variable if it takes effect.
func (r variableReader) mapVariable(setting string, variables ...string) (usedVariable string) {
	if variable, value := r.Env.GetFirst(variables...); r.SetFallback(setting, value, variable) {
		return variable
	}
	return ""
}

// setIfEnabled makes value the fallback for setting if the boolean variable is enabled.
func (r variableReader) setIfEnabled(variable string, parse boolParser, setting, value string) bool {
	return r.isEnabled(variable, parse) && r.SetFallback(setting, value, variable)
}

// disableUpdatesIfEnabled pins the agent's version if the boolean variable is enabled.
func (r variableReader) disableUpdatesIfEnabled(variable string, parse boolParser) {
	if r.isEnabled(variable, parse) {
		r.SetFallback("AGENT_UPDATE", "false", variable)
		r.Legacy.DisableSelfUpdate = true
	}
}

// allowRoot records that variable, unless it is "", belongs to an entrypoint that allowed the agent to run as root.
func (r variableReader) allowRoot(variable string) {
	r.Legacy.AllowRootSource = cmp.Or(r.Legacy.AllowRootSource, variable)
}

// warnUnsupported warns, if variable is set, that it has no effect.
func (r variableReader) warnUnsupported(variable, actualBehavior string) {
	if r.Env.Get(variable) != "" {
		r.Warnf(variable, "not supported: %s", actualBehavior)
	}
}

// findInputVariable returns the actual spelling of the listener's input variable name, which is case-insensitive.
func (r variableReader) findInputVariable(name string) string {
	for _, entry := range r.Env {
		if variable, value, _ := strings.Cut(entry, "="); strings.EqualFold(variable, name) && value != "" {
			return variable
		}
	}
	return name
}

// setNameFromHostname gives the agent a fixed name if randomSuffixVariable is disabled.
func (r variableReader) setNameFromHostname(randomSuffixVariable, prefix string) {
	if r.isDisabled(randomSuffixVariable, trueIfEquals("true")) && r.LookupExplicit("NAME_PREFIX").Value == "" {
		r.SetFallback("NAME", joinName(prefix, getHostname()), randomSuffixVariable)
	}
}

func getHostname() string {
	name, _ := os.Hostname() // on failure, the prefix is the whole name
	return name
}

func joinName(prefix, host string) string {
	name := prefix + "-" + host
	return strings.Trim(name[max(len(name)-config.MaxNameLength, 0):], "-") // the unique part of a pod's name is its suffix
}

// boolParser is an entrypoint's interpretation of a non-empty boolean variable.
type boolParser func(value string) bool

func trueIfSet(string) bool             { return true }
func trueIfEqualFold(value string) bool { return strings.EqualFold(value, "true") }
func trueUnlessFalse(value string) bool { return value != "false" }
func trueIfEquals(trueValue string) boolParser {
	return func(value string) bool { return value == trueValue }
}

// isEnabled parses variable as its original entrypoint does, so that migrating changes nothing.
// It warns if the result contradicts the usual meaning of the value.
func (r variableReader) isEnabled(variable string, parse boolParser) bool {
	value := r.Env.Get(variable)
	enabled := value != "" && parse(value)
	uncommented, _ := config.CutInlineComment(value) // the original entrypoint received the comment too
	if usualMeaning, err := config.ParseBool(uncommented); err == nil && usualMeaning != enabled {
		r.Warnf(variable, "%q is interpreted as %t, as in the entrypoint that defines this variable", value, enabled).
			WithHint("change or unset it if you mean %t", usualMeaning)
	}
	return enabled
}

// isDisabled is for a variable that is enabled by default.
func (r variableReader) isDisabled(variable string, parse boolParser) bool {
	return r.Env.Get(variable) != "" && !r.isEnabled(variable, parse)
}
