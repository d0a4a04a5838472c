#!/usr/bin/env bash
# start-ray.sh head [FLAG...] | worker HEAD [FLAG...]. Compose and both cluster files start Ray through this.
set -euo pipefail
source "$(dirname "$0")/environment.sh"

# A head asks cloud metadata services about itself unless it finds this file. `ray up` writes a real one.
[[ -e ~/ray_bootstrap_config.yaml ]] || echo '{}' >~/ray_bootstrap_config.yaml
ulimit -n "$(ulimit -Hn)"
# Chunks and weights go through Redis, so the object store can be small.
flags=(--object-store-memory 400000000 --disable-usage-stats)
if [[ -n ${SSH_CONNECTION-} ]]; then
  # The address at which `ray up` reached this machine. Ray would take the one that leads to the internet, if any.
  read -r _ _ address _ <<<"$SSH_CONNECTION"
  flags+=(--node-ip-address "$address")
fi

if [[ $1 == head ]]; then
  # With no CPU on offer, actors go to the workers and leave the head's cores to the learner.
  exec ray start --head --port 6379 --num-cpus 0 --include-dashboard false "${flags[@]}" "${@:2}"
else
  exec ray start --address "$2:6379" "${flags[@]}" "${@:3}"
fi
