#!/usr/bin/env bash
# job.sh NAME train|study [ARGUMENT...], on the head: runs in ~/runs/NAME and outlives the connection.
# job.sh NAME stop saves and stops it.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
[[ ${1-} =~ ^[[:alnum:]][[:alnum:]._-]*$ && ${2-} =~ ^(train|study|stop)$ ]] || {
  echo "usage: job.sh NAME train|study|stop [ARGUMENT...], with letters, digits and ._- in NAME" >&2
  exit 2
}
folder=~/runs/$1
log=$folder.log
if [[ $2 == stop ]]; then
  pkill --uid "$EUID" --full -- "--run-dir ${folder//./\\.} --ray-address auto" || {
    echo "No job $1 is running." >&2
    exit 1
  }
  exit
fi

mkdir -p ~/runs
touch "$log"
from=$(($(stat -c %s "$log") + 1))
said() { tail -c "+$from" "$log"; }
# Ray's shells set this to 1.
unset OMP_NUM_THREADS
setsid pixelfleet "${@:2}" --run-dir "$folder" --ray-address auto </dev/null >>"$log" 2>&1 &
job=$!

# Stays until the job is under way, so that a refusal reaches the user.
until [[ $(said) =~ (Runtime|Study)\  ]]; do
  if ! kill -0 $job 2>/dev/null; then
    said
    wait $job
    exit
  fi
  sleep 0.5
done
said
echo "The job goes on by itself, and writes to $log"
