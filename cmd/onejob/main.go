// Command onejob is PID 1 in a CI agent container. It registers the agent, lets it run one job, and always removes
// the registration. This package only parses the arguments and prints results; package supervisor does the work.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"

	"onejob/supervisor"
	"onejob/supervisor/config"
	"onejob/supervisor/config/compat"
	"onejob/supervisor/container/docker"
	"onejob/supervisor/linux/proc"
	_ "onejob/supervisor/linux/proc/early" // queues stop signals until main runs
	"onejob/supervisor/provider/driver"
)

// version is set by the linker in a release build.
var version string

func main() {
	signals := proc.CatchSignals()
	os.Exit(dispatchCommand(os.Args[1:], signals))
}

// dispatchCommand runs the command that args name, and returns its exit code.
func dispatchCommand(args []string, signals *proc.Signals) int {
	switch {
	case slices.Equal(args, []string{"--"}):
		args = nil
	case len(args) > 0 && args[0] == "--":
		return runAsPlainInit(args[1:], signals)
	case len(args) > 0 && args[0] == docker.WrapperCommand:
		return docker.RunWrapper(args[1:])
	}
	index := findCommandIndex(args)
	if index == len(args) {
		return executeCommand(&runCommand{}, args, signals)
	}
	name := args[index]
	otherArgs := slices.Concat(args[:index], args[index+1:])
	switch cmd := findCommand(name); {
	case cmd != nil:
		return executeCommand(cmd, otherArgs, signals)
	case name == "version" || name == "--version":
		fmt.Println("onejob", resolveVersion())
		return 0
	case name == "help":
		return runHelp(args[index+1:], signals)
	case index > 0 && suggestCommand(name) != "":
		return rejectUnknownCommand(name)
	case index > 0:
		return executeCommand(&runCommand{}, args, signals) // it rejects the positional argument
	case isOwnExecutable(name): // both ENTRYPOINT and CMD name onejob
		return dispatchCommand(otherArgs, signals)
	}
	return runExternalCommand(args, signals)
}

// runExternalCommand handles arguments that start with an executable. It replaces a vendor's launcher script with
// "onejob run", and runs any other executable as a plain init does.
func runExternalCommand(args []string, signals *proc.Signals) int {
	var profiles []driver.Profile
	for _, platform := range supervisor.NewPlatforms() {
		profiles = append(profiles, platform.Profile())
	}
	if launcher, ok := compat.FindLauncher(args, profiles); ok {
		return executeCommand(&runCommand{launcher: launcher}, launcher.Flags, signals)
	}
	name := args[0]
	if _, err := exec.LookPath(name); errors.Is(err, exec.ErrNotFound) && suggestCommand(name) != "" {
		const exitCodeNotFound = 127
		fmt.Fprintf(os.Stderr, "onejob: unknown command or executable %q; %s\n", name, suggestCommand(name))
		return exitCodeNotFound
	}
	if description := compat.DescribeCommand(args); description != "" {
		warnIfUnsupervised(args, description)
	}
	return runAsPlainInit(args, signals)
}

// warnIfUnsupervised warns if the command args bypass onejob, and either start an agent or receive its credential.
// That happens when the previous entrypoint script remains as the image's CMD.
func warnIfUnsupervised(args []string, commandDescription string) {
	const fix = "remove the command (CMD []) and move any setup to ONEJOB_BEFORE_HOOK, or put -- before the command if this is intended"
	cfg := supervisor.NewConfig(resolveVersion())
	cfg.Input = config.NewInput(nil, os.Environ(), nil)
	cfg.LoadSettings()
	var summary driver.SettingsSummary
	if cfg.Platform != nil {
		cfg.ValidateSettings()
		summary = cfg.Platform.Summary()
	}
	log := cfg.NewLog(os.Stderr)
	switch hasService := summary.URL != "" || cfg.Settings.IsControllerManaged; {
	case hasService && summary.CredentialSource != "":
		log.Warn("the container's command runs instead of the agent, with the credential in its environment; onejob registers and removes nothing",
			"command", commandDescription, "credential", summary.CredentialSource, "hint", fix)
	case compat.StartsAgent(args):
		log.Warn("the container's command starts the agent without supervision; onejob registers and removes nothing", "command", commandDescription, "hint", fix)
	}
}

func runAsPlainInit(args []string, signals *proc.Signals) int {
	exitCode, err := proc.RunAsInit(args, signals)
	if err != nil {
		fmt.Fprintln(os.Stderr, "onejob:", err)
	}
	return exitCode
}

// findCommandIndex returns the index of the first positional argument, or len(args) if there is none.
func findCommandIndex(args []string) int {
	if len(args) > 0 && args[0] == "--version" {
		return 0
	}
	booleanFlags := []string{"--help"}
	for _, cmd := range newCommands() {
		for _, setting := range config.FlattenGroups(cmd.listSettingGroups(supervisor.NewConfig(""))...) {
			if setting.Value.Placeholder == "" {
				booleanFlags = append(booleanFlags, setting.FlagName())
			}
		}
	}
	isFlagValue := false
	for index, arg := range args {
		if arg != "" && !isFlagValue && !strings.HasPrefix(arg, "-") {
			return index
		}
		isFlagValue = strings.HasPrefix(arg, "--") && !strings.Contains(arg, "=") && !slices.Contains(booleanFlags, arg)
	}
	return len(args)
}

// isOwnExecutable reports whether name resolves to the running executable.
func isOwnExecutable(name string) bool {
	path, _ := exec.LookPath(name) // on an error, Stat fails too
	candidate, err := os.Stat(path)
	self, selfErr := os.Stat("/proc/self/exe")
	return err == nil && selfErr == nil && os.SameFile(candidate, self)
}

// resolveVersion returns version, or else the module version that "go install" recorded.
func resolveVersion() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok {
		return strings.Trim(info.Main.Version, "()")
	}
	return version
}
