package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"onejob/test/fakeagent/behavior"
)

// updateScript outlives the listener. It cannot go on until the listener has been reaped, and killing it leaves no marker.
const updateScript = `listener=$1 root=$2 old=$3 new=$4 takes=$5 outcome=$6 log=$7
while [ -e "/proc/$listener" ]; do sleep 0.02; done
if [ "$outcome" = succeed ]; then
	if [ -L "$root/bin" ]; then rm "$root/bin"; else mv "$root/bin" "$root/bin.$old"; fi
	sleep "$takes"
	ln -s "$root/bin.$new" "$root/bin"
else
	sleep "$takes"
fi
mv "$log" "$log.$outcome"
`

// GitHub's marker goes to the script's working directory, which is the listener's.
const githubMarker = `[ "$outcome" = failed ] || touch update.finished
`

// update stages the next version, starts the updater and exits.
func (p *process) update(takes time.Duration) {
	noun := strings.ToLower(p.product)
	dot := strings.LastIndex(p.version(), ".") + 1
	patch, _ := strconv.Atoi(p.version()[dot:]) // anything else counts as 0
	next := p.version()[:dot] + strconv.Itoa(patch+1)

	p.say("%s update in progress, do not shutdown %s.", p.product, noun)
	p.say("Downloading %s %s", next, noun)
	p.say("Waiting for current job finish running.")
	p.say("Generate and execute update script.")
	if err := p.startUpdater(next, takes); err != nil {
		p.complain("%s update failed: %v", p.product, err)
		return
	}
	if p.isGitHub() {
		p.say("Runner will exit shortly for update, should be back online within 10 seconds.")
		p.say("Runner update process finished.")
	} else {
		p.say("Agent will exit shortly for update, should back online within 10 seconds.")
	}
	p.endSession()
	if p.once {
		os.Exit(exitUpdateOnce)
	}
	os.Exit(exitUpdate)
}

func (p *process) startUpdater(next string, takes time.Duration) error {
	script, outcome := updateScript, "succeed"
	if p.isGitHub() {
		script += githubMarker
	}
	if p.has(behavior.KindUpdaterFails) {
		outcome = "failed"
	}
	staged, scriptFile := p.path("bin."+next), p.path("_work", "_update.sh")
	logs := p.path("_diag")
	if moved := os.Getenv("AGENT_DIAGLOGPATH"); moved != "" && !p.isGitHub() {
		logs = moved
	}
	// The launch keeps apart updates that the real ones' download time would.
	log := filepath.Join(logs, fmt.Sprintf("SelfUpdate-%s%d.log", fileStamp(), p.launch))
	err := errors.Join(
		os.RemoveAll(staged), os.MkdirAll(staged, 0o777), os.MkdirAll(p.path("_work"), 0o777), os.MkdirAll(logs, 0o777),
		os.WriteFile(scriptFile, []byte(script), 0o777), os.WriteFile(log, nil, 0o666),
	)
	for _, name := range []string{p.product + ".Listener", p.product + ".Worker"} {
		err = errors.Join(err, linkOrCopy(filepath.Join(p.bin, name), filepath.Join(staged, name)))
	}
	if err != nil {
		return err
	}
	updater := exec.Command("/bin/sh", scriptFile, strconv.Itoa(os.Getpid()), p.root, p.version(), next,
		fmt.Sprintf("%.3f", takes.Seconds()), outcome, log)
	updater.Stdout, updater.Stderr = os.Stdout, os.Stderr
	return updater.Start()
}

func linkOrCopy(from, to string) error {
	if os.Link(from, to) == nil {
		return nil
	}
	return exec.Command("cp", from, to).Run()
}
