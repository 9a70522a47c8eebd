package compat

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"onejob/supervisor/config"
	"onejob/supervisor/provider/driver"
)

var profiles = []driver.Profile{{Name: "github", BinDir: "bin", ListenerName: "Runner.Listener"}, {Name: "azure", BinDir: "bin", ListenerName: "Agent.Listener"}}

// inImage makes the working directory hold an agent with its launcher, and a run.sh of the user's own.
func inImage(t *testing.T) {
	t.Chdir(t.TempDir())
	err := errors.Join(os.Mkdir("bin", 0o755), os.Mkdir("scripts", 0o755))
	for _, file := range []string{"bin/Runner.Listener", "run.sh", "scripts/run.sh"} {
		err = errors.Join(err, os.WriteFile(file, nil, 0o644))
	}
	if err != nil {
		t.Fatal(err)
	}
}

// argv splits at spaces, up to a shell's -c: the rest is then its script.
func argv(line string) []string {
	shell, script, found := strings.Cut(line, "c | ")
	if !found {
		return strings.Fields(line)
	}
	return append(strings.Fields(shell+"c"), strings.Split(script, " | ")...)
}

func TestEachPlainSpellingOfTheLauncherIsRecognised(t *testing.T) {
	inImage(t)
	t.Setenv("JIT", "BLOB")
	for line, want := range map[string]string{
		"./run.sh": "", "bash run.sh": "", "/bin/sh -e ./run.sh --once": "--once", "/usr/bin/env bash run.sh": "", "/azp/run-docker.sh": "",
		"dumb-init -- ./run.sh": "", "/tini -g -- bash ./run.sh": "", "bin/runsvc.sh": "", "./bin/Runner.Listener run --startuptype service": "",
		"bash -lc | exec ./run.sh": "", "bash -eo pipefail -c | bash run.sh\n": "", "sh -c | cd scripts/.. && ./run.sh": "",
		"sh -c | RUNNER_ALLOW_RUNASROOT=1 ./run.sh": "", "sh -c | ./run.sh; echo --jitconfig over": "", "sh -c | cd bin\n./Runner.Listener run": "",

		"./run.sh --jitconfig BLOB":                       "--jitconfig BLOB",
		"bash run.sh --once --jitconfig=BLOB":             "--once --jitconfig=BLOB",
		"sh -c | ./run.sh \\\n --jitconfig \"${JIT}\"":    "--jitconfig BLOB",
		"sh -c | ./run.sh --jitconfig 'BLOB'":             "--jitconfig BLOB",
		"sh -c | ./run.sh --jitconfig $1 | sh | BLOB":     "--jitconfig BLOB",
		`sh -c | ./run.sh "$@" | -- | --jitconfig | BLOB`: "--jitconfig BLOB",
	} {
		if got, found := FindLauncher(argv(line), profiles); !found || strings.Join(got.Flags, " ") != want {
			t.Errorf("%q: found %t with %q, want %q", line, found, got.Flags, want)
		}
	}
}

func TestAWarningSaysThatWhatFollowsTheLauncherIsNotRun(t *testing.T) {
	inImage(t)
	for line, want := range map[string]bool{
		"bash -c | ./run.sh; cleanup": true, "bash -c | cd . && ./run.sh --once && cleanup": true, "bash -c | ./run.sh\ncleanup": true,
		"bash -c | ./run.sh||cleanup": true, "bash -c | ./run.sh|tee log": true, "bash -c | sh -c './run.sh'; cleanup": true,
		"./run.sh --once": false, "bash -c | cd . && ./run.sh;": false, "bash -c | ./run.sh 2>&1": false, "bash -c | ./run.sh --name 'a;b'": false,
	} {
		l, _ := FindLauncher(argv(line), profiles)
		in := config.NewInput(nil, nil, nil)
		l.ApplyTo(in)
		if warnings := fmt.Sprint(in.Warnings); len(in.Warnings) == 0 || strings.Contains(warnings, "ONEJOB_AFTER_HOOK") != want {
			t.Errorf("%q warns %q; want the rest mentioned: %t", line, warnings, want)
		}
	}
}

func TestAnyOtherCommandIsNamedWithoutItsArguments(t *testing.T) {
	inImage(t)
	for line, want := range map[string]string{
		"./start.sh --token SECRET": "./start.sh",
		"bash start.sh":             "bash start.sh",
		"bash scripts/run.sh":       "bash scripts/run.sh",
		"env":                       "env",
		"bash -c | T=SECRET ./config.sh SECRET && ./run.sh": "bash -c './config.sh ...'",
		"bash -c | T=$(./fetch) ./run.sh":                   "bash -c './run.sh ...'",
		"bash":                                              "", "/bin/sh -i": "", "bash --login": "", "bash -c": "", "sh -c | ./prepare && exec /usr/local/bin/onejob": "",
	} {
		_, found := FindLauncher(argv(line), profiles)
		if got := DescribeCommand(argv(line)); found || got != want {
			t.Errorf("%q: launcher %t, named %q, want %q", line, found, got, want)
		}
	}
}

func FuzzCommand(f *testing.F) {
	f.Add("bash -c | cd x && A=1 exec ./run.sh --jitconfig \"$1\" | a | b")
	f.Fuzz(func(t *testing.T, line string) {
		if words := argv(line); len(words) > 0 {
			DescribeCommand(words)
			if l, found := FindLauncher(words, profiles); found && (l.executable == "" || slices.ContainsFunc(l.env, func(entry string) bool { return !strings.Contains(entry, "=") })) {
				t.Errorf("%q gave %+v", line, l)
			}
		}
	})
}

func TestStartsAgent(t *testing.T) {
	inImage(t)
	for name, script := range map[string]string{
		"start.sh":   "cd /runner\n./config.sh --token \"$MY_TOKEN\"\n",
		"wrapper.sh": "# replaces run.sh\nexec /usr/local/bin/onejob\n",
		"build.sh":   "./dry-run.sh\n",
	} {
		if err := os.WriteFile(name, []byte(script), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	for line, expected := range map[string]bool{
		"sh -c | ./config.sh --url U --token T && ./run.sh": true,
		"sh -c | setup; bin/Agent.Listener run":             true,
		"./start.sh":                                        true,
		"tini -- bash start.sh":                             true,
		"sh -c | ./start.sh;true":                           true,
		"./wrapper.sh":                                      false,
		"./build.sh":                                        false,
		"cat /dev/zero":                                     false,
	} {
		if actual := StartsAgent(argv(line)); actual != expected {
			t.Errorf("StartsAgent(%q) = %t, expected %t", line, actual, expected)
		}
	}
}
