package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"onejob/test/sim"
)

type table struct {
	heading string
	columns []string
	// contenders are the columns of a table that compares them.
	contenders []contender
}

var (
	realRunner    = &table{"With the real runner", []string{"`onejob`", "`run.sh`", "Shell", "Bare listener"}, []contender{onejob, runSh, shell, bare}}
	costs         = &table{"Calls, memory and wake-ups", []string{"`onejob`", "Shell"}, []contender{onejob, shell}}
	azureStart    = &table{heading: "Registering on Azure", columns: []string{"`api`", "`configure`", "Shell"}}
	rollbackCosts = &table{heading: "Rollback", columns: []string{"One walk", "Added to a one-job container", "Its disk", "Added to each repeated job", "Peak RSS"}}
	sweeping      = &table{heading: "Sweeping", columns: []string{"Time", "CPU", "Peak RSS", "Calls"}}
)

var serviceNames = map[string]string{sim.PlatformGitHub: "GitHub", sim.PlatformAzure: "Azure"}

func (t *table) print(rows []row) {
	if len(rows) == 0 {
		return
	}
	fmt.Printf("### %s\n\n| | %s | Target | Result |\n", t.heading, strings.Join(t.columns, " | "))
	fmt.Printf("|---|%s---|---|\n", strings.Repeat("--:|", len(t.columns)))
	for _, r := range rows {
		fmt.Println(r)
	}
	fmt.Println()
}

// row has a cell for each contender, in the table's order.
func (t *table) row(title string, cells map[contender]string) row {
	r := row{title: title}
	for _, c := range t.contenders {
		r.cells = append(r.cells, cmp.Or(cells[c], "–"))
	}
	return r
}

type row struct {
	title          string
	cells          []string
	target, result string // empty if the row only informs
}

func (r row) want(target string, met bool) row {
	r.target, r.result = target, "**missed**"
	if met {
		r.result = "met"
	}
	return r
}

func (r row) String() string {
	return fmt.Sprintf("| %s | %s | %s | %s |", r.title, strings.Join(r.cells, " | "), r.target, r.result)
}

// figures holds one value for each contender that has one.
type figures map[contender]float64

func (f figures) as(format string) map[contender]string {
	cells := map[contender]string{}
	for c, value := range f {
		cells[c] = fmt.Sprintf(format, value)
	}
	return cells
}

// samples holds the values of each contender's runs.
type samples map[contender][]float64

func (s samples) add(c contender, value float64) { s[c] = append(s[c], value) }

func (s samples) each(summary func([]float64) float64) figures {
	all := figures{}
	for c, values := range s {
		all[c] = summary(values)
	}
	return all
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// sideBySide takes one sample of each contender, all at the same time.
func sideBySide(among []contender, sample func(contender) float64) figures {
	all := figures{}
	for i, value := range together(among, sample) {
		all[among[i]] = value
	}
	return all
}
