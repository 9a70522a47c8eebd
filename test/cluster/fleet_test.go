//go:build cluster

package cluster

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

type object = map[string]any

const (
	release   = "ci"
	finalizer = "onejob.test/report"
	// patience only ever ends a failing test.
	patience = 4 * time.Minute
)

// chart is a packaged one under scripts/test-dist.sh.
var chart = cmp.Or(os.Getenv("TEST_CHART"), "../../charts/onejob")

var timeout = "--timeout=" + patience.String()

// fleet is one service behind a private authority, and a namespace for one release of the chart.
// The namespace enforces restricted Pod Security.
type fleet struct {
	*fixture.Fixture
	namespace string
	// values are those of the next install or upgrade.
	values object
}

// each runs a scenario on both services, in parallel with each other and with other tests.
func each(t *testing.T, scenario func(*testing.T, *fleet)) {
	t.Parallel()
	for _, platform := range sim.Platforms {
		t.Run(platform, func(t *testing.T) { scenario(t, newFleet(t, platform)) })
	}
}

var fleets atomic.Int32

func newFleet(t *testing.T, platform string) *fleet {
	t.Parallel()
	options := sim.Options{Address: bridge, TLS: true, Scope: sim.Organization}
	f := &fleet{Fixture: fixture.New(t, platform, options), namespace: fmt.Sprint(platform, "-", fleets.Add(1))}
	f.WaitTimeout = patience
	f.values = object{
		"url": f.Service.URL() + "/", "platform": platform, "image": agentImage(platform, "1"), "arch": runtime.GOARCH,
		"auth": object{"existingSecret": "credential"}, "ca": object{"existingConfigMap": "ca"},
		// By default, each pod asks for a core and gigabytes.
		"resources": object{"requests": object{"cpu": "10m", "memory": "16Mi", "ephemeral-storage": "1Mi"}},
	}
	f.create(
		object{"apiVersion": "v1", "kind": "Namespace", "metadata": object{
			"name": f.namespace, "labels": object{"pod-security.kubernetes.io/enforce": "restricted"},
		}},
		object{"apiVersion": "v1", "kind": "Secret", "metadata": object{"name": "credential"}, "stringData": object{"token": f.Service.Token() + "\n"}},
		object{"apiVersion": "v1", "kind": "ConfigMap", "metadata": object{"name": "ca"}, "data": object{"ours.pem": string(sim.CAPEM())}},
	)
	t.Cleanup(func() {
		if t.Failed() {
			f.describe()
		}
		f.kubectl("delete", "deployments,jobs,pods", "--all", "--grace-period=1", "--wait=false")
	})
	f.kubectl("wait", "--for=create", "serviceaccount/default", "configmap/kube-root-ca.crt", timeout)
	return f
}

func (f *fleet) describe() {
	for _, args := range [][]string{
		{"get", "pods,jobs"},
		{"events", "--types=Warning"},
		{"logs", "--selector=app.kubernetes.io/name=onejob", "--all-containers", "--prefix", "--ignore-errors", "--tail=25"},
	} {
		output, err := f.try(nil, "kubectl", args...)
		f.T.Logf("kubectl %s: %v\n%s", args[0], err, output)
	}
}

func (f *fleet) try(input io.Reader, program string, args ...string) (string, error) {
	return runCommand(input, program, append([]string{"--namespace=" + f.namespace}, args...)...)
}

func (f *fleet) must(output string, err error) string {
	f.T.Helper()
	fixture.Must(f.T, err)
	return output
}

func (f *fleet) kubectl(args ...string) string {
	f.T.Helper()
	return f.must(f.try(nil, "kubectl", args...))
}

func (f *fleet) encode(value any) []byte {
	f.T.Helper()
	data, err := json.Marshal(value)
	fixture.Must(f.T, err)
	return data
}

// create gives the objects' names, each as KIND/NAME.
func (f *fleet) create(objects ...object) []string {
	f.T.Helper()
	list := f.encode(object{"apiVersion": "v1", "kind": "List", "items": objects})
	return strings.Fields(f.must(f.try(bytes.NewReader(list), "kubectl", "create", "--filename=-", "--output=name")))
}

// tryHelm runs "helm install" or "helm upgrade" with the fleet's values.
func (f *fleet) tryHelm(command string, flags ...string) (string, error) {
	file := filepath.Join(f.T.TempDir(), "values.json")
	fixture.Must(f.T, os.WriteFile(file, f.encode(f.values), 0o600))
	return f.try(nil, "helm", append([]string{command, release, chart, "--values=" + file, timeout}, flags...)...)
}

// helm gives the release's notes, once the placeholder is in order.
func (f *fleet) helm(command string) string {
	f.T.Helper()
	notes := f.must(f.tryHelm(command))
	f.untilPlaceholder()
	return notes
}

func (f *fleet) untilPlaceholder() {
	f.T.Helper()
	if !f.IsGitHub() {
		f.kubectl("wait", "jobs", "--selector=app.kubernetes.io/managed-by=Helm", "--for=condition=Complete", timeout)
	}
}

// scale does KEDA's part: it makes Jobs from the ScaledJob's template, and gives their names. It leaves a finalizer
// on their pods, so that each one's report can be read after its deletion.
func (f *fleet) scale(count int) []string {
	f.T.Helper()
	var spec object
	fixture.Must(f.T, json.Unmarshal([]byte(f.kubectl("get", "scaledjob", release, "--output=jsonpath={.spec.jobTargetRef}")), &spec))
	spec["template"].(object)["metadata"].(object)["finalizers"] = []string{finalizer}
	var jobs []object
	for range count {
		jobs = append(jobs, object{"apiVersion": "batch/v1", "kind": "Job", "metadata": object{"generateName": release + "-"}, "spec": spec})
	}
	return f.create(jobs...)
}

// wantComplete waits for Jobs to end, checks that each is Complete, and counts the outcomes in their pods' reports.
func (f *fleet) wantComplete(jobs ...string) map[string]int {
	f.T.Helper()
	f.kubectl(append([]string{"wait", "--for=condition=Complete", timeout}, jobs...)...)
	outcomes := map[string]int{}
	for _, pod := range f.podsOf(jobs...) {
		var report struct{ Outcome string }
		fixture.Must(f.T, json.Unmarshal([]byte(pod.Status.ContainerStatuses[0].State.Terminated.Message), &report))
		outcomes[report.Outcome]++
	}
	return outcomes
}

// wantNothingLeft waits until the namespace has nothing of the release, or of its hooks.
func (f *fleet) wantNothingLeft() {
	f.T.Helper()
	const kinds = "scaledjobs,triggerauthentications,deployments,jobs,pods,secrets,serviceaccounts,roles,rolebindings"
	f.kubectl("wait", kinds, "--selector=app.kubernetes.io/name=onejob", "--for=delete", timeout)
}

// wantEmptyPool waits until the service holds nothing but Azure's placeholder.
func (f *fleet) wantEmptyPool() {
	f.T.Helper()
	var want []string
	if !f.IsGitHub() {
		want = append(want, f.placeholderName())
	}
	f.WaitUntil("the pool to empty", func() bool { return f.Service.RecordCount() <= len(want) })
	f.AssertPool(want...)
}

func (f *fleet) placeholderName() string { return f.namespace + "-" + release + "-placeholder" }
