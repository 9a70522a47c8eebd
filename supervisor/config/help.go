package config

import (
	"fmt"
	"io"
	"strings"
)

// FlattenGroups returns the settings of all groups.
func FlattenGroups(groups ...Group) []Setting {
	var all []Setting
	for _, group := range groups {
		all = append(all, group.Settings...)
	}
	return all
}

// WriteHelp writes the --help text of groups to w.
func WriteHelp(w io.Writer, groups []Group) {
	var help strings.Builder
	for _, group := range groups {
		fmt.Fprintf(&help, "\n%s:\n", group.Title)
		for _, s := range group.Settings {
			names, placeholder, text := s.listVariables(), s.Value.Placeholder, s.Help
			if s.Value.secret != nil {
				placeholder = "PATH"
			}
			if defaultText := strings.Trim(s.Default+"; "+s.DefaultHelp, "; "); defaultText != "" {
				text += " (default: " + defaultText + ")"
			}
			fmt.Fprintf(&help, "  %s\n      %s\n", strings.Join(append(names, strings.TrimSpace(s.FlagName()+" "+placeholder)), ", "), text)
		}
	}
	_, _ = io.WriteString(w, help.String()) // the reader may have closed the pipe, as head does
}
