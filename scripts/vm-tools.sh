#!/usr/bin/env bash
# Installs QEMU, and unpacks Debian's kernel and BusyBox for amd64 and arm64 into DIR/ARCH, unless they are there already.
# The kernels are never installed, and apt uses separate lists, so this machine's boot configuration and architectures are unchanged.
set -euo pipefail

dir=$(realpath -m "${1:?usage: vm-tools.sh DIR}")
PATH=$PATH:/usr/sbin:/sbin

missing=()
for requirement in qemu-system-x86_64:qemu-system-x86 qemu-system-aarch64:qemu-system-arm mke2fs:e2fsprogs dockerd:docker.io runc:runc; do
	command -v "${requirement%:*}" >/dev/null || missing+=("${requirement#*:}")
done
if ((${#missing[@]} > 0)); then
	apt-get update -qq || true # an unrelated apt source may be broken
	DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
fi

[[ -d $dir/amd64 && -d $dir/arm64 ]] && exit
mkdir -p "$dir"
temp_dir=$(mktemp -d "$dir/unpacking.XXXXXX")
trap 'rm -rf "$temp_dir"' EXIT
cd "$temp_dir"
mkdir -p lists/partial
apt=(-o "Dir::State::Lists=$temp_dir/lists" -o "Dir::Cache=$temp_dir" -o APT::Architectures::=amd64 -o APT::Architectures::=arm64
	-o Acquire::Languages=none -o Acquire::Retries=3 -o "APT::Sandbox::User=$(id -un)")
apt-get "${apt[@]}" update -qq || true

for arch in amd64 arm64; do
	kernel=$(apt-cache "${apt[@]}" depends "linux-image-cloud-$arch:$arch" | awk '$1 == "Depends:" { print $2; exit }') || true
	if [[ -z $kernel ]]; then
		echo "vm-tools.sh: apt has no package linux-image-cloud-$arch. The virtual machines need Debian's archive." >&2
		exit 69
	fi
	apt-get "${apt[@]}" download -qq "${kernel%:*}:$arch" "busybox-static:$arch"
	for package in ./*_"$arch".deb; do dpkg-deb --extract "$package" unpacked; done
	mkdir "$arch"
	mv unpacked/boot/vmlinuz-* "$arch/kernel"
	find unpacked -type f -name busybox -path '*/bin/*' -exec mv {} "$arch" \;
	rm -rf unpacked "${dir:?}/$arch"
	mv "$arch" "$dir"
done
