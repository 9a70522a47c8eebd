package compat

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"onejob/supervisor/config"
	"onejob/supervisor/linux/fsutil"
	"onejob/supervisor/provider/driver"
)

// LauncherFlags are the flags of the vendors' run.sh that "onejob run" accepts.
var LauncherFlags = []config.Setting{onceFlag, jitFlag}

var (
	onceFlag = config.Setting{Name: "ONCE", FlagOnly: true, Value: config.Bool(new(bool)), Help: "Ignored. Microsoft's images pass this flag"}
	jitFlag  = config.Setting{
		Name: "JITCONFIG", FlagOnly: true, Value: config.String("BLOB", new(string)),
		Help: "A just-in-time configuration, as GitHub's run.sh accepts it. Jobs can read a command line, so prefer ONEJOB_JIT_CONFIG",
	}
)

// hasOnceOption reports whether --once, or the equivalent input variable, is set.
func (r variableReader) hasOnceOption(inputPrefix string) bool {
	return r.LookupExplicit(onceFlag.Name).Value != "" || r.isEnabled(r.findInputVariable(inputPrefix+"ONCE"), trueIfEqualFold)
}

// Launcher is a container command that would start the vendor's listener. onejob runs its own lifecycle in its place.
type Launcher struct {
	// Flags are the arguments that onejob supports.
	Flags      []string
	executable string
	// agentDir is the directory of the agent that the command would start, or "" if none is installed there.
	agentDir string
	// env lists the NAME=value assignments in the command.
	env []string
	// hasTrailingCommand is true if the script runs another command after the launcher.
	hasTrailingCommand bool
}

var (
	shellNames        = []string{"sh", "bash", "dash", "ash", "zsh"}
	wrapperNames      = []string{"exec", "env", "dumb-init", "tini", "tini-static"}
	commandSeparators = []string{"&&", ";", "\n", "&", "|"}

	assignmentPattern = regexp.MustCompile(`^\w+=`)
	shellWordPattern  = regexp.MustCompile(`&&|[;&|\n]|(?:"[^"]*"|'[^']*'|>&|[^\s;&|])+`)
)

// FindLauncher parses the container command words. It skips shells, init wrappers, assignments and "cd" before the
// launcher, but no other command.
func FindLauncher(words []string, profiles []driver.Profile) (l Launcher, found bool) {
	dir, isDirect := ".", true
	for len(words) > 0 {
		name := filepath.Base(words[0])
		switch {
		case slices.Contains(shellNames, name):
			operands, isInline := parseShellArgs(words[1:])
			if isInline && len(operands) > 0 {
				words = splitScript(operands[0], l.cutFirstCommand(operands[1:]))
				continue
			}
			words = operands
		case slices.Contains(wrapperNames, name):
			for words = words[1:]; len(words) > 0 && strings.HasPrefix(words[0], "-"); {
				words = words[1:]
			}
		case assignmentPattern.MatchString(words[0]) && !strings.Contains(words[0], "$("):
			l.env = append(l.env, words[0])
			words = words[1:]
		case name == "cd" && len(words) > 2 && slices.Contains([]string{"&&", ";", "\n"}, words[2]):
			dir, words = words[1], words[3:]
		default:
			found = l.matchLauncher(dir, words, isDirect, profiles)
			return l, found
		}
		isDirect = false
	}
	return l, false
}

// cutFirstCommand returns the words before the first separator, and records whether another command follows.
func (l *Launcher) cutFirstCommand(words []string) []string {
	isSeparator := func(word string) bool { return slices.Contains(commandSeparators, word) }
	end := slices.IndexFunc(words, isSeparator)
	if end < 0 {
		return words
	}
	l.hasTrailingCommand = l.hasTrailingCommand || slices.ContainsFunc(words[end:], func(word string) bool { return !isSeparator(word) })
	return words[:end]
}

// matchLauncher reports whether words[0] names a launcher. Behind a shell or wrapper, a run.sh with no agent in its
// directory is the user's own script.
func (l *Launcher) matchLauncher(dir string, words []string, isDirect bool, profiles []driver.Profile) bool {
	l.executable = words[0]
	path, name := l.executable, filepath.Base(l.executable)
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	path, resolveErr := filepath.EvalSymlinks(path)
	matchingProfiles := slices.DeleteFunc(slices.Clone(profiles), func(p driver.Profile) bool {
		return name != p.ListenerName && !slices.Contains(familiesByPlatform[p.Name].launcherScripts, name)
	})
	for _, p := range matchingProfiles {
		root := filepath.Dir(path)
		if strings.HasPrefix(filepath.Base(root), p.BinDir) { // bin.VERSION after a self-update
			root = filepath.Dir(root)
		}
		if _, err := os.Stat(p.ListenerPath(root)); err == nil && resolveErr == nil {
			l.agentDir = root
		}
	}
	words = l.cutFirstCommand(words)
	for index, word := range words {
		if flag, _, hasValue := strings.Cut(word, "="); flag == jitFlag.FlagName() && hasValue || word == onceFlag.FlagName() {
			l.Flags = append(l.Flags, word)
		} else if flag == jitFlag.FlagName() {
			l.Flags = append(l.Flags, words[index:min(index+2, len(words))]...)
		}
	}
	return len(matchingProfiles) > 0 && (isDirect || resolveErr != nil || l.agentDir != "")
}

// parseShellArgs skips a shell's options. isInline is true if the first operand is a script (-c) and not a path.
func parseShellArgs(args []string) (operands []string, isInline bool) {
	for ; len(args) > 0 && strings.HasPrefix(args[0], "-"); args = args[1:] {
		if option := args[0]; !strings.HasPrefix(option, "--") {
			isInline = isInline || strings.Contains(option, "c")
			if strings.HasSuffix(option, "o") && len(args) > 1 { // as in -eo pipefail
				args = args[1:]
			}
		}
	}
	return args, isInline
}

// splitScript splits a simple shell script into words. It supports quotes, variables and positional parameters.
func splitScript(script string, args []string) (words []string) {
	expand := func(name string) string {
		if position, err := strconv.ParseUint(name, 10, 8); err == nil && int(position) < len(args) {
			return args[position]
		}
		return os.Getenv(name)
	}
	for _, word := range shellWordPattern.FindAllString(strings.ReplaceAll(strings.TrimSpace(script), "\\\n", " "), -1) {
		if bare := strings.Trim(word, `"`); bare == "$@" || bare == "$*" {
			words = append(words, args[min(1, len(args)):]...)
			continue
		}
		if !strings.Contains(word, "'") {
			word = os.Expand(word, expand)
		}
		words = append(words, strings.NewReplacer(`"`, "", "'", "").Replace(word))
	}
	return words
}

// ApplyTo adds the launcher's directory and assignments to in, with lower precedence than explicit settings.
func (l Launcher) ApplyTo(in *config.Input) {
	if l.executable == "" {
		return
	}
	in.Warnf(l.executable, "not run, because onejob starts the listener itself").WithHint("to run it without registering an agent, put -- before it")
	if l.hasTrailingCommand {
		in.Warnf(l.executable, "the rest of the command is not run either").WithHint("move it to a script, and set ONEJOB_AFTER_HOOK to its path")
	}
	in.SetFallback("AGENT_DIR", l.agentDir, l.executable)
	for _, entry := range l.env {
		name, value, _ := strings.Cut(entry, "=")
		in.Env = in.Env.With(name, value)
	}
	value := in.LookupExplicit(jitFlag.Name).Value
	isEmpty := slices.Contains(l.Flags, jitFlag.FlagName()) && value == ""
	if isEmpty || strings.ContainsAny(value, "$`") {
		in.Errorf(jitFlag.FlagName(), "the value is empty or needs shell expansion, and onejob runs no shell").
			WithHint("set ONEJOB_JIT_CONFIG_FILE or ONEJOB_JIT_CONFIG")
	}
}

// DescribeCommand formats a command without its arguments, which can contain a secret.
// It returns "" for an interactive shell, and for a script that starts onejob.
func DescribeCommand(words []string) string {
	if !slices.Contains(shellNames, filepath.Base(words[0])) {
		return words[0]
	}
	operands, isInline := parseShellArgs(words[1:])
	if len(operands) == 0 {
		return ""
	}
	if !isInline {
		return words[0] + " " + operands[0]
	}
	script := slices.DeleteFunc(splitScript(operands[0], nil), assignmentPattern.MatchString)
	if len(script) == 0 || slices.ContainsFunc(script, func(word string) bool { return filepath.Base(word) == "onejob" }) {
		return ""
	}
	return fmt.Sprintf("%s -c '%s ...'", words[0], script[0])
}

// agentCommandPattern matches the vendors' scripts and executables that register or start an agent.
var agentCommandPattern = regexp.MustCompile(`(^|[^\w.-])((config|run|run-docker|run-helper|runsvc)\.sh|\w+\.Listener)\b`)

// StartsAgent reports whether the command words, or a script that they name, register or start an agent without onejob.
func StartsAgent(words []string) bool {
	const maxScriptBytes = 64 << 10
	text := strings.Join(words, " ")
	for _, word := range splitScript(text, nil) {
		path, _ := exec.LookPath(word)                                   // a shell's operand need not be executable
		script, _ := fsutil.ReadFile(cmp.Or(path, word), maxScriptBytes) // most words are not scripts
		text += "\n" + string(script)
	}
	return agentCommandPattern.MatchString(text) && !onejobCommandPattern.MatchString(text)
}

var onejobCommandPattern = regexp.MustCompile(`(?m)^[^#\n]*\bexec \S*onejob\b`)
