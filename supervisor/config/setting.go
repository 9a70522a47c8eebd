// Package config parses onejob's settings. Each is declared once, as a Setting; the parser,
// the --help text and docs/settings.md are all derived from that declaration.
package config

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
)

// EnvPrefix is the prefix of onejob's environment variables.
const EnvPrefix = "ONEJOB_"

// Setting is the declaration of one setting.
type Setting struct {
	// Name is IDLE_TIMEOUT for ONEJOB_IDLE_TIMEOUT and --idle-timeout.
	Name string
	// Default is parsed if the setting has no value. DefaultHelp describes a default that is computed at run time.
	Default, DefaultHelp string
	Help                 string
	Value                Value
	// FlagOnly marks an option of one command, which has no environment variable.
	FlagOnly bool
	// AllowsHash marks a name that the service looks up, in which a # starts no comment. A failed lookup quotes the name.
	AllowsHash bool
}

// Value is the parser of a setting, bound to its destination.
type Value struct {
	// Placeholder names the value in --help, such as PATH. It is "" for a boolean flag.
	Placeholder  string
	parse        func(string) error
	secret       *Secret
	isRepeatable bool
}

// Func is a value with a custom parser, whose errors should carry a hint.
func Func(placeholder string, parse func(string) error) Value {
	return Value{Placeholder: placeholder, parse: parse}
}

// String is an arbitrary string.
func String(placeholder string, target *string) Value {
	return Func(placeholder, func(text string) error {
		*target = text
		return nil
	})
}

// List is a flag that can be repeated; parse is called for each occurrence.
func List(placeholder string, parse func(string) error) Value {
	return Value{Placeholder: placeholder, parse: parse, isRepeatable: true}
}

// SecretValue is a secret. It has no flag, because every user can read a command line, but NAME_FILE has one.
func SecretValue(target *Secret) Value { return Value{Placeholder: "SECRET", secret: target} }

// Choice is one of choices, in any letter case.
func Choice(target *string, choices ...string) Value {
	return Func(strings.Join(choices, "|"), func(text string) error {
		if !slices.Contains(choices, strings.ToLower(text)) {
			return hint.Wrap(fmt.Errorf("invalid value %q", text), "use one of %s", strings.Join(choices, ", "))
		}
		*target = strings.ToLower(text)
		return nil
	})
}

// PositiveInt is an integer greater than zero.
func PositiveInt(target *int64) Value {
	return Func("NUMBER", func(text string) (err error) {
		*target, err = ParsePositiveInt(text)
		return err
	})
}

// ParsePositiveInt parses an integer greater than zero.
func ParsePositiveInt(text string) (int64, error) {
	number, err := strconv.ParseInt(text, 10, 64)
	if err != nil || number <= 0 {
		return 0, hint.Wrap(fmt.Errorf("%q is not a positive integer", text), "use digits only")
	}
	return number, nil
}

// Bool is a boolean, as ParseBool accepts it.
func Bool(target *bool) Value {
	return Func("", func(text string) (err error) {
		*target, err = ParseBool(text)
		return err
	})
}

// ParseBool accepts the common spellings of true and false, in any letter case.
func ParseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "1", "t", "true", "$true", "y", "yes", "on", "enable", "enabled":
		return true, nil
	case "0", "f", "false", "$false", "n", "no", "off", "disable", "disabled":
		return false, nil
	}
	return false, hint.Wrap(fmt.Errorf("%q is not a boolean", text), "use true or false")
}

// Timeout is a duration greater than zero, or "off".
func Timeout(target *time.Duration) Value {
	return Func("DURATION", func(text string) (err error) {
		*target, err = ParseDuration(text)
		if err == nil && *target == 0 {
			return hint.Wrap(errors.New(`0 could mean "immediately" or "never"`), "use a duration such as 30s, or off")
		}
		return err
	})
}

// OptionalTimeout is a Timeout for which 0 also means "off".
func OptionalTimeout(target *time.Duration) Value {
	return Func("DURATION", func(text string) (err error) {
		*target, err = ParseDuration(text)
		if *target == 0 {
			*target = provider.NoTimeout
		}
		return err
	})
}

// ParseDuration accepts a number of seconds, a Go duration such as 1h30m, or "off".
func ParseDuration(text string) (time.Duration, error) {
	normalized := strings.ToLower(text)
	if normalized == "off" {
		return provider.NoTimeout, nil
	}
	if strings.Trim(normalized, "0123456789.") == "" {
		normalized += "s"
	}
	duration, err := time.ParseDuration(normalized)
	if err != nil || duration < 0 {
		return 0, hint.Wrap(fmt.Errorf("%q is not a duration", text), "use 90, 90s, 1h30m or off")
	}
	return min(duration, provider.NoTimeout), nil
}

// listVariables returns the names of the setting's environment variables.
func (s Setting) listVariables() []string {
	switch {
	case s.FlagOnly:
		return nil
	case s.Value.secret != nil:
		return []string{EnvPrefix + s.Name, EnvPrefix + s.Name + fileSuffix}
	}
	return []string{EnvPrefix + s.Name}
}

// FlagName returns the setting's flag. For a secret, it returns the flag of NAME_FILE.
func (s Setting) FlagName() string {
	if s.Value.secret != nil {
		return toFlagName(s.Name + fileSuffix)
	}
	return toFlagName(s.Name)
}

const fileSuffix = "_FILE"

func toFlagName(name string) string {
	return "--" + strings.ToLower(strings.ReplaceAll(name, "_", "-"))
}
