package main

import "fmt"

// fate is what became of a run's job: jobsSucceeded, jobsStillQueued, or the cause of its loss.
func fate(findings []finding) row {
	for _, f := range findings {
		if f.row == jobsSucceeded || f.row.isCause() {
			return f.row
		}
	}
	return jobsStillQueued // or the run was over before it came
}

// lostAlone counts, by cause, the runs whose job succeeded under the other entrypoint only.
func (t tally) lostAlone(other tally) (counts [rows]int) {
	for number, ours := range t.fates {
		if theirs, made := other.fates[number]; made && theirs == jobsSucceeded && ours != jobsSucceeded {
			counts[ours]++
		}
	}
	return counts
}

// printPairing compares run with run, as totals hide a loss that a win elsewhere makes up for.
func printPairing(ours, theirs tally) {
	if theirs.runs == 0 {
		return
	}
	fmt.Print("\n| Why a job succeeded under only one of the two | Only under the shell | Only under `onejob` |\n|---|--:|--:|\n")
	weLost, theyLost := ours.lostAlone(theirs), theirs.lostAlone(ours)
	for r := range rows {
		if weLost[r]+theyLost[r] > 0 {
			fmt.Printf("| %s | %d | %d |\n", rowTitles[r], weLost[r], theyLost[r])
		}
	}
}
