package hint

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"
)

func TestSplitFindsHintThroughWrapping(t *testing.T) {
	err := fmt.Errorf("cannot open %s: %w", "a; b", Wrap(fs.ErrNotExist, "set %s", "ONEJOB_URL"))
	if got, want := err.Error(), "cannot open a; b: file does not exist; set ONEJOB_URL"; got != want {
		t.Errorf("Error() = %q, want %q", got, want)
	}
	cause, hint := Split(err)
	if cause != "cannot open a; b: file does not exist" || hint != "set ONEJOB_URL" {
		t.Errorf("Split() = %q, %q", cause, hint)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		t.Error("the error does not match its cause")
	}
}

func TestSplitKeepsErrorWithoutHint(t *testing.T) {
	if cause, hint := Split(errors.New("a; b")); cause != "a; b" || hint != "" {
		t.Errorf("Split() = %q, %q", cause, hint)
	}
}

func TestWrapKeepsNil(t *testing.T) {
	if err := Wrap(nil, "retry"); err != nil {
		t.Errorf("Wrap(nil) = %v", err)
	}
}
