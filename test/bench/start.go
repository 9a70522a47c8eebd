package main

import (
	"cmp"
	"os"
	"path/filepath"
	"time"
)

// benchStart times from the exec of PID 1 to the runner's first poll. The runner starts faster if $HOME/.config exists,
// and onejob makes it, so the second row gives the folder to all.
func benchStart() []row {
	emptyHome, withFolder := samples{}, samples{}
	for range cmp.Or(*runs, 9) {
		for _, c := range entrypoints {
			emptyHome.add(c, firstPoll(c, false).Seconds())
		}
		for _, c := range realRunner.contenders {
			withFolder.add(c, firstPoll(c, true).Seconds())
		}
	}
	empty, with := emptyHome.each(median), withFolder.each(median)
	return []row{
		realRunner.row("Start to first poll", empty.as("%.2f s")).want("≤ half of `run.sh`", empty[onejob] <= empty[runSh]/2),
		realRunner.row("The same, if `$HOME/.config` exists", with.as("%.2f s")).want("≤ bare + 10 %", with[onejob] <= 1.1*with[bare]),
	}
}

func firstPoll(c contender, configFolder bool) time.Duration {
	defer takeTurn()()
	t := newRealTrial(c, imageVariables...)
	defer t.close()
	if configFolder {
		check(os.Mkdir(filepath.Join(t.agent.Home, ".config"), 0o755))
	}
	t.start()
	return t.untilPolling(time.Time{}).Sub(t.StartedAt)
}
