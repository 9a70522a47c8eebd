#!/bin/sh
# Fails unless the disk has enough free space for a job.
set -eu
free=$(df -Pm . | awk 'NR == 2 { print $4 }')
if [ "$free" -lt "${NEEDED_MIB:-10240}" ]; then
  echo "only $free MiB of disk are free" >&2
  exit 1
fi
