package logging

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"onejob/supervisor/hint"
)

func TestErrorHintIsSeparateAttribute(t *testing.T) {
	var output strings.Builder
	NewLog(&output, true, slog.LevelInfo).Warn("failed", "error", hint.Wrap(errors.New("no space"), "free some"))
	if want := `"msg":"failed","error":"no space","hint":"free some"}`; !strings.Contains(output.String(), want) {
		t.Errorf("got %s, want %s", output.String(), want)
	}
}
