package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"time"

	"onejob/test/fakeagent/behavior"
)

// stamped at the start of a format is replaced with the time.
const stamped = "TS: "

const (
	lineListening    = stamped + "Listening for Jobs"
	lineJobStart     = stamped + "Running job: %s"
	lineJobEnd       = stamped + "Job %s completed with result: %s"
	lineConnectError = stamped + "%s connect error: %s. Retrying until reconnected."
	lineReconnected  = stamped + "%s reconnected."
	lineConflict     = "A session for this %s already exists."
	lineExiting      = "Exiting..."
	lineUnhandled    = "An error occurred: %s"
)

// Not all of this is the vendor's wording. What matters is that it is not the English.
var german = map[string]string{
	lineListening:    stamped + "Auf Aufträge lauschen",
	lineJobStart:     stamped + "%s wird ausgeführt",
	lineJobEnd:       stamped + "Der Auftrag %s wurde mit folgendem Ergebnis abgeschlossen: %s",
	lineConnectError: stamped + "%s-Verbindungsfehler: %s. Der Vorgang wird wiederholt.",
	lineReconnected:  stamped + "%s wurde erneut verbunden.",
	lineConflict:     "Für diesen Agent ist bereits eine Sitzung vorhanden.%.0s",
	lineExiting:      "Wird beendet...",
	lineUnhandled:    "Fehler: %s",
}

func (p *process) say(format string, args ...any) { p.print(os.Stdout, "INFO", "LINE", format, args) }

func (p *process) complain(format string, args ...any) {
	p.print(os.Stderr, "ERR ", "ERROR", format, args)
}

func (p *process) connectError(message string) { p.complain(lineConnectError, p.product, message) }

// print ignores write errors, as the real listeners survive a closed stdout.
func (p *process) print(to *os.File, level, kind, format string, args []any) {
	if p.has(behavior.KindSilent) {
		return
	}
	if translated, known := german[format]; known && p.speaksGerman() {
		format = translated
	}
	if rest, found := strings.CutPrefix(format, stamped); found {
		format = timestamp() + ": " + rest
	}
	line := fmt.Sprintf(format, args...)
	p.trace("RUNNER", level, "Terminal", "WRITE "+kind+": "+line)
	_, _ = to.WriteString(line + "\n")
}

// speaksGerman follows the locale on Azure only, as GitHub's runner has no translations.
func (p *process) speaksGerman() bool {
	locale := cmp.Or(os.Getenv("LC_ALL"), os.Getenv("LC_MESSAGES"), os.Getenv("LANG"))
	return p.has(behavior.KindGerman) || !p.isGitHub() && strings.HasPrefix(locale, "de")
}

// record writes to the log in _diag.
func (p *process) record(level, source, text string) {
	_, _ = fmt.Fprintf(p.log, "[%s %s %s] %s\n", timestamp(), level, source, text) // a full disk must not stop it
}

// trace is record, with a copy on stdout if that is asked for.
func (p *process) trace(program, level, source, text string) {
	p.record(level, source, text)
	if p.has(behavior.KindTrace) || p.isGitHub() && enabled("ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT") {
		for line := range strings.SplitSeq(text, "\n") {
			fmt.Printf("[%s %s %s %s] %s\n", program, timestamp(), level, source, line)
		}
	}
}

func timestamp() string { return time.Now().UTC().Format("2006-01-02 15:04:05Z") }
