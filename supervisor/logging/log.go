package logging

import (
	"encoding/json"
	"io"
	"log/slog"
	"time"

	"onejob/supervisor/hint"
)

// Log is onejob's own logger, as opposed to the agent's output.
type Log struct {
	*slog.Logger
	writer io.Writer
	isJSON bool
}

// NewLog returns a logger that masks passwords, in the text or the JSON format.
func NewLog(writer io.Writer, isJSON bool, level slog.Level) Log {
	writer = MaskingWriter{writer}
	options := &slog.HandlerOptions{Level: level, ReplaceAttr: formatAttr}
	if isJSON {
		return Log{slog.New(slog.NewJSONHandler(writer, options)), writer, true}
	}
	return Log{slog.New(slog.NewTextHandler(writer, options)), writer, false}
}

// WriteReport writes the final report regardless of the log level. In the text format, it is a plain JSON line.
func (l Log) WriteReport(report json.RawMessage) {
	if l.isJSON {
		slog.New(slog.NewJSONHandler(l.writer, nil)).Info("report", "report", report)
		return
	}
	_, _ = l.writer.Write(append(report, '\n')) // a write error cannot be logged
}

func formatAttr(_ []string, attr slog.Attr) slog.Attr {
	if err, ok := attr.Value.Any().(error); ok {
		return splitHint(attr.Key, err)
	}
	switch {
	case attr.Value.Kind() == slog.KindDuration:
		return slog.String(attr.Key, attr.Value.Duration().Round(time.Millisecond).String())
	case attr.Value.Kind() == slog.KindAny && attr.Value.Any() == nil:
		return slog.Attr{}
	}
	return attr
}

// splitHint logs err under key, and its hint, if it has one, as a sibling attribute.
func splitHint(key string, err error) slog.Attr {
	cause, fix := hint.Split(err)
	if fix == "" {
		return slog.String(key, cause)
	}
	return slog.Group("", key, cause, "hint", fix)
}
