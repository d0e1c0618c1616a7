"""Check that recording works here, and say what is missing."""

import argparse
import platform
import shlex
import sys

import torchtap
from torchtap._adapter.sources import ADAPTERS, PRELOAD, RECORDER
from torchtap._errors import AdapterError
from torchtap._lazy import core


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--build",
        nargs="?",
        action="append",
        default=[],
        const=RECORDER.name,
        choices=(*(adapter.name for adapter in ADAPTERS), "all"),
        help="build and test the recorder now, plus the named adapter; useful for a container "
        "image that has no compiler at run time; can be repeated",
    )


def _report(subject: str, finding: object) -> None:
    print(f"{subject:<13}{finding}", flush=True)


def _try_recording() -> None:
    import torch

    operand = torch.ones(2)
    with torchtap.record() as trace:
        operand.neg()
    expected = "$1: f32[2] = aten.neg.default($0)"
    if (found := trace.text().strip()) != expected:
        raise AdapterError(
            f"a test recording gave {found!r}, not {expected!r}; check that the temporary "
            "directory can be written, and reinstall torchtap"
        )


def execute(arguments: argparse.Namespace) -> int:
    from torchtap._adapter import cache, compiler
    from torchtap._adapter.locations import Locations
    from torchtap._adapter.torch_install import find_torch, require_supported_python
    from torchtap._launch.native import install_of

    require_supported_python()  # Before importing the core, which warns on a free-threaded Python.

    _report("torchtap", f"{torchtap.__version__}, trace format {core.FORMAT_VERSION}")
    _report("python", f"{platform.python_version()} at {sys.executable}")
    torch = find_torch()
    _report("torch", f"{torch.version} at {torch.root}{'' if torch.is_tested() else ', untested'}")
    built = Locations(RECORDER, torch).existing() is not None
    try:
        _report("compiler", shlex.join(compiler.find_compiler()))
    except AdapterError:
        if not built:
            raise
        _report("compiler", "none, and none is needed for this torch")

    if not built and not arguments.build:
        cache.require_buildable(RECORDER, torch)
        _report("recorder", "not built yet; the first recording or `doctor --build` builds it")
        return 0
    for adapter in ADAPTERS:
        if adapter is RECORDER or {adapter.name, "all"} & set(arguments.build):
            # `run` identifies a libtorch program's torch from this library, so do the same here.
            library = torch.library_dir() / "libtorch_cpu.so"
            install = install_of(library) if adapter is PRELOAD else torch
            _report(
                adapter.name, cache.ensure_adapter(adapter, install, retest=bool(arguments.build))
            )
    _try_recording()
    _report("test", "recorded a call and read it back")
    return 0
