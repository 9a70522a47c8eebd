#!/bin/sh
# Prints the cache's size to the job's log.
echo "The cache holds $(du -sk "$CACHE_DIR" | cut -f1) KiB."
