#!/usr/bin/env bash
# Makes .venv and installs the system packages that pixelfleet needs. Does nothing if all is in place.
# PYTHON names the interpreter, EXTRAS the optional dependencies, and TORCH_BUILD is cpu, cu126 or default.
set -euo pipefail
cd "$(dirname "$0")/.."

TORCH=2.13.0
EXTRAS=${EXTRAS-dev}

has() { command -v "$1" >/dev/null; }

as_root() { if ((EUID == 0)); then "$@"; else sudo -n "$@"; fi; }

# install_system DEBIAN_NAME FEDORA_NAME. Never asks for a password.
install_system() {
  if as_root true 2>/dev/null; then
    if has apt-get; then
      echo "Installing $1"
      as_root apt-get update -qq || true # One broken source need not stop the others.
      as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=600 "$1" >/dev/null
      return
    elif has dnf; then
      echo "Installing $2"
      as_root dnf install -y -q "$2"
      return
    fi
  fi
  return 1
}

find_python() {
  for name in ${PYTHON:-python3 python3.12 python3.11}; do
    if "$name" -c 'import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12)])' 2>/dev/null; then
      echo "$name"
      return
    fi
  done
  return 1
}

make_venv() {
  local python
  if ! python=$(find_python); then
    install_system python3.11 python3.11 || install_system python3.12 python3.12 || true
    python=$(find_python) || {
      echo "Please install Python 3.11 or 3.12, or name one: make PYTHON=/path/to/python3.12" >&2
      exit 1
    }
  fi
  if ! "$python" -c 'import ensurepip' 2>/dev/null; then
    local package
    package=$("$python" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')
    install_system "$package" python3-pip || {
      echo "Please install Python's venv module: sudo apt-get install $package" >&2
      exit 1
    }
  fi
  "$python" -m venv .venv
}

torch_build() {
  local gpus
  gpus=$(nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null) || gpus=""
  if [[ ! $gpus =~ ^([0-9]+)[0-9.]*,\ ([0-9]+)\.([0-9]) ]]; then
    echo cpu
  # PyPI's build uses CUDA 13, which needs driver 580 and compute capability 7.5.
  elif ((BASH_REMATCH[1] < 580 || 10 * BASH_REMATCH[2] + BASH_REMATCH[3] < 75)); then
    echo cu126
  else
    echo default
  fi
}

pip_install() {
  .venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt "$@"
}

# pip would use one core, and compile the libraries' tests too. A few files are written for other Pythons, and fail.
compile_modules() {
  .venv/bin/python -W ignore -m compileall -qq -j 0 -x '/tests/' .venv/lib pixelfleet/{,*/} || true
}

install_torch() {
  if [[ $1 == default ]]; then
    pip_install "torch===$TORCH" # With ==, a CPU build would do too.
  else
    # A mirror that pip is set up with comes before PyTorch's own index.
    pip_install "torch==$TORCH+$1" 2>/dev/null ||
      pip_install "torch==$TORCH+$1" --extra-index-url "https://download.pytorch.org/whl/$1"
  fi
}

missing=()
has redis-server || has valkey-server || install_system redis-server valkey || missing+=(redis-server)
# For MuJoCo's own renderer, on a machine without a screen.
[[ $(PATH=$PATH:/sbin ldconfig -p) == *libOSMesa* ]] || install_system libosmesa6 mesa-compat-libOSMesa ||
  missing+=(libosmesa6)
if ((${#missing[@]})); then
  echo "Please install these system packages, as this user cannot: sudo apt-get install ${missing[*]}" >&2
fi

build=${TORCH_BUILD:-$(torch_build)}
wanted="$PWD $build $EXTRAS $(cat pyproject.toml constraints.txt scripts/setup.sh | sha256sum)"
if [[ $(cat .venv/installed 2>/dev/null) != "$wanted" ]]; then
  [[ -x .venv/bin/pip ]] || make_venv
  echo "Installing torch $TORCH ($build build) and pixelfleet into .venv"
  install_torch "$build"
  pip_install --editable ".${EXTRAS:+[$EXTRAS]}"
  compile_modules
  echo "$wanted" >.venv/installed
fi
