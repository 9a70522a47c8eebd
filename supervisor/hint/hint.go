// Package hint attaches a suggested fix to an error. The log prints the fix as a separate "hint" attribute.
package hint

import (
	"errors"
	"fmt"
	"strings"
)

const separator = "; "

type hintedError struct {
	cause error
	hint  string
}

func (e *hintedError) Error() string { return e.cause.Error() + separator + e.hint }
func (e *hintedError) Unwrap() error { return e.cause }

// Wrap returns an error whose text is "cause; hint". It returns nil if cause is nil.
func Wrap(cause error, format string, args ...any) error {
	if cause == nil {
		return nil
	}
	return &hintedError{cause: cause, hint: fmt.Sprintf(format, args...)}
}

// Split returns the text of err without its outermost hint, and that hint, which is "" if err has none.
func Split(err error) (cause, hint string) {
	hinted, ok := errors.AsType[*hintedError](err)
	if !ok {
		return err.Error(), ""
	}
	return strings.Replace(err.Error(), hinted.Error(), hinted.cause.Error(), 1), hinted.hint
}
