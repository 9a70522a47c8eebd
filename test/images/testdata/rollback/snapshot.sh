#!/bin/bash
# Prints "PATH<tab>ATTRIBUTE<tab>VALUE" for every path, except those in the kernel's file systems and in the test's volumes.
# Only the files that this user owns or can write to are hashed. usage: snapshot.sh SHARED_DIR
set -euo pipefail

find_paths() {
	# The runner creates and deletes the chunks of this job's log while find runs. An earlier job's chunks are older than .runner.
	find / /dev/shm /dev/mqueue -ignore_readdir_race \
		'(' -path /proc -o -path /sys -o -path /dev -o -path /toolchains -o -path /packages -o -path "$shared_dir" ')' -prune -o \
		'(' -path "$HOME/_diag/blocks/*" -o -path "$HOME/_diag/pages/*" ')' '(' -newer ~/.runner -o ! -readable ')' -o \
		'(' -type d ! -readable -prune -o -true ')' "$@"
}

shared_dir=$1
find_paths -printf '%p\ttype\t%y\n%p\tmode\t%m\n%p\towner\t%U:%G\n%p\tmtime\t%T@\n' -type l -printf '%p\ttarget\t%l\n'
# A mounted socket has the directory entry of a regular file, and size 0.
find_paths -type f -size +0c '(' -uid "$UID" -o -writable ')' -readable -print0 |
	xargs --null md5sum | sed -E 's/^(\S+)  (.*)/\2\tcontent\t\1/'
