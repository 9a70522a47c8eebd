package config

import (
	"errors"
	"fmt"

	"onejob/supervisor/hint"
)

// Diagnostic is a validation error or a warning about the configuration.
type Diagnostic struct {
	// Source is the variable, flag or path concerned. It is "" if Err already names it.
	Source string
	Err    error
}

func (d *Diagnostic) Error() string {
	if d.Source == "" {
		return d.Err.Error()
	}
	return d.Source + ": " + d.Err.Error()
}

func (d *Diagnostic) Unwrap() error { return d.Err }

// WithHint attaches the suggested fix.
func (d *Diagnostic) WithHint(format string, args ...any) {
	d.Err = hint.Wrap(d.Err, format, args...)
}

// Diagnostics collects validation errors and warnings, so that all are reported at once.
type Diagnostics struct{ Errors, Warnings []*Diagnostic }

// Errorf records an error that prevents the start. Use %w to keep the hint of a wrapped error.
func (d *Diagnostics) Errorf(source, format string, args ...any) *Diagnostic {
	diagnostic := &Diagnostic{Source: source, Err: fmt.Errorf(format, args...)}
	d.Errors = append(d.Errors, diagnostic)
	return diagnostic
}

// AddError records an error whose text already names its source. It ignores nil.
func (d *Diagnostics) AddError(err error) {
	if err != nil {
		d.Errors = append(d.Errors, &Diagnostic{Err: err})
	}
}

// Warnf records a warning.
func (d *Diagnostics) Warnf(source, format string, args ...any) *Diagnostic {
	diagnostic := &Diagnostic{Source: source, Err: fmt.Errorf(format, args...)}
	d.Warnings = append(d.Warnings, diagnostic)
	return diagnostic
}

// Err joins all the errors. It returns nil if there are none.
func (d *Diagnostics) Err() error {
	var all []error
	for _, diagnostic := range d.Errors {
		all = append(all, diagnostic)
	}
	return errors.Join(all...)
}
