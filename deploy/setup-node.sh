#!/usr/bin/env bash
# Installs the checkout that `ray up` has copied to this machine.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/..")

# A new cloud machine is still setting up its package sources.
if command -v cloud-init >/dev/null; then cloud-init status --wait >/dev/null || true; fi
EXTRAS=aws "$checkout/scripts/setup.sh"

# `ray up`, `ray down` and `ray exec` expect `ray` in an interactive login shell.
line="source $(printf %q "$checkout/deploy/environment.sh")"
for profile in ~/.bashrc ~/.profile; do
  grep -qsxF "$line" "$profile" || printf '\n%s\n' "$line" >>"$profile"
done
