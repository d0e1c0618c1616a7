# Functions that the scripts share. Sourcing this file changes to the root of the checkout.
# Each set-up step returns quickly if its work is done, and takes a lock so that several scripts can
# run at once.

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

# locked NAME COMMAND...: runs the command while holding the lock build/NAME.lock.
locked() {
  mkdir -p "$root/build"
  (
    flock 9
    "${@:2}" 9>&-
  ) 9>"$root/build/$1.lock"
}

# site_packages PYTHON
site_packages() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

# Sets `fixed_addresses` to a command prefix that turns address randomisation off. The sanitizers of
# GCC 13, Clang 14 and older crash at random where the kernel randomises more than 28 bits. The
# prefix is empty in containers that forbid turning it off.
find_fixed_addresses() {
  fixed_addresses=(setarch "$(uname -m)" --addr-no-randomize)
  "${fixed_addresses[@]}" true 2>/dev/null || fixed_addresses=()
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

# Most modules of torch and transformers are never imported, so pip does not byte-compile them.
# Python must then be allowed to cache bytecode, or every process would recompile torch on import.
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

# Installs from a wheel, as users do. The build directory is kept, so only changes are compiled.
install_torchtap() {
  say "building and installing torchtap"
  locked wheel python -m pip install --quiet --no-build-isolation --no-deps \
    --config-settings "build-dir=$venv/build" "$root"
}

# unpack_debian NAME APT_GET_ARGUMENT...: downloads Debian packages and unpacks them into build/NAME.
# apt gets private package lists and a private cache, so this needs no root and changes no system
# file.
unpack_debian() (
  scratch=$root/build/$1.partial
  options=(-qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch/cache"
    -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=true)
  trap 'rm -rf "$scratch"' EXIT
  rm -rf "$scratch"
  mkdir -p "$scratch"/{lists,cache/archives}/partial
  # `apt-get download` writes to the working directory, and `install` to cache/archives.
  cd "$scratch/cache/archives" &&
    apt-get "${options[@]}" update &&
    apt-get "${options[@]}" "${@:2}" >/dev/null || exit
  for package in *.deb; do
    dpkg-deb --extract "$package" "$scratch/files" || exit
  done
  mv "$scratch/files" "$root/build/$1"
)

# CMakePresets.json looks in build/googletest. If the download fails, CMake fetches the sources.
provide_googletest() {
  [[ -d $root/build/googletest ]] && return
  "${CXX:-c++}" -E -x c++ -include gtest/gtest.h /dev/null &>/dev/null && return
  command -v apt-get >/dev/null || return 0
  say "downloading GoogleTest"
  unpack_debian googletest download libgtest-dev || say "GoogleTest cannot be downloaded with apt"
}

# Downloads headless Chromium, and the libraries that this system lacks for it, to where
# tests/core/output/report/browser.py looks.
provide_chromium() {
  [[ -d $root/build/chromium || -n ${CHROMIUM:-} ]] && return
  command -v chromium-headless-shell >/dev/null || command -v chromium >/dev/null && return
  command -v apt-get >/dev/null || return 0
  say "downloading Chromium"
  unpack_debian chromium install --download-only --no-install-recommends chromium-headless-shell ||
    say "Chromium cannot be downloaded, and the tests of the report page need it"
}

# configure PRESET
configure() {
  locked googletest provide_googletest
  cmake --preset "$1" --log-level=WARNING >/dev/null
}

# Full garbage collections free nothing while torch is imported, and take a sixth of that time. With
# RARE_FULL_GC set, the venv's Python makes few. It collects young objects as often as ever.
allow_rare_full_gc() {
  echo 'import gc, os; "RARE_FULL_GC" in os.environ and gc.set_threshold(*gc.get_threshold()[:2], 1000)' \
    >"$(site_packages python)/rare_full_gc.pth"
}

# Idle OpenMP threads would spin on the cores that the other workers need.
run_pytest() {
  allow_rare_full_gc
  locked googletest provide_googletest
  locked chromium provide_chromium
  torchtap doctor --build &&
    say "pytest" &&
    OMP_WAIT_POLICY=passive RARE_FULL_GC=1 \
      python -m pytest --quiet --numprocesses "$cores" --dist worksteal --durations 10 "$@"
}

# conclude [FAILED_PART...]: ends the script, with status 1 if any failed part is named.
conclude() {
  (($# == 0)) || { say "${0##*/} FAILED: $*" && exit 1; }
  say "${0##*/} passed"
  exit 0
}

# beside COMMAND...: starts the command in the background at low priority, and buffers its output.
beside() {
  beside_log=$(mktemp)
  # In a process group of its own, so that its children are killed too when this script ends.
  set -m
  nice -n 10 "$@" </dev/null &>"$beside_log" &
  beside_pid=$!
  set +m
  trap 'kill -- "-$beside_pid" 2>/dev/null || true; rm -f "$beside_log"' EXIT
}

# Waits for the command that `beside` started, prints its output and returns its status.
join_beside() {
  local status=0
  wait "$beside_pid" || status=$?
  cat "$beside_log"
  return "$status"
}
