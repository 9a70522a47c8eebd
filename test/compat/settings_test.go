package compat_test

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// badFlag ends a command once it has read its settings.
const badFlag = "--zzzzzzzz"

var commands = []string{"run", "check", "check-queue", "sweep", "status", "install"}

var (
	helpEntry    = regexp.MustCompile(`(?m)^  ((?:ONEJOB_\w+, )*)(--[a-z0-9-]+) ?(.*)\n.*?(?:\(default: (.*)\))?$`)
	checkRow     = regexp.MustCompile(`^  (ONEJOB_\w+) +(.*?) +\(([^()]*)\)$`)
	randomSuffix = regexp.MustCompile(`-[0-9a-f]{8}$`)
	inputName    = regexp.MustCompile(`^(--[a-z0-9-]+|[A-Z0-9_]+)$`)
)

func TestCommandsFlagsAndVariables(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	seen := observations{}
	for _, name := range commands {
		_, c := runCommand(r, nil, name, "--help")
		for _, entry := range helpEntry.FindAllStringSubmatch(c.Stdout(), -1) {
			variables, flag, kind, preset := entry[1], entry[2], entry[3], entry[4]
			seen[name+" "+flag] = kind
			if variables == "" && name != "check" && !strings.Contains(preset, " ") {
				seen[name+": the default of "+flag] = preset // check shows the others
			}
			for variable := range strings.FieldsSeq(strings.ReplaceAll(variables, ",", "")) {
				seen[variable] = flag
			}
		}
	}
	for _, args := range [][]string{{"version"}, {"--version"}, {"help"}, {"-h"}, {"--", "sh", "-c", "exit 3"}, {"sh", "-c", "exit 3"}, {"no-such-program"}} {
		code, _ := runCommand(r, nil, args...)
		seen["exit code of: onejob "+strings.Join(args, " ")] = strconv.Itoa(code)
	}
	assertMatchesRecording(t, "commands", seen)

	released := loadRecording[observations](t, "commands")
	assertFlagsAccepted(r, released)
	assertSettings(r, released)
}

// buildFlagValues gives each flag of a command a value that is not its default, nor another flag's.
func buildFlagValues(released observations, name string) observations {
	values := observations{}
	for n, entry := range slices.Sorted(maps.Keys(released)) {
		flag, found := strings.CutPrefix(entry, name+" --")
		if !found {
			continue
		}
		value := "my-" + flag
		switch kind := released[entry]; kind {
		case "":
			value = strconv.FormatBool(!slices.Contains([]string{"default-labels", "agent-update", "lease-guard", "memory-guard"}, flag))
		case "DURATION", "NUMBER":
			value = strconv.Itoa(1000 + n)
		case "URL":
			value = "https://127.0.0.1/" + flag
		case "ADDRESS":
			value = "127.0.0.1:8080"
		case "VERSION":
			value = "2.300.0"
		case "HEX":
			value = strings.Repeat("ab", 32)
		default:
			if choices := strings.Split(kind, "|"); len(choices) > 1 {
				value = choices[len(choices)-1]
			}
		}
		values["--"+flag] = value
	}
	return values
}

func formatPairs(values observations) (all []string) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		all = append(all, name+"="+values[name])
	}
	return all
}

func assertFlagsAccepted(r *fixture.Fixture, released observations) {
	for _, name := range commands {
		flags := buildFlagValues(released, name)
		code, c := runCommand(r, nil, slices.Concat([]string{name}, formatPairs(flags), []string{badFlag})...)
		_, refusal, found := strings.Cut(c.Output(), badFlag)
		if code != 64 || !found {
			r.T.Fatalf("%s exits %d, and must refuse %s with 64", name, code, badFlag)
		}
		for flag := range flags {
			fixture.AssertNotContains(r.T, c.Output(), flag+refusal[:min(len(refusal), 16)])
		}
	}
}

// readSettings asks check for the released settings, and where each came from. They are split into given ones and defaults.
func readSettings(r *fixture.Fixture, released observations, env []string, flags ...string) (given, defaults observations) {
	spec := r.NewSpec()
	spec.AsRoot, spec.Dir, spec.Env = true, r.Agent.Home, slices.Concat(r.Agent.Env(), []string{"ONEJOB_DOCKER_WAIT"}, env)
	spec.Command = slices.Concat(spec.Command, []string{"check"}, flags, []string{badFlag})
	c := r.Run(spec)
	c.AssertExit(64)
	host, _ := os.Hostname()
	given, defaults = observations{}, observations{}
	for line := range strings.Lines(c.Stdout()) {
		row := checkRow.FindStringSubmatch(strings.TrimSuffix(line, "\n"))
		if row == nil || released[row[1]] == "" {
			continue
		}
		name, value, source := row[1], strings.ReplaceAll(row[2], r.Agent.Home, "HOME"), row[3]
		if strings.HasSuffix(name, "_NAME") || strings.HasSuffix(name, "_WORK_DIR") {
			value = regexp.MustCompile(`(^|[-/])`+regexp.QuoteMeta(host)+`(-template|$)`).ReplaceAllString(value, "${1}HOST$2")
			value = randomSuffix.ReplaceAllString(value, "-RANDOM")
		}
		switch {
		case source == "default":
			defaults[name] = value
		case inputName.MatchString(source):
			given[name] = value + " from " + source
		default:
			given[name] = value
		}
	}
	return given, defaults
}

func assertSettings(r *fixture.Fixture, released observations) {
	seen := observations{}
	for _, platform := range sim.Platforms {
		flags := buildFlagValues(released, "check")
		flags["--platform"] = platform
		variables, files := observations{}, observations{}
		for name, flag := range released {
			switch {
			case !strings.HasPrefix(name, "ONEJOB_"):
			case released[name+"_FILE"] != "":
				variables[name] = "my-secret"
			case released[strings.TrimSuffix(name, "_FILE")] != "" && strings.HasSuffix(name, "_FILE"):
				files[name] = flags[flag]
			default:
				variables[name] = flags[flag]
			}
		}
		chosen := []string{"ONEJOB_PLATFORM=" + platform}
		ways := map[string]observations{}
		_, ways["default"] = readSettings(r, released, chosen)
		ways["flags"], _ = readSettings(r, released, nil, formatPairs(flags)...)
		ways["variables"], _ = readSettings(r, released, formatPairs(variables))
		ways["files"], _ = readSettings(r, released, append(chosen, formatPairs(files)...))
		for way, settings := range ways {
			for name, value := range settings {
				seen[fmt.Sprintf("%s, %s: %s", platform, way, name)] = value
			}
		}
	}
	assertMatchesRecording(r.T, "settings", seen)
}

// The keys of peers.json are the environments to try.
func TestOtherEntrypointsVariables(t *testing.T) {
	r := fixture.NewParallel(t, sim.PlatformGitHub)
	r.WriteFile("own.crt", "")
	released, seen := loadRecording[observations](t, "commands"), observations{}
	for env := range loadRecording[observations](t, "peers") {
		given, _ := readSettings(r, released, strings.Fields(strings.ReplaceAll(env, "=HOME", "="+r.Agent.Home)))
		delete(given, "ONEJOB_PLATFORM")
		seen[env] = strings.Join(formatPairs(given), "; ")
	}
	assertMatchesRecording(t, "peers", seen)
}
