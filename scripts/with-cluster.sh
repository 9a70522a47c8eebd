#!/usr/bin/env bash
# Runs COMMAND with a one-node Kubernetes cluster, with KUBECONFIG set, then deletes the cluster. Needs root.
# Both run in separate namespaces and cgroups, with no network but the pods' bridge, where COMMAND is 10.88.0.1.
# The cluster has no images, no DNS and no routing to Services but the API's. Import the pods' sandbox as localhost/pause:test.
set -euo pipefail

fail() {
	echo "with-cluster.sh: $1" >&2
	exit "$2"
}
(($# > 0)) || fail "usage: with-cluster.sh COMMAND..." 64
((EUID == 0)) || fail "only root can start a cluster" 64

scripts=$(dirname "$(realpath "$0")")
tools=$(dirname "$scripts")/.tools
PATH=$tools/bin:$PATH:/usr/sbin:/sbin
"$scripts/deploy-tools.sh" "$tools"
missing=()
command -v dockerd >/dev/null || missing+=(docker.io) # it depends on containerd and runc
command -v curl >/dev/null || missing+=(curl)
command -v ip >/dev/null || missing+=(iproute2)
command -v openssl >/dev/null || missing+=(openssl)
command -v tini >/dev/null || missing+=(tini)
if ((${#missing[@]} > 0)); then
	apt-get update -qq || true # an unrelated apt source may be broken
	DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
fi

dir=$(mktemp -d /tmp/onejob-cluster.XXXXXX)
cgroups=()

clean_up() {
	trap '' HUP INT TERM
	jobs -pr | xargs --no-run-if-empty kill -KILL || true # this kills the node's PID 1, and so all its processes
	wait 2>/dev/null
	for cgroup in "${cgroups[@]}"; do
		# A cgroup is busy until its last process has exited.
		for ((attempts = 600; attempts > 0; attempts--)); do
			if find "$cgroup" -depth -type d -delete 2>/dev/null; then continue 2; fi
			sleep 0.1
		done
		echo "with-cluster.sh: cannot delete $cgroup" >&2
	done
	rm -rf --one-file-system "$dir"
}
trap clean_up EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM

add_cgroup() {
	cgroups+=("$1/$(basename "$dir")")
	mkdir "${cgroups[-1]}"
}
if [[ -f /sys/fs/cgroup/cgroup.controllers ]]; then
	add_cgroup /sys/fs/cgroup # in version 2, a cgroup with processes cannot delegate controllers
else
	while IFS=: read -r _ controllers path; do
		[[ $controllers ]] || continue
		parent=/sys/fs/cgroup/${controllers#name=}$path
		add_cgroup "$parent"
		case ,$controllers, in
		*,cpuset,*) cp "$parent"/cpuset.{cpus,mems} "${cgroups[-1]}" ;;
		*,cpu,*) echo 4096 >"${cgroups[-1]}/cpu.shares" ;; # otherwise the node has the CPU weight of one process
		esac
	done </proc/self/cgroup
fi

# Only PID 1 enters the cgroups. The unshare that waits for it could not be moved from inside the namespace, and would
# prevent cgroup v2 from delegating controllers.
# shellcheck disable=SC2016 # the inner shell expands them
enter='while [ "$1" != -- ]; do echo 0 >"$1/cgroup.procs"; shift; done; exec unshare --cgroup "$@"'
setpriv --pdeathsig KILL unshare --mount --net --pid --uts --ipc --kill-child --mount-proc \
	sh -ec "$enter" sh "${cgroups[@]}" -- tini -- "$scripts/cluster-node.sh" "$dir" "$tools/bin/cni" "$@" <&0 &
wait $!
