#!/bin/sh
# Appends each run's report to a JSON Lines file.
set -eu
printf '%s\n' "$ONEJOB_REPORT" >>"${REPORTS_FILE:-/reports/runs.jsonl}"
