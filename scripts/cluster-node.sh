#!/usr/bin/env bash
# Runs in the namespaces that with-cluster.sh creates: sets up a node, starts Kubernetes on it, and runs COMMAND.
set -euo pipefail

if (($# < 3 || PPID != 1)) || [[ $1 != /tmp/onejob-cluster.* ]]; then
	echo "cluster-node.sh: it replaces /run and /sys, so only with-cluster.sh may start it" >&2
	exit 64
fi
dir=$1 plugins=$2
shift 2
address=10.88.0.1
api_service=10.96.0.1 # nothing routes to Services, so the node itself has the address of this one
state_dir=/run/cluster

isolate_from_host() {
	for path in /run /var/lib /var/log; do mount -t tmpfs tmpfs "$path"; done
	mkdir "$state_dir" {"$dir",/var/lib}/kubelet
	mount --bind "$dir/kubelet" /var/lib/kubelet

	local unified=false
	if [[ -f /sys/fs/cgroup/cgroup.controllers ]]; then unified=true; fi
	umount --recursive --lazy /sys
	mount -t sysfs -o ro sysfs /sys
	# After a new mount, the root of each hierarchy is the cgroup of this process.
	if $unified; then
		mount -t cgroup2 cgroup2 /sys/fs/cgroup
		mkdir /sys/fs/cgroup/node
		for pid in 1 $$; do echo "$pid" >/sys/fs/cgroup/node/cgroup.procs; done
		sed -E 's/\w+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
	else
		mount -t tmpfs tmpfs /sys/fs/cgroup
		while IFS=: read -r _ controllers _; do
			[[ $controllers ]] || continue
			mount --mkdir -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
		done </proc/self/cgroup
	fi

	# Only the sysctls in net are namespaced, so the others are read-only.
	mount --bind /proc/sys/net /proc/sys/net
	mount --rbind /proc/sys /proc/sys
	mount -o remount,bind,ro /proc/sys
	# The kubelet exits if it cannot set these sysctls, so files with the expected values are mounted over them.
	for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
		kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
		local path=${setting%=*}
		echo "${setting#*=}" >"$state_dir/${path##*/}"
		mount --bind "$state_dir/${path##*/}" "/proc/sys/$path"
	done
	mount --make-rshared /

	ip link set lo up
	ip link add cni0 address 02:00:00:00:00:01 type bridge # fixed, or it would change when pods are added or removed
	ip address add "$address/16" dev cni0
	ip address add "$api_service/32" dev cni0
	ip link set cni0 up
}

write_configuration() {
	mkdir cni
	# One certificate and one token are shared by all components.
	openssl req -x509 -newkey rsa:2048 -nodes -days 7 -subj /CN=cluster -keyout key -out certificate \
		-addext "subjectAltName=IP:127.0.0.1,IP:$address,IP:$api_service,DNS:localhost" 2>/dev/null
	local token
	token=$(openssl rand -hex 16)
	echo "$token,admin,admin,system:masters" >tokens
	install -m 600 /dev/stdin kubeconfig <<-EOF
		apiVersion: v1
		kind: Config
		clusters: [{name: test, cluster: {server: "https://127.0.0.1:443", certificate-authority: $state_dir/certificate}}]
		users: [{name: test, user: {token: "$token"}}]
		contexts: [{name: test, context: {cluster: test, user: test}}]
		current-context: test
	EOF
	cat >cni/10-bridge.conflist <<-EOF
		{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
		  "ipam": {"type": "host-local", "subnet": "${address%.*}.0/16", "dataDir": "$state_dir/addresses",
		    "routes": [{"dst": "$api_service/32"}]}}]}
	EOF
	cat >containerd.toml <<-EOF
		version = 2
		root = "$dir/containerd"
		disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs",
		  "io.containerd.snapshotter.v1.btrfs", "io.containerd.snapshotter.v1.devmapper", "io.containerd.snapshotter.v1.zfs"]
		[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "localhost/pause:test"
		restrict_oom_score_adj = true
		disable_apparmor = true
		disable_hugetlb_controller = true
		cni = {bin_dir = "$plugins", conf_dir = "$state_dir/cni"}
	EOF
	cat >kubelet.yaml <<-EOF
		apiVersion: kubelet.config.k8s.io/v1beta1
		kind: KubeletConfiguration
		address: 127.0.0.1
		authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
		authorization: {mode: AlwaysAllow}
		tlsCertFile: $state_dir/certificate
		tlsPrivateKeyFile: $state_dir/key
		containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
		cgroupDriver: cgroupfs
		failSwapOn: false
		oomScoreAdj: 0
		makeIPTablesUtilChains: false
		resolvConf: ""
		clusterDNS: [$address] # no server listens there, but without one each pod gets a warning
		volumePluginDir: $state_dir/volume-plugins
		evictionHard: {memory.available: 10Mi, nodefs.available: 0%, imagefs.available: 0%}
		imageGCHighThresholdPercent: 100
		imageGCLowThresholdPercent: 99
	EOF
}

start_daemon() { "$@" >"/var/log/$1.log" 2>&1 & }

# wait_until COMMAND... retries COMMAND until it succeeds, with a timeout of 180 seconds.
wait_until() {
	local deadline=$((SECONDS + 180))
	until "$@" >/var/log/wait_until.log 2>&1; do
		if ((SECONDS > deadline)); then
			tail -n 15 /var/log/*.log >&2
			echo "cluster-node.sh: the cluster did not start: $*" >&2
			exit 69
		fi
		sleep 0.5
	done
}

start_kubernetes() {
	start_daemon containerd --config containerd.toml
	start_daemon etcd --data-dir etcd
	start_daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$address" --secure-port 443 \
		--tls-cert-file certificate --tls-private-key-file key --token-auth-file tokens --authorization-mode RBAC \
		--service-account-issuer https://cluster.test --service-account-key-file key --service-account-signing-key-file key \
		--service-cluster-ip-range 10.96.0.0/24 --kubelet-preferred-address-types Hostname --allow-privileged
	wait_until kubectl get --raw /readyz
	start_daemon kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 --node-monitor-grace-period 5m \
		--root-ca-file certificate --service-account-private-key-file key --flex-volume-plugin-dir volume-plugins
	start_daemon kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
	# Under this name, "kubectl logs" reaches the kubelet on loopback.
	start_daemon kubelet --kubeconfig kubeconfig --config kubelet.yaml --node-ip "$address" --hostname-override localhost
	wait_until kubectl wait --for condition=Ready node/localhost
	wait_until kubectl get serviceaccount default
}

export KUBECONFIG=$state_dir/kubeconfig KUBECACHEDIR=$state_dir/cache
unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY CONTAINERD_ADDRESS
isolate_from_host
(
	cd "$state_dir"
	write_configuration
	start_kubernetes
)
exec "$@"
