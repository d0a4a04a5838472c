#!/usr/bin/env bash
# What each service of docker-compose.yml runs. They share /state: the secrets, and a lock that the learner holds.
set -euo pipefail
deploy=$(dirname "$(realpath "$0")")

read_secrets() {
  RAY_AUTH_TOKEN=$(</state/ray-token)
  REDIS_PASSWORD=$(</state/redis-password)
  export RAY_AUTH_TOKEN
}

head_answers() { (: </dev/tcp/ray-head/6379) 2>/dev/null; }

# The lock is freed however the learner ends, so the stack comes down after a kill too.
wait_for_learners_end() {
  until [[ -e /state/learner/started ]]; do sleep 0.5; done
  flock --shared /state/lock true
}

# Runs a command until the learner has ended or Docker stops us. Fails if the command ends first.
beside_learner() {
  trap 'exit 0' TERM
  wait_for_learners_end &
  local learner=$! first
  "$@" &
  wait -n -p first || true
  [[ $first == "$learner" ]]
}

serve_redis() {
  # On standard input, to keep the password out of the arguments. The run folder is the record, so nothing is saved.
  printf 'requirepass %s\nsave ""\nmaxmemory-policy noeviction\nloglevel warning\n' "$REDIS_PASSWORD" | redis-server -
}

serve_actors() {
  until head_answers; do sleep 0.5; done
  "$deploy/start-ray.sh" worker ray-head --block
}

case ${1-} in
redis)
  for secret in /state/ray-token /state/redis-password; do
    [[ -s $secret ]] || (umask 077 && od -An -tx1 -N32 /dev/urandom | tr -d ' \n' >"$secret")
  done
  touch /state/lock
  install -d -m 777 /state/learner
  flock --shared --nonblock /state/lock rm -f /state/learner/started || true
  read_secrets
  beside_learner serve_redis
  ;;
worker)
  read_secrets
  beside_learner serve_actors
  ;;
learner)
  exec 9</state/lock
  flock 9
  touch /state/learner/started
  read_secrets
  export PIXELFLEET_REDIS_URL=redis://:$REDIS_PASSWORD@redis:6379
  read -r user group < <(stat -c '%u %g' /runs)
  if ((user == 0)); then
    # As with rootless Docker, where root stands for the host's user. The group keeps every right.
    chmod g+rwx /runs
    umask 002
    user=1000
  fi
  exec setpriv --reuid "$user" --regid "$group" --clear-groups "$0" train
  ;;
train)
  HOME=$(mktemp -d)
  export HOME USER=pixelfleet
  read -r address _ < <(getent ahostsv4 ray-head)
  "$deploy/start-ray.sh" head --node-ip-address "$address" 9<&- >~/ray.log || { cat ~/ray.log && exit 1; }
  read -ra more <<<"${ARGS-}"
  cd /runs
  exec pixelfleet train --ray-address "$address:6379" --device "${DEVICE:-cpu}" \
    --run-dir "./${RUN:-$TASK-$PRESET-seed$SEED}" --task "$TASK" --preset "$PRESET" --seed "$SEED" \
    ${FRAMES:+--frames "$FRAMES"} "${more[@]}"
  ;;
redis-answers)
  read_secrets
  [[ $(REDISCLI_AUTH=$REDIS_PASSWORD redis-cli ping) == PONG ]]
  ;;
head-answers) head_answers ;;
*) exec "$@" ;;
esac
