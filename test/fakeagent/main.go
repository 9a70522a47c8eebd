// Command standin plays the vendors' listeners and workers against the simulator. Its name chooses the part:
// bin/Runner.Listener, bin/Runner.Worker, bin/Agent.Listener or bin/Agent.Worker.
//
// It prints, writes files, retries, exits and takes signals as the real programs do, and runs real shell steps.
// Package behavior defines the behaviors that a test can inject.
package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"onejob/test/fakeagent/behavior"
	"onejob/test/fakeagent/journal"
)

// The listener's exit codes.
const (
	exitOK         = 0
	exitTerminated = 1
	exitRetryable  = 2
	exitUpdate     = 3
	exitUpdateOnce = 4
	exitConflict   = 5
	exitDeprecated = 7
	exitResultBase = 100
	exitSIGTERM    = 143
)

// vendor is what differs between the two listeners, outside a session.
type vendor interface {
	configure() int
	remove() int
	// open reads the identity. With no broker, it has printed why and gives the exit code.
	open() (broker, int)
	report(job *jobMessage, outcome outcome) error
}

func main() {
	product, part, _ := strings.Cut(filepath.Base(os.Args[0]), ".")
	if product != "Runner" && product != "Agent" || part != "Listener" && part != "Worker" {
		fmt.Fprintln(os.Stderr, "fakeagent: name it bin/Runner.Listener, bin/Agent.Listener, or the matching Worker")
		os.Exit(64)
	}
	p, err := newProcess(product)
	if err != nil {
		fmt.Fprintln(os.Stderr, "fakeagent:", err)
		os.Exit(64)
	}
	var v vendor = azure{p}
	if p.isGitHub() {
		v = github{p}
	}
	if part == "Worker" {
		if a, isAzure := v.(azure); isAzure {
			a.useProxy(a.storedProxy())
		}
		os.Exit(work(p, v))
	}
	os.Exit(command(p, v))
}

func command(p *process, v vendor) int {
	name := "run"
	if len(os.Args) > 1 && (!strings.HasPrefix(os.Args[1], "-") || os.Args[1] == "--version") {
		name = os.Args[1]
	}
	launch := len(journal.Read(p.findJournalDir(), name)) + 1
	p.selectBehaviors(launch)
	p.watchSignals(name == "run")
	p.openDiagnostics(p.product, "AGENT_DIAGLOGPATH")
	_ = journal.Append(p.findJournalDir(), name) // a full disk must not stop it
	p.loadDotEnv()
	p.readInputs()

	switch name {
	case "--version":
		fmt.Println(p.version())
		return exitOK
	case "configure":
		p.at(p.stopping, behavior.Configuring)
		return v.configure()
	case "remove":
		p.at(p.stopping, behavior.Removing)
		return v.remove()
	case "run":
		return p.exitCode(listen(p, v))
	}
	p.complain("Unrecognized command-line input arguments: '%s'.", name)
	return exitTerminated
}
