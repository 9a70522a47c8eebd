package preflight

import "fmt"

// Result is one line of the output of "onejob check".
type Result struct {
	Text      string
	IsWarning bool
	// Err is set for a failure, which would prevent a run. Text is then unused.
	Err error
}

// Passf returns one passing result.
func Passf(format string, args ...any) []Result {
	return []Result{{Text: fmt.Sprintf(format, args...)}}
}

// Warnf returns one warning.
func Warnf(format string, args ...any) []Result {
	return []Result{{Text: fmt.Sprintf(format, args...), IsWarning: true}}
}

// NewResult returns one result: a failure if err is not nil, and otherwise a pass with the given text.
func NewResult(text string, err error) []Result { return []Result{{Text: text, Err: err}} }
