# What the scripts share. Source it: it enters the checkout and defines the steps of setting up.
# Each step is quick when there is nothing to do, and scripts can run side by side.

set -euo pipefail
start_directory=$PWD
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD
cores=$(nproc)
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$cores}

say() { printf '== [%d:%02d] %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$*" >&2; }

die() {
  echo "$0: error: $*" >&2
  exit 2
}

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "$root/scripts/${0##*/}"; }

# locked NAME COMMAND...
locked() {
  mkdir -p "$root/build"
  (
    flock 9
    "${@:2}" 9>&-
  ) 9>"$root/build/$1.lock"
}

create_venv() {
  [[ -x $venv/bin/pip ]] && return
  say "creating $venv"
  "$1" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    die "$1 is not Python 3.10 or newer; set PYTHON to one that is"
  "$1" -m venv "$venv" || die "$1 cannot create a venv; install that (\`apt install python3-venv\`)"
}

# use_venv [DIRECTORY [PYTHON]]
use_venv() {
  venv=${1:-$root/.venv}
  command -v "${CXX:-c++}" >/dev/null ||
    die "no C++ compiler is found; install GCC 11 or newer (\`apt install g++\`), or set CXX"
  locked venv create_venv "${2:-${PYTHON:-python3}}"
  export VIRTUAL_ENV=$venv PATH=$venv/bin:$PATH
}

# Most modules of torch and transformers are never imported, so pip compiles none. Python must then
# keep the bytecode of the others, or every process that imports torch compiles it anew.
unset PYTHONDONTWRITEBYTECODE
pip_install() { locked venv python -m pip install -qq --no-compile "$@"; }

install_torch() {
  say "checking for torch ${1:-2.13.0}, and installing it if need be"
  pip_install "torch==${1:-2.13.0}" numpy
}

# Installs what building needs, and the given extras of pyproject.toml, without building.
install_requirements() {
  say "checking for the build tools${*:+ and the extras: $*}"
  python -c 'import tomllib' 2>/dev/null || pip_install tomli
  local lines requirements
  lines=$(python scripts/requirements.py "$@")
  mapfile -t requirements <<<"$lines"
  pip_install cmake ninja "${requirements[@]}"
}

# A real install, from a wheel. The build directory is kept, so only changes are compiled.
install_torchtap() {
  say "building and installing torchtap"
  locked wheel python -m pip install --quiet --no-build-isolation --no-deps \
    --config-settings "build-dir=$venv/build" "$root"
}

# Unpacks Debian's package where CMakePresets.json looks. This needs no root and changes no system
# file. Where it fails, CMake fetches GoogleTest's sources.
unpack_googletest() {
  local scratch=$root/build/googletest.partial
  local options=(-qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch/cache"
    -o "APT::Sandbox::User=$(id -un)")
  rm -rf "$scratch"
  mkdir -p "$scratch"/{lists,cache/archives}/partial
  (cd "$scratch" && { apt-get -qq download libgtest-dev 2>/dev/null || {
    apt-get "${options[@]}" update
    apt-get "${options[@]}" download libgtest-dev
  }; }) &&
    dpkg-deb --extract "$scratch"/libgtest-dev*.deb "$scratch/files" &&
    mv "$scratch/files" "$root/build/googletest"
  rm -rf "$scratch"
}

provide_googletest() {
  [[ -d $root/build/googletest ]] && return
  "${CXX:-c++}" -E -x c++ -include gtest/gtest.h /dev/null &>/dev/null && return
  command -v apt-get >/dev/null || return 0
  say "downloading GoogleTest"
  unpack_googletest
}

# Unpacks Debian's headless Chromium, and the libraries that this system lacks for it, where
# tests/core/output/report/browser.py looks. Like GoogleTest, it needs no root and changes no system file.
unpack_chromium() {
  local scratch=$root/build/chromium.partial package
  local options=(-qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch/cache"
    -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=true)
  rm -rf "$scratch"
  mkdir -p "$scratch"/{lists,cache/archives}/partial
  apt-get "${options[@]}" update &&
    apt-get "${options[@]}" install --download-only --no-install-recommends \
      chromium-headless-shell >/dev/null || return
  for package in "$scratch"/cache/archives/*.deb; do
    dpkg-deb --extract "$package" "$scratch/files" || return
  done
  mv "$scratch/files" "$root/build/chromium"
  rm -rf "$scratch"
}

provide_chromium() {
  [[ -d $root/build/chromium || -n ${CHROMIUM:-} ]] && return
  command -v chromium-headless-shell >/dev/null || command -v chromium >/dev/null && return
  command -v apt-get >/dev/null || return 0
  say "downloading Chromium"
  unpack_chromium || say "Chromium cannot be downloaded, and the tests of the report page need it"
}

# configure PRESET
configure() {
  locked googletest provide_googletest
  cmake --preset "$1" --log-level=WARNING >/dev/null
}

# Idle OpenMP threads would spin on the cores that the other workers need.
run_pytest() {
  locked googletest provide_googletest
  locked chromium provide_chromium
  torchtap doctor --build &&
    say "pytest" &&
    OMP_WAIT_POLICY=passive python -m pytest --quiet --numprocesses "$cores" --dist worksteal --durations 10 "$@"
}

# conclude [NAME...]: ends the script, with a failure if any part is named.
conclude() {
  (($# == 0)) || { say "${0##*/} FAILED: $*" && exit 1; }
  say "${0##*/} passed"
  exit 0
}

# beside COMMAND...: runs it on the CPU time that the foreground leaves, keeping its output back.
beside() {
  beside_log=$(mktemp)
  # In a process group of its own, so that all of it ends with this script.
  set -m
  nice -n 10 "$@" </dev/null &>"$beside_log" &
  beside_pid=$!
  set +m
  trap 'kill -- "-$beside_pid" 2>/dev/null || true; rm -f "$beside_log"' EXIT
}

# Waits for that command, prints its output and returns its status.
join_beside() {
  local status=0
  wait "$beside_pid" || status=$?
  cat "$beside_log"
  return "$status"
}
