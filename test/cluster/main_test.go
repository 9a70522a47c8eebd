//go:build cluster

// Package cluster installs the chart with Helm on a real kubelet, against the simulator and the stand-in agents.
// Run it with "make test-cluster". No KEDA runs: the tests make Jobs from the installed ScaledJob, as KEDA would.
package cluster

import (
	"bytes"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"

	"onejob/test/harness"
)

// kubeconfig and bridge are those of scripts/with-cluster.sh.
const kubeconfig = "/run/cluster/kubeconfig"

var bridge = netip.MustParseAddr("10.88.0.1")

func TestMain(m *testing.M) {
	defer harness.Cleanup()
	if err := prepareCluster(); err != nil {
		panic(err)
	}
	m.Run()
}

func prepareCluster() error {
	if os.Getenv("KUBECONFIG") != kubeconfig {
		return fmt.Errorf("KUBECONFIG is not %s; these tests run only under scripts/with-cluster.sh", kubeconfig)
	}
	if err := importImages(); err != nil {
		return err
	}
	if _, err := runCommand(nil, "kubectl", "create", "--filename=testdata/keda.yaml"); err != nil {
		return err
	}
	_, err := runCommand(nil, "kubectl", "wait", "--for=condition=Established", "--filename=testdata/keda.yaml")
	return err
}

// runCommand gives a program's output. Its error holds all that the program printed.
func runCommand(input io.Reader, program string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	command := exec.Command(program, args...)
	command.Stdin, command.Stdout, command.Stderr = input, &stdout, &stderr
	if err := command.Run(); err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s%s", program, strings.Join(args, " "), err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), nil
}
