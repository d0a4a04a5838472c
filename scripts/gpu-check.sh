#!/usr/bin/env bash
# The CUDA tests, the learner benchmarks and a drq run. Needs neither Ray, Redis nor wandb.
set -euo pipefail
cd "$(dirname "$0")/.."

sees_gpu() { "$1" -c 'import sys, torch, dm_control; sys.exit(not torch.cuda.is_available())' 2>/dev/null; }

# A machine whose own Python is ready is used as it is; it may have no network.
python=python3
if ! sees_gpu $python; then
  scripts/setup.sh
  python=.venv/bin/python
  sees_gpu $python || { echo "gpu-check needs a GPU, and torch sees none" >&2; exit 1; }
fi

status=0 # Every part runs, so that one visit to a GPU shows all that is wrong.
"$python" -m pytest -q tests/test_cuda.py tests/test_cuda_kernels.py || status=1
for settings in "--preset drq" "--preset drqv2" "--preset drq --trim soft" "--preset drq --trim soft --trimmed drop"; do
  # shellcheck disable=SC2086
  "$python" -m pixelfleet bench learner $settings --device cuda --seconds 5 --json || status=1
done
"$python" -m pixelfleet train --preset drq --task cartpole_swingup --device cuda --runtime inline --wandb off || status=1
exit $status
