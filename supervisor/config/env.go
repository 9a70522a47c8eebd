package config

import (
	"slices"
	"strings"

	"onejob/supervisor/linux/fsutil"
)

// Env is a list of NAME=value entries. It preserves empty values and unusual names, because Azure publishes them as
// capabilities. No method modifies its receiver.
type Env []string

// Lookup returns the unmodified value of a variable, and whether it is set.
func (e Env) Lookup(name string) (string, bool) {
	for _, entry := range e {
		if key, value, _ := strings.Cut(entry, "="); key == name {
			return value, true
		}
	}
	return "", false
}

// Get returns the value of a variable after TrimValue, or "" if it is unset.
func (e Env) Get(name string) string {
	value, _ := e.Lookup(name)
	return TrimValue(value)
}

// GetFirst returns the first variable in names that is not empty.
func (e Env) GetFirst(names ...string) (name, value string) {
	for _, name := range names {
		if value := e.Get(name); value != "" {
			return name, value
		}
	}
	return "", ""
}

// With returns a copy with name set to value.
func (e Env) With(name, value string) Env { return append(e.Without(name), name+"="+value) }

// WithFile returns a copy with the NAME=value lines of the file at path, if it exists. Values are not unquoted.
func (e Env) WithFile(path string) Env {
	data, _ := fsutil.ReadFile(path, 64<<10) // the file is optional
	for line := range strings.FieldsFuncSeq(fsutil.DecodeText(data), func(r rune) bool { return r == '\r' || r == '\n' }) {
		if name, value, found := strings.Cut(line, "="); found && name != "" {
			e = e.With(name, value)
		}
	}
	return e
}

// Without returns a copy without the variables in names.
func (e Env) Without(names ...string) Env {
	return e.WithoutFunc(func(name, _ string) bool { return slices.Contains(names, name) })
}

// WithoutFunc returns a copy without the variables for which shouldRemove is true.
func (e Env) WithoutFunc(shouldRemove func(name, value string) bool) Env {
	return slices.DeleteFunc(slices.Clone(e), func(entry string) bool {
		name, value, _ := strings.Cut(entry, "=")
		return shouldRemove(name, value)
	})
}
