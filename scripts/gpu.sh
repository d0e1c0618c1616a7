# `scripts/test gpu`, which needs no network. Source it after common.sh and environments.sh.

gpu_wheels=$root/.wheels
# What building and these tests need besides torch, NumPy and Triton, which come with a CUDA build.
gpu_requirements=("scikit-build-core>=1.0" "nanobind>=3.0,<4" cmake ninja PyYAML shtab pytest pytest-xdist)

# download_gpu_wheels PYTHON_VERSION: for a machine that cannot reach PyPI.
download_gpu_wheels() {
  "${PYTHON:-python3}" -m pip download --quiet --only-binary :all: --python-version "$1" \
    --dest "$gpu_wheels" "${gpu_requirements[@]}"
  say "copy $gpu_wheels along with the checkout"
}

# With TORCHTAP_TEST_DEVICE=sim it runs on the test device, which only shows that this script works.
test_gpu() {
  export TORCHTAP_TEST_DEVICE=${TORCHTAP_TEST_DEVICE:-cuda}
  local python=${PYTHON:-python3} benchmark=() failed=()
  if [[ $TORCHTAP_TEST_DEVICE == sim ]]; then
    benchmark=(--device sim --import sim --tiny)
  else
    "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' ||
      die "$python has no torch that sees a GPU; set PYTHON to one that has"
  fi
  use_environment "$("$python" -c 'import sys; print(sys.prefix)')"
  mkdir -p "$gpu_wheels"
  pip_install --no-index --find-links "$gpu_wheels" "${gpu_requirements[@]}" ||
    die "some packages are missing; install them, or run \`scripts/test gpu-wheels\` where PyPI can be reached"
  install_torchtap
  torchtap doctor --build
  say "pytest"
  # Each process takes about 500 MB of the GPU for its context.
  python -m pytest --quiet --numprocesses $((cores < 12 ? cores : 12)) --dist worksteal \
    --deselect tests/device/test_sim.py tests/cuda tests/device \
    tests/kernels/test_inductor_cases.py tests/kernels/test_triton.py "$@" || failed+=(pytest)
  say "benchmark"
  PYTHONPATH=tests/support python benchmarks/accelerator.py "${benchmark[@]}" || failed+=(benchmark)
  conclude "${failed[@]}"
}
