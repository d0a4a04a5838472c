# shellcheck shell=bash
# Sourced by the scripts here, since each command of `ray up` gets a new shell.
PATH=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")/.venv/bin:$PATH
export PATH
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off
# Machines that were set up on different days may differ in Python's patch version.
export RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor
