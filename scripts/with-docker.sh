#!/usr/bin/env bash
# Runs COMMAND with DOCKER_HOST set to a private Docker daemon, then stops that daemon and deletes its files.
# Needs root. The daemon creates no bridge and no firewall rule, so containers use --network host or none.
set -euo pipefail

fail() {
	echo "with-docker.sh: $1" >&2
	exit "$2"
}
(($# > 0)) || fail "usage: with-docker.sh COMMAND..." 64
((EUID == 0)) || fail "only root can start a Docker daemon" 64

PATH=$PATH:/usr/sbin:/sbin
missing=()
command -v dockerd >/dev/null && command -v docker >/dev/null || missing+=(docker.io)
command -v debootstrap >/dev/null || missing+=(debootstrap)
if ((${#missing[@]} > 0)); then
	apt-get update -qq || true # an unrelated apt source may be broken
	DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
fi

# Not under TMPDIR, because a socket's path must be short.
dir=$(mktemp -d /tmp/onejob-docker.XXXXXX)
cgroup=$(basename "$dir")
daemon_pid=

is_daemon_running() { [[ $daemon_pid ]] && kill -0 "$daemon_pid" 2>/dev/null; }

clean_up() {
	trap '' HUP INT TERM
	if is_daemon_running; then
		docker ps --quiet | xargs --no-run-if-empty docker rm --force >/dev/null || true
		kill "$daemon_pid" || true
		for ((attempts = 600; attempts > 0; attempts--)); do
			is_daemon_running || break
			sleep 0.1
		done
		if is_daemon_running; then kill -KILL "$daemon_pid"; fi
	fi
	find /sys/fs/cgroup -depth -type d -path "*/$cgroup*" -delete 2>/dev/null || true
	rm -rf --one-file-system "$dir"
}
trap clean_up EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM

export DOCKER_HOST=unix://$dir/docker.sock
unset DOCKER_CONTEXT DOCKER_TLS_VERIFY
echo '{}' >"$dir/daemon.json"
# The daemon's mounts are removed with its namespace. Hiding the host's containerd socket makes it start a private containerd.
setpriv --pdeathsig TERM unshare --mount \
	sh -c 'mkdir -p /run/containerd && mount -t tmpfs tmpfs /run/containerd && exec "$@"' sh \
	dockerd --host "$DOCKER_HOST" --config-file "$dir/daemon.json" --pidfile "$dir/dockerd.pid" \
	--data-root "$dir/data" --exec-root "$dir/exec" --exec-opt native.cgroupdriver=cgroupfs --cgroup-parent "$cgroup" \
	--bridge none --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false >"$dir/dockerd.log" 2>&1 &
daemon_pid=$!

deadline=$((SECONDS + 120))
until docker version >/dev/null 2>&1; do
	if ! is_daemon_running || ((SECONDS > deadline)); then
		tail -n 30 "$dir/dockerd.log" >&2
		fail "the Docker daemon did not start" 69
	fi
	sleep 0.2
done

"$@"
