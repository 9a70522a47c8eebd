#!/bin/sh
# Installs the packages of the default images, or the additional packages of the full images. Patterns match the packages whose names
# differ between releases of Debian and Ubuntu.
set -eu

# A name that is only referenced by another package, as many libicu versions are by PowerShell, is virtual and cannot be installed.
build_apt_pattern() { echo "?and(?name(^$1\$),?not(?virtual))"; }

case ${1-} in
default)
	# The agents. Azure's update script uses ping to sleep.
	set -- ca-certificates libkrb5-3 zlib1g "$(build_apt_pattern 'libicu[0-9]+')" iputils-ping procps
	# Checkouts, downloads, caches and archives.
	set -- "$@" git git-lfs openssh-client curl wget jq gpg gpg-agent bzip2 unzip xz-utils zip zstd
	# The setup actions and tasks, and the builds of Node.js, Python and Ruby that they download. gpg depends on readline.
	set -- "$@" lsb-release netbase tzdata libatomic1 libsqlite3-0 libyaml-0-2
	;;
full)
	set -- sudo build-essential pkg-config docker.io
	# Newer releases have separate packages for these.
	for component in cli buildx compose-v2; do set -- "$@" "$(build_apt_pattern "docker-$component")"; done
	;;
*)
	echo "usage: packages.sh default|full" >&2
	exit 64
	;;
esac

apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@"
rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
