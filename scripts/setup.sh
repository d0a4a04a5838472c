#!/usr/bin/env bash
# Makes .venv and installs the system packages that pixelfleet needs. Does nothing if all is in place.
# PYTHON names the interpreter, EXTRAS the optional dependencies, and TORCH_BUILD is cpu, cu126 or default.
set -euo pipefail
cd "$(dirname "$0")/.."

TORCH=2.16.0
LAST_TORCH_FOR_CU126=2.14.1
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

# pip cannot leave out a dependency's dependency, as pyproject.toml asks, nor fetch a Python.
install_uv() {
  local folder=$PWD/.uv
  (
    cd / # Any Python will do, and in the checkout pyenv would insist on that of .python-version.
    python3 -c 'import ensurepip' 2>/dev/null || install_system python3-venv python3-pip || {
      echo "Please install Python's venv module: sudo apt-get install python3-venv" >&2
      exit 1
    }
    python3 -m venv "$folder"
  )
  .uv/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt uv
}

make_venv() {
  [[ $(.venv/bin/python --version 2>/dev/null) == "Python $(<.python-version)."* ]] ||
    .uv/bin/uv venv --quiet --clear --seed --python "${PYTHON:-$(<.python-version)}"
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

install_packages() { .uv/bin/uv pip install --quiet --python .venv --constraints constraints.txt "$@"; }

# Triton builds its launchers with a C compiler and Python's headers.
install_build_tools() {
  local python include
  python=python$(<.python-version)
  include=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("include"))')
  {
    { has gcc || install_system gcc gcc; } &&
      { [[ -f /usr/include/stdlib.h ]] || install_system libc6-dev glibc-devel; } &&
      { [[ -f $include/Python.h ]] || install_system "$python-dev" "$python-devel"; }
  } || echo "The GPU will be faster with these system packages: sudo apt-get install gcc $python-dev" >&2
}

# uv would compile the libraries' tests too. A few files are written for other Pythons, and fail.
compile_modules() {
  .venv/bin/python -W ignore -m compileall -qq -j 0 -x '/tests/' .venv/lib pixelfleet/{,*/} || true
}

install_torch() {
  case $1 in
  default) install_packages "torch===$TORCH" ;; # With ==, a CPU build would do too.
  cu126) install_packages --torch-backend cu126 "torch==$LAST_TORCH_FOR_CU126+cu126" ;;
  cpu)
    install_packages --torch-backend cpu "torch==$TORCH+cpu" 2>/dev/null || {
      echo "PyTorch's own index gave no CPU build. PyPI's runs on a CPU too, but takes 5 GB"
      install_torch default
    }
    ;;
  *)
    echo "TORCH_BUILD must be cpu, cu126 or default" >&2
    exit 2
    ;;
  esac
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
wanted="$PWD $build $EXTRAS $(cat .python-version pyproject.toml constraints.txt scripts/setup.sh | sha256sum)"
if [[ $(cat .venv/installed 2>/dev/null) != "$wanted" ]]; then
  install_uv
  make_venv
  echo "Installing torch $TORCH ($build build) and pixelfleet into .venv"
  install_torch "$build"
  [[ $build == cpu ]] || install_build_tools
  install_packages --editable ".${EXTRAS:+[$EXTRAS]}"
  compile_modules
  echo "$wanted" >.venv/installed
fi
