package agent

import (
	"log/slog"
	"strings"
	"testing"

	"onejob/supervisor/config"
	"onejob/supervisor/container/layout"
	"onejob/supervisor/lifecycle"
)

func TestOnlyTheEndOfTheListenersOwnLogIsShown(t *testing.T) {
	const secret = "echo private >secret; "
	for name, c := range map[string]struct {
		script     string
		env        config.Env
		want, lack string
	}{
		"a long log":        {script: "seq 100000 >logs/Listener_9", want: "line=100000", lack: "line=99900"},
		"a long line":       {script: "printf '%0500dtail' 0 >logs/Listener_9", want: "line=000", lack: "tail"},
		"the one it held":   {script: "exec 3>logs/Listener_9; echo ours >&3; echo theirs >logs/Listener_99", want: "line=ours", lack: "theirs"},
		"an older one's":    {script: "echo ours >logs/Listener_9; echo theirs >>logs/Listener_1", want: "line=ours", lack: "theirs"},
		"one of two":        {script: "echo ours >a; echo theirs >b; mv a logs/Listener_9; mv b logs/Listener_99", want: "among 2", lack: "theirs"},
		"none":              {script: "echo theirs >logs/Listener_1", want: "created no log", lack: "theirs"},
		"a link":            {script: secret + "ln -s ../secret logs/Listener_9", want: "cannot read", lack: "private"},
		"a hard link":       {script: secret + "ln secret logs/Listener_9", want: "cannot read", lack: "private"},
		"a pipe":            {script: "mkfifo logs/Listener_9", want: "not a regular file", lack: "line="},
		"already on stdout": {script: "echo ours >logs/Listener_9", env: config.Env{"PRINT_LOG=1"}, lack: "log"},
	} {
		t.Run(name, func(t *testing.T) {
			var shown strings.Builder
			m := newTestManager(t, c.script+"; echo ready; read x <never")
			m.Log = slog.New(slog.NewTextHandler(&shown, nil))
			m.Settings.Env = c.env
			m.Layout = layout.Resolve(m.Settings, m.Profile, nil, new(config.Diagnostics))
			if err := m.StartListener(); err != nil {
				t.Fatal(err)
			}
			expectEvents(t, m, listeningLine)
			m.PrintLogTail(t.Context(), lifecycle.ListenerLog)
			if got := shown.String(); !strings.Contains(got, c.want) || strings.Contains(got, c.lack) {
				t.Errorf("want %q and no %q in:\n%s", c.want, c.lack, got)
			}
		})
	}
}
