package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"onejob/supervisor/config"
	"onejob/supervisor/linux/proc"
)

// builtinCommandNames are the commands that take no flags, and so are not in newCommands.
var builtinCommandNames = []string{"version", "help"}

// runHelp implements "onejob help [COMMAND]".
func runHelp(args []string, signals *proc.Signals) int {
	name := "run"
	if len(args) > 0 && !slices.Contains(builtinCommandNames, args[0]) && !strings.HasPrefix(args[0], "-") {
		name = args[0]
	}
	if cmd := findCommand(name); cmd != nil {
		return executeCommand(cmd, []string{"--help"}, signals)
	}
	return rejectUnknownCommand(name)
}

func printHelp(info commandInfo, groups []config.Group) {
	fmt.Printf("Usage: onejob %s [flags]\n\n%s.\n", info.name, info.summary)
	if info.name == "run" {
		fmt.Println("\nCommands (each has its own --help; the default is run):")
		for _, cmd := range newCommands() {
			fmt.Printf("  %-16s %s\n", cmd.info().name, cmd.info().summary)
		}
		fmt.Printf("  %-16s %s\n", "version", "Print the version")
		fmt.Printf("  %-16s %s\n", "[--] COMMAND...", "Register nothing, and run COMMAND as a plain init does")
		fmt.Println("\nA flag overrides its variable. Durations take 90, 90s, 1h30m or off.")
	}
	config.WriteHelp(os.Stdout, groups)
}

// rejectUnknownCommand prints an error for name, and returns the exit code.
func rejectUnknownCommand(name string) int {
	fmt.Fprintf(os.Stderr, "onejob: unknown command %q; %s\n", name, cmp.Or(suggestCommand(name), "see onejob help"))
	return exitCodeUsage
}

// suggestCommand returns a hint with the command that is closest to the mistyped name, or "" if none is close.
func suggestCommand(name string) string {
	names := slices.Clone(builtinCommandNames)
	for _, cmd := range newCommands() {
		names = append(names, cmd.info().name)
	}
	if closest := config.FindClosest(strings.ToLower(name), names); closest != "" {
		return "did you mean onejob " + closest + "?"
	}
	return ""
}
