package agentlog

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"onejob/supervisor/provider"
	"onejob/supervisor/provider/driver"
)

// RunConfigure runs the listener's "configure" in a directory with no identity, and reports whether a registration may exist.
// A registration contains a public key, so none exists before the key file. Until then, a stop cancels the command immediately.
func RunConfigure(ctx context.Context, agent driver.Agent, command driver.ListenerCommand) (mayExist bool, err error) {
	hasKeyFile := func() bool {
		// The file moves from the first directory to the second.
		return slices.ContainsFunc([]string{driver.IsolatedRootName, "."}, func(dir string) bool {
			_, err := os.Lstat(filepath.Join(agent.Dir(), dir, ".credentials_rsaparams"))
			return !errors.Is(err, fs.ErrNotExist)
		})
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(provider.StopContextFrom(ctx), func() {
		if !hasKeyFile() {
			cancel()
		}
	})()
	_, err = agent.RunListener(ctx, command)
	return err == nil || hasKeyFile(), err
}

// StderrTail has the last stderr lines of "configure" or "remove", which exit with 1 for every failure.
// Stdout is ignored, because it contains user-chosen names and can contain a trace of options and retried errors.
type StderrTail []string

// AddLine implements driver.ListenerCommand.OnLine.
func (t *StderrTail) AddLine(line []byte, isStderr bool) {
	const maxLineCount = 100
	if text := strings.TrimSpace(string(line)); isStderr && text != "" {
		*t = append((*t)[max(len(*t)-maxLineCount, 0):], text)
	}
}

// ContainsAny reports whether any line contains one of phrases, ignoring case. Each phrase must be in lower case.
func (t StderrTail) ContainsAny(phrases ...string) bool {
	text := strings.ToLower(strings.Join(t, "\n"))
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
}

// ClassifyError matches the error messages of .NET and of the services.
func (t StderrTail) ClassifyError() provider.ErrorKind {
	switch {
	case t.ContainsAny("exists with the same name", "already contains an agent with name"):
		return provider.Unexpected // possibly a registration created by an earlier attempt of the same request
	case t.ContainsAny("running a job"):
		return provider.AgentBusy
	case t.ContainsAny("unauthorized", "not authorized", "access denied", "accessdenied", "forbidden", "vs30063", "tf400813"):
		return provider.Unauthorized
	case t.ContainsAny("connection re", "timed out", "unavailable", "bad gateway", "gateway time", "internal server error", "internalservererror",
		"name or service not known", "name does not resolve", "is unreachable", "no route to host", "error occurred while sending",
		"too many requests", "tf400733"):
		return provider.Unreachable
	}
	return provider.Unexpected
}
