package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"onejob/test/fakeagent/behavior"
)

// process is what a listener and a worker both know about themselves.
type process struct {
	product   string // Runner or Agent
	root, bin string
	inputs    map[string]string
	behaviors []behavior.Behavior
	launch    int
	scale     float64
	once      bool
	log       *os.File // nil on a full disk

	stopping   context.Context // ends when a signal asks for a shutdown
	stop       context.CancelFunc
	terminated atomic.Bool
	endSession func()
}

func newProcess(product string) (*process, error) {
	executable, err := os.Executable()
	if err != nil {
		return nil, err
	}
	p := &process{product: product, bin: filepath.Dir(executable), scale: 1, endSession: func() {}}
	p.root = filepath.Dir(p.bin)
	p.stopping, p.stop = context.WithCancel(context.Background())

	text, _ := os.ReadFile(filepath.Join(p.findJournalDir(), behavior.FileName)) // optional
	fromFile, fileErr := behavior.Decode(string(text))
	fromEnv, envErr := behavior.Decode(os.Getenv(behavior.EnvVariable))
	p.behaviors = append(fromFile, fromEnv...)
	if scale := os.Getenv(behavior.ScaleVariable); scale != "" {
		p.scale, err = strconv.ParseFloat(scale, 64)
	}
	return p, errors.Join(fileErr, envErr, err)
}

// findJournalDir returns the directory of the files that are shared with the test. It is the root, unless onejob has
// isolated this command from the files that changed, which include those.
func (p *process) findJournalDir() string { return strings.TrimSuffix(p.root, "/.onejob-root") }

func (p *process) isGitHub() bool { return p.product == "Runner" }

func (p *process) path(parts ...string) string {
	return filepath.Join(append([]string{p.root}, parts...)...)
}

// version is in the name of bin's real directory once it has updated itself.
func (p *process) version() string {
	if version, updated := strings.CutPrefix(filepath.Base(p.bin), "bin."); updated {
		return version
	}
	if p.isGitHub() {
		return "2.336.0"
	}
	return "5.277.0"
}

func (p *process) scaled(wait time.Duration) time.Duration {
	return time.Duration(float64(wait) * p.scale)
}

// wait sits out one of the vendor's delays, and reports whether it ran its course.
func (p *process) wait(ctx context.Context, delay time.Duration) bool {
	return sleep(ctx, p.scaled(delay))
}

func sleep(ctx context.Context, delay time.Duration) bool {
	select {
	case <-time.After(delay):
		return true
	case <-ctx.Done():
		return false
	}
}

func seconds(from, to time.Duration) time.Duration {
	return from*time.Second + rand.N((to-from)*time.Second)
}

// openDiagnostics creates the log of a listener or a worker, which stays open.
func (p *process) openDiagnostics(prefix, azureVariable string) {
	dir := p.path("_diag")
	if !p.isGitHub() {
		dir = cmp.Or(os.Getenv(azureVariable), dir)
	}
	name := filepath.Join(dir, fmt.Sprintf("%s_%s-utc.log", prefix, fileStamp()))
	err := os.MkdirAll(dir, 0o777)
	if err == nil {
		p.log, err = os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	}
	p.record("INFO", "Program", "Version: "+p.version())
	if err != nil && !errors.Is(err, unix.ENOSPC) {
		abort("System.UnauthorizedAccessException: Access to the path '" + dir + "' is denied.")
	}
}

// rotateLog closes the log before it creates the next one, as HostTraceListener.cs does.
func (p *process) rotateLog() {
	time.Sleep(time.Second) // the resolution of fileStamp
	_ = p.log.Close()
	prefix := p.log.Name()[:strings.LastIndexByte(p.log.Name(), '_')]
	p.log, _ = os.OpenFile(fmt.Sprintf("%s_%s-utc.log", prefix, fileStamp()), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666) // nil on a full disk
}

func fileStamp() string { return time.Now().UTC().Format("20060102-150405") }

// loadDotEnv lets .env override the inherited environment.
func (p *process) loadDotEnv() {
	text, _ := os.ReadFile(p.path(".env")) // optional
	for line := range strings.Lines(string(text)) {
		// A line that names no variable is skipped.
		switch name, value, found := strings.Cut(strings.TrimRight(line, "\r\n"), "="); {
		case found && value == "":
			_ = os.Unsetenv(name)
		case found:
			_ = os.Setenv(name, value)
		}
	}
}

// readInputs takes the input variables out of the environment. The command line wins over them.
func (p *process) readInputs() {
	prefix := "VSTS_AGENT_INPUT_"
	if p.isGitHub() {
		prefix = "ACTIONS_RUNNER_INPUT_"
	}
	p.inputs = map[string]string{}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if input, found := strings.CutPrefix(strings.ToUpper(name), prefix); found {
			p.inputs[strings.ToLower(input)] = strings.TrimSpace(value)
			_ = os.Unsetenv(name) // cannot fail on Linux
		}
	}
	// Backwards, because the first of two duplicates wins.
	for i := len(os.Args) - 1; i > 0; i-- {
		if input, found := strings.CutPrefix(os.Args[i], "--"); found {
			value := "true"
			if i+1 < len(os.Args) && !strings.HasPrefix(os.Args[i+1], "-") {
				value = os.Args[i+1]
			}
			p.inputs[strings.ToLower(input)] = value
		}
	}
}

// flag is true only for "true": the real listeners read "1" as false.
func (p *process) flag(name string) bool { return strings.EqualFold(p.inputs[name], "true") }

// enabled reads a variable, where "1" does count.
func enabled(variable string) bool {
	value := strings.ToLower(os.Getenv(variable))
	return value == "1" || value == "true" || value == "$true"
}

func hostname() string {
	name, _ := os.Hostname()
	return cmp.Or(name, "localhost")
}
