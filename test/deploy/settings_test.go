package deploy

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func buildOnejob(t *testing.T) string {
	binary := filepath.Join(t.TempDir(), "onejob")
	if output, err := exec.Command("go", "-C", repository, "build", "-o", binary, "./cmd/onejob").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return binary
}

func TestOnejobKnowsEveryNameInTheExamples(t *testing.T) {
	binary := buildOnejob(t)
	help := func(command string) []string {
		text, err := exec.Command(binary, command, "--help").Output()
		must(t, err)
		return regexp.MustCompile(`[\w-]+`).FindAllString(string(text), -1)
	}
	settings := append(help("run"), "ONEJOB_IMAGE") // a build argument
	variable := regexp.MustCompile(`ONEJOB_[A-Z0-9_]+`)
	commandLine := regexp.MustCompile("onejob (run|check-queue|check|sweep|status|install)((?:\\\\\n|[^\n`])*)")
	flag := regexp.MustCompile(`--[\w-]+`)

	for _, path := range slices.Concat(glob(t, examples+"/*.*"), glob(t, examples+"/*/Dockerfile"),
		glob(t, repository+"/images/*/Dockerfile"), glob(t, chart+"/templates/*"),
		glob(t, repository+"/docs/deployment.md"), glob(t, repository+"/docs/kubernetes.md")) {
		text := read(t, path)
		for _, name := range variable.FindAllString(text, -1) {
			if !slices.Contains(settings, name) {
				t.Errorf("%s: there is no setting %s", path, name)
			}
		}
		for _, line := range commandLine.FindAllStringSubmatch(text, -1) {
			for _, name := range flag.FindAllString(line[2], -1) {
				if !slices.Contains(help(line[1]), name) {
					t.Errorf("%s: onejob %s has no flag %s", path, line[1], name)
				}
			}
		}
	}
}

// launch is how an example starts onejob.
type launch struct{ env, args []string }

func (l *launch) set(name string, value node) {
	text := value.String()
	if text == "" || strings.HasPrefix(text, "${") || strings.HasPrefix(text, "[") {
		return // the operator fills it in
	}
	l.env = append(l.env, name+"="+text)
}

func (l *launch) setAll(settings node) {
	fields, _ := settings.value.(object)
	for name, value := range fields {
		l.set(name, node{value})
	}
}

func launchOf(container node, args string) launch {
	var l launch
	l.setAll(container.at("environment"))
	for _, variable := range container.at("env").list() {
		l.set(variable.at("name").String(), variable.at("value"))
	}
	for _, arg := range container.at(args).list() {
		l.args = append(l.args, arg.String())
	}
	return l
}

func launches(t *testing.T) map[string]launch {
	all := map[string]launch{}
	for name, pod := range podSpecs(t) {
		if pod.at("containers.0.name").String() == "pending" {
			continue // a script
		}
		l := launchOf(pod.at("containers.0"), "args")
		// The test mounts no volume, takes no fixed port, and has no container to clean.
		l.env = append(l.env, "KUBERNETES_SERVICE_HOST=127.0.0.1", "ONEJOB_TOKEN_FILE=", "ONEJOB_CA_FILE=", "ONEJOB_LISTEN=off", "ONEJOB_CLEAN=false")
		all["pod "+name] = l
	}
	for _, job := range containerAppsJobs(t) {
		all["container app "+job.at("name").String()] = launchOf(job.at("properties.template.containers.0"), "args")
	}
	for name, service := range example(t, "compose.yaml")[0].at("services").value.(object) {
		for _, platform := range []string{"github", "azure"} {
			l := launchOf(node{service}, "command")
			l.set("ONEJOB_PLATFORM", node{platform})
			l.set("ONEJOB_CLEAN", node{"false"}) // the test has no container to clean
			all["compose "+name+" on "+platform] = l
		}
	}
	return all
}

// A server that refuses the token shows that onejob got past its settings.
func TestOnejobAcceptsEachExamplesSettingsWithoutAWarning(t *testing.T) {
	binary := buildOnejob(t)
	for name, l := range launches(t) {
		t.Run(name, func(t *testing.T) {
			var asked atomic.Bool
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				asked.Store(true)
				w.Header().Set("Content-Type", "application/json")
				w.WriteHeader(http.StatusUnauthorized)
				_, _ = w.Write([]byte(`{"message": "Bad credentials"}`))
			}))
			defer server.Close()
			if len(l.args) == 0 {
				l.args = []string{"check"} // it reads the settings of run, and starts nothing
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			command := exec.CommandContext(ctx, binary, l.args...)
			command.Dir = t.TempDir()
			command.Env = slices.Concat(
				[]string{"PATH=" + os.Getenv("PATH"), "ONEJOB_PLATFORM=github", "RUNNER_ALLOW_RUNASROOT=1", "AGENT_ALLOW_RUNASROOT=1"},
				l.env, []string{"ONEJOB_URL=" + server.URL + "/my-org", "ONEJOB_TOKEN=refused", "ONEJOB_AGENT_DIR=" + command.Dir})
			output, err := command.CombinedOutput()

			exit, _ := errors.AsType[*exec.ExitError](err)
			warned := regexp.MustCompile(`warn +settings|level=WARN`).Match(output)
			if exit == nil || exit.ExitCode() != 77 || !asked.Load() || warned {
				t.Errorf("%q with %q: %v, want exit 77 and no warning\n%s", l.args, l.env, err, output)
			}
		})
	}
}
