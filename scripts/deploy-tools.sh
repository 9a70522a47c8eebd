#!/usr/bin/env bash
# Installs the executables that test/deploy and test/cluster run into DIR/bin, from conda-forge and the system's apt archive.
# It needs no root, and changes nothing outside DIR but micromamba's cache.
set -euo pipefail

dir=$(realpath -m "${1:?usage: deploy-tools.sh DIR}")

# A separate environment, because micromamba rejects a prefix that contains other files.
environment=$dir/deploy-environment
packages=(kubernetes-{server,node,client}"=1.34" etcd kubernetes-helm=4 docker-compose actionlint=1.7)
executables=(kube-{apiserver,controller-manager,scheduler} kubelet kubectl etcd helm docker-compose actionlint)

# Unpacked and not installed, which would start a Prometheus and replace the system's busybox.
unpacked=$dir/deploy-debs
debs=(busybox-static containernetworking-plugins prometheus)

# has_packages DIR PACKAGE... succeeds if an earlier run installed exactly these packages in DIR.
has_packages() { [[ -f $1/packages && $(<"$1/packages") == "${*:2}" ]]; }

if ! has_packages "$environment" "${packages[@]}"; then
	rm -rf "$environment"
	micromamba create --yes --quiet --prefix "$environment" --override-channels --channel conda-forge "${packages[@]}"
	echo "${packages[*]}" >"$environment/packages"
fi

if ! has_packages "$unpacked" "${debs[@]}"; then
	rm -rf "$unpacked"
	mkdir -p "$unpacked/apt/lists/partial"
	(
		cd "$unpacked/apt"
		apt=(-qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)")
		apt-get "${apt[@]}" update || true # an unrelated apt source may be broken
		apt-get "${apt[@]}" download "${debs[@]}"
		apt-get "${apt[@]}" download promtool 2>/dev/null || true # a separate package after Debian 12
		for deb in *.deb; do dpkg-deb --extract "$deb" ..; done
	)
	rm -rf "$unpacked/apt"
	echo "${debs[*]}" >"$unpacked/packages"
fi

mkdir -p "$dir/bin"
for executable in "${executables[@]}"; do
	ln -sfr "$environment/bin/$executable" "$dir/bin/$executable"
done
find "$unpacked" -type f \( -path '*/bin/busybox' -o -path '*/bin/promtool' \) -exec ln -sfrt "$dir/bin" {} +
ln -sfrn "$unpacked/usr/lib/cni" "$dir/bin/cni"
