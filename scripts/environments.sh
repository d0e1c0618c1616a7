# Environments with other versions of torch and Python, under .venvs. Source it after common.sh.

find_python() {
  local conda=$root/.venvs/python-$1
  PYENV_VERSION=$1 "python$1" -c 'import sys; print(sys.executable)' 2>/dev/null && return
  if [[ ! -x $conda/bin/python ]]; then
    command -v micromamba >/dev/null || die "python$1 is not on PATH; install it, or micromamba"
    micromamba create --yes --quiet --prefix "$conda" --channel conda-forge "python=$1" >&2
  fi
  echo "$conda/bin/python"
}

# use_pair TORCH PYTHON. With uv, the environments share the gigabytes of CUDA's libraries.
use_pair() {
  local python
  python=$(find_python "$2")
  use_venv "$root/.venvs/torch-$1-python-$2" "$python"
  say "checking for torch $1, and installing it if need be"
  pip_install uv
  uv pip install --quiet "torch==$1.*" numpy
}

# use_environment DIRECTORY: a new venv that also sees that environment's packages, such as torch.
use_environment() {
  local over=$root/.venvs/over${1//\//-}
  export PYTHONPYCACHEPREFIX=$over/bytecode
  use_venv "$over" "$1/bin/python"
  site_packages "$1/bin/python" >"$(site_packages python)/beneath.pth"
}

# Prints an argument as TORCH:PYTHON or as an absolute path, and fails if it is neither.
parse_target() {
  local environment
  if [[ $1 =~ ^[0-9][^:/]*:3\.[0-9]+$ ]]; then
    echo "$1"
  elif [[ $1 =~ ^[0-9]+(\.[0-9]+)+$ ]]; then
    echo "$1:$("${PYTHON:-python3}" -c 'import sysconfig; print(sysconfig.get_python_version())')"
  else
    environment=$(cd "$start_directory" && realpath -es -- "$1" 2>/dev/null) &&
      [[ -x $environment/bin/python ]] && echo "$environment"
  fi
}

use_target() {
  case $1 in
    /*) use_environment "$1" ;;
    *) use_pair "${1%:*}" "${1#*:}" ;;
  esac
}

# Some of the tests' requirements depend on torch. pip would replace a torch that its constraints
# exclude, so a pair's requirements come from the installer that its torch came from.
install_test_requirements() {
  if [[ $1 == /* ]]; then
    install_requirements test
  else
    python -c 'import tomllib' 2>/dev/null || pip_install tomli
    python scripts/requirements.py test | uv pip install --quiet "torch==${1%:*}.*" cmake ninja -r -
  fi
}
