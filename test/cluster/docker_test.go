//go:build cluster

package cluster

import (
	"testing"

	"onejob/test/harness/fixture"
)

func (f *fleet) enableDocker() {
	f.kubectl("label", "namespace", f.namespace, "pod-security.kubernetes.io/enforce=privileged", "--overwrite")
	// The image has no iptables.
	f.values["docker"] = object{"enabled": true, "image": dockerImage, "args": []string{"--bridge=none", "--iptables=false", "--ip6tables=false"}}
}

func TestDockerSidecarOutlivesADrainingAgent(t *testing.T) {
	each(t, func(t *testing.T, f *fleet) {
		f.enableDocker()
		f.helm("install")
		// It binds what the agents bind for a job that runs in a container.
		draining := f.startJob(`
			echo from the workspace >note
			echo a new tool >/opt/hostedtoolcache/new
			tar -c -C / bin/busybox | docker import - step
			docker run --rm --network none -v "$PWD:/work" -v "$(ls -d /azp/externals /home/runner/externals 2>/dev/null):/externals" \
				-v /opt/hostedtoolcache:/tools -v /var/run/docker.sock:/socket step \
				/bin/busybox sh -c 'test -S /socket && cat /work/note /externals/node/version /tools/preinstalled /tools/new'`)
		f.kubectl("delete", "pod", draining.pod.Metadata.Name, "--wait=false")
		f.untilStopping(draining.pod)
		fixture.AssertContains(t, draining.finish().Log, "from the workspace\nthe agent's own\nthe image's tool\na new tool\n")
	})
}
