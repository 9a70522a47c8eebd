package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"onejob/supervisor"
	"onejob/supervisor/config"
)

var updatePage = flag.Bool("update", false, "rewrite docs/settings.md")

const pageHeader = `# Settings

<!-- Generated from the declarations by "make docs". -->

A flag overrides its ` + "`ONEJOB_`" + ` variable, which overrides [another entrypoint's name](migration.md) for it. An empty value
counts as unset, and quotes and white space around a value are dropped. A secret has no flag, as every user can read a
command line; its ` + "`_FILE`" + ` variant has one, and takes precedence.

Durations take ` + "`90`, `90s`, `1h30m` or `off`. Booleans take `true`, `yes`, `on`, `1`" + ` and their opposites, in any letter case.

All bad settings are reported together, before anything is registered. ` + "`onejob check`" + ` shows the effective ones and where
each came from.
`

var helpEntryPattern = regexp.MustCompile(`(?m)^  (\S.*)\n      (.*?)(?: \(default: (.*)\))?$`)

// renderMarkdown turns the help into tables.
func renderMarkdown(groups []config.Group) string {
	var page strings.Builder
	escape := strings.NewReplacer("|", `\|`, "*", `\*`, "$", `\$`).Replace
	for _, group := range groups {
		var help strings.Builder
		config.WriteHelp(&help, []config.Group{group})
		fmt.Fprintf(&page, "\n## %s\n\n| Setting | Default | Meaning |\n|---|---|---|\n", group.Title)
		for _, entry := range helpEntryPattern.FindAllStringSubmatch(help.String(), -1) {
			names := strings.NewReplacer(", ", "`<br>`", "|", `\|`).Replace(entry[1])
			fmt.Fprintf(&page, "| `%s` | %s | %s |\n", names, escape(entry[3]), escape(entry[2]))
		}
	}
	return page.String()
}

func TestSettingsPageMatchesTheDeclarations(t *testing.T) {
	var groups []config.Group
	for _, c := range newCommands() {
		for _, group := range c.listSettingGroups(supervisor.NewConfig("")) {
			if !slices.ContainsFunc(groups, func(g config.Group) bool { return g.Title == group.Title }) {
				groups = append(groups, group)
			}
		}
	}
	const path = "../../docs/settings.md"
	want := pageHeader + renderMarkdown(groups)
	if *updatePage {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s is out of date; run make docs (error: %v)", path, err)
	}
}
