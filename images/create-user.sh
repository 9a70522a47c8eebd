#!/bin/sh
# Creates the jobs' user with uid 1001, its home, and the agent's directory.
set -eu

user=${1:?usage: create-user.sh USER AGENT_DIR}
agent_dir=${2:?usage: create-user.sh USER AGENT_DIR}
home=/home/$user

useradd --uid 1001 --user-group --no-create-home --shell /bin/bash "$user"

# Mode 755 lets a container run under any other uid too.
umask 022
mkdir -p "$home"
cd "$home"

# A new volume inherits the owner of its mount point. Docker creates a missing mount point, and its parents, as root.
mkdir -p "$agent_dir/_diag" \
	.npm .cache/yarn .yarn/berry/cache .local/share/pnpm/store .bun/install/cache .cache/ms-playwright \
	go/pkg/mod .cache/go-build \
	.cache/pip .cache/uv .cache/pypoetry \
	.m2/repository .gradle/caches .gradle/wrapper .ivy2/cache .cache/coursier \
	.nuget/packages \
	.cargo/registry .cargo/git \
	.cache/composer .cache/ccache .cache/sccache

chown -R "$user:$user" "$home" "$agent_dir"
