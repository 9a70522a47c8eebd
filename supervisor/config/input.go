package config

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// Input holds the command line and the environment, and collects the diagnostics about them.
type Input struct {
	Diagnostics
	Env Env
	// Effective lists the loaded settings that have a value.
	Effective []SourcedValue
	Legacy    LegacyOptions

	flags     map[string][]string     // indexed by flag name
	fallbacks map[string]SourcedValue // indexed by setting name
	secrets   []*Secret
}

// SourcedValue is a setting's value, with the flag or variable that supplied it.
type SourcedValue struct{ Name, Value, Source string }

// NewInput parses args as the flags of settings.
func NewInput(args []string, env Env, settings []Setting) *Input {
	in := &Input{Env: env, flags: map[string][]string{}, fallbacks: map[string]SourcedValue{}}
	for ; len(args) > 0; args = args[1:] {
		flag, value, hasValue := strings.Cut(args[0], "=")
		index := slices.IndexFunc(settings, func(s Setting) bool { return s.FlagName() == flag })
		valueFollows := !hasValue && len(args) > 1 && !strings.HasPrefix(args[1], "--")
		switch {
		case index < 0:
			in.reportUnknownFlag(flag, settings)
			if valueFollows {
				args = args[1:]
			}
			continue
		case hasValue:
		case settings[index].Value.Placeholder == "":
			value = "true"
		case valueFollows:
			value, args = args[1], args[1:]
		default:
			in.Errorf(flag, "missing value").WithHint("use %s %s", flag, settings[index].Value.Placeholder)
		}
		in.flags[flag] = append(in.flags[flag], TrimValue(value))
	}
	return in
}

func (in *Input) reportUnknownFlag(flag string, settings []Setting) {
	var flags []string
	for _, s := range settings {
		if s.Value.secret != nil && toFlagName(s.Name) == flag {
			in.Errorf(flag, "a secret cannot be a flag, because every user can read a command line").WithHint("set %s, or use %s", EnvPrefix+s.Name, s.FlagName())
			return
		}
		flags = append(flags, s.FlagName())
	}
	if !strings.HasPrefix(flag, "-") {
		// The argument is not echoed, because it may be a secret.
		in.Errorf("arguments", "unexpected argument that is not a flag").WithHint("see --help, or put -- before a command to run")
	} else if closest := FindClosest(flag, flags); closest != "" {
		in.Errorf(flag, "unknown flag").WithHint("did you mean %s?", closest)
	} else {
		in.Errorf(flag, "unknown flag").WithHint("see --help")
	}
}

// ValidateVariableNames reports each ONEJOB_ variable that is not one of settings. A likely typo is an error.
// Any other name is only a warning, because Kubernetes can inject such variables.
func (in *Input) ValidateVariableNames(settings []Setting) {
	var names []string
	for _, s := range settings {
		for _, variable := range s.listVariables() {
			names = append(names, strings.TrimPrefix(variable, EnvPrefix))
		}
	}
	for _, entry := range in.Env {
		variable, value, _ := strings.Cut(entry, "=")
		if mergedLinesPattern.MatchString(value) {
			in.Warnf(variable, "the value contains other variables, because the env file's lines end in CR").WithHint("save the file with LF or CRLF line endings")
		}
		name, hasPrefix := strings.CutPrefix(strings.ToUpper(TrimValue(variable)), EnvPrefix)
		isKnown := slices.Contains(names, name) && variable == EnvPrefix+name
		if !hasPrefix || isKnown || isServiceLinkVariable(name) {
			continue
		}
		if closest := FindClosest(name, names); closest != "" {
			in.Errorf(variable, "unknown setting").WithHint("did you mean %s?", EnvPrefix+closest)
		} else if variable == strings.ToUpper(variable) {
			in.Warnf(variable, "unknown setting, ignored").WithHint("see onejob --help")
		}
	}
}

var mergedLinesPattern = regexp.MustCompile(`\r[A-Z_]+=`)

// isServiceLinkVariable matches the variables that Kubernetes injects for a Service named onejob.
func isServiceLinkVariable(name string) bool {
	name = "_" + name + "_"
	return strings.Contains(name, "_PORT_") || strings.HasSuffix(name, "_SERVICE_HOST_")
}

// LookupExplicit returns the value of a setting's flag or ONEJOB_ variable.
func (in *Input) LookupExplicit(name string) SourcedValue {
	if values := in.flags[toFlagName(name)]; len(values) > 0 && values[len(values)-1] != "" {
		return SourcedValue{name, values[len(values)-1], toFlagName(name)}
	}
	if value := in.Env.Get(EnvPrefix + name); value != "" {
		return SourcedValue{name, value, EnvPrefix + name}
	}
	return SourcedValue{}
}

// SetFallback gives the setting name a value with lower precedence than its flag, its ONEJOB_ variable and earlier
// fallbacks. It reports whether value takes effect.
func (in *Input) SetFallback(name, value, source string) bool {
	takesEffect := value != "" && in.Lookup(name).Value == ""
	if takesEffect {
		in.fallbacks[name] = SourcedValue{name, value, source}
	}
	return takesEffect
}

// Lookup returns the explicit or fallback value of a setting, or the zero value if it has neither.
func (in *Input) Lookup(name string) SourcedValue {
	return cmp.Or(in.LookupExplicit(name), in.fallbacks[name])
}

// Source returns the flag or variable that supplied a setting, or else the name of its ONEJOB_ variable.
func (in *Input) Source(name string) string { return cmp.Or(in.Lookup(name).Source, EnvPrefix+name) }

// Load parses each of settings into its destination.
func (in *Input) Load(settings []Setting) {
	for _, s := range settings {
		switch {
		case s.Value.secret != nil:
			in.loadSecret(s)
		case s.FlagOnly && len(in.flags[s.FlagName()]) > 0:
			values := in.flags[s.FlagName()]
			if !s.Value.isRepeatable {
				values = values[len(values)-1:]
			}
			for _, value := range values {
				in.parseValue(s, SourcedValue{s.Name, value, s.FlagName()})
			}
		case !s.FlagOnly && in.Lookup(s.Name).Value != "":
			in.parseValue(s, in.Lookup(s.Name))
		case s.Default != "":
			in.parseValue(s, SourcedValue{s.Name, s.Default, "default"})
		}
	}
}

// numberedNamePattern matches a name such as "agent #2", whose # starts no comment.
var numberedNamePattern = regexp.MustCompile(`^[^#]*[^#\s] #\d+[^#\s]*$`)

// rejectComment records an error if a variable's value ends in a comment. It returns the value without the comment,
// so that later validation reports no false cause. A flag is taken literally.
func (in *Input) rejectComment(configured SourcedValue) string {
	value, err := CutInlineComment(configured.Value)
	if err == nil || strings.HasPrefix(configured.Source, "--") {
		return configured.Value
	}
	in.Errorf(configured.Source, "%w", err)
	return value
}

func (in *Input) parseValue(s Setting, configured SourcedValue) {
	isNumberedName := s.Value.Placeholder != "URL" && s.Value.Placeholder != "ID" && numberedNamePattern.MatchString(configured.Value)
	if !isNumberedName && !s.AllowsHash {
		configured.Value = in.rejectComment(configured)
	}
	if configured.Value == "" && !s.FlagOnly {
		return
	}
	if err := s.Value.parse(configured.Value); err != nil {
		in.Errorf(configured.Source, "%w", err)
		return
	}
	if atIndex := strings.LastIndex(configured.Value, "@"); atIndex >= 0 && s.Value.Placeholder == "URL" {
		configured.Value = "..." + configured.Value[atIndex:] // the user info can contain a password
	}
	in.Effective = append(in.Effective, configured)
}

// loadSecret prefers ONEJOB_ variables to fallbacks, and then a file to a value, as Microsoft's start.sh does.
func (in *Input) loadSecret(s Setting) {
	secret, fileName := s.Value.secret, s.Name+fileSuffix
	configured := cmp.Or(in.LookupExplicit(fileName), in.LookupExplicit(s.Name), in.fallbacks[fileName], in.fallbacks[s.Name])
	if configured.Value == "" {
		return
	}
	secret.Source = configured.Source
	if configured.Name == fileName {
		secret.File = in.rejectComment(configured)
	} else {
		secret.value = configured.Value
	}
	in.secrets = append(in.secrets, secret)
	in.Effective = append(in.Effective, SourcedValue{configured.Name, secret.String(), configured.Source})
}

// Secrets lists the loaded secrets.
func (in *Input) Secrets() []*Secret { return in.secrets }

// buildChildEnv returns the environment for child processes. It omits ONEJOB_ variables, hidden variables,
// and variables that supplied a secret or contain one.
func (in *Input) buildChildEnv() Env {
	const minSecretLength = 12
	var secretValues []string
	secretNames := slices.Clone(in.Legacy.HiddenVariables)
	for _, secret := range in.secrets {
		secretNames = append(secretNames, secret.Source)
		if text, _ := secret.Read(); len(text) >= minSecretLength {
			secretValues = append(secretValues, text)
		}
	}
	return in.Env.WithoutFunc(func(name, value string) bool {
		return strings.HasPrefix(name, EnvPrefix) ||
			slices.ContainsFunc(secretNames, func(secret string) bool { return strings.EqualFold(secret, name) }) ||
			slices.ContainsFunc(secretValues, func(secret string) bool { return strings.Contains(value, secret) })
	})
}
