"""Check that recording works here, and say what is missing."""

import argparse
import platform
import shlex
import sys
from typing import TYPE_CHECKING

import torchtap
from torchtap._errors import AdapterError

if TYPE_CHECKING:
    from torchtap._adapter.torch_install import TorchInstall

_ADAPTERS = ("recorder", "interceptor", "catalog", "preload")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--build",
        nargs="?",
        action="append",
        default=[],
        const="recorder",
        choices=(*_ADAPTERS, "all"),
        help="build the recorder now, and any other adapter that is named, as for an image that "
        "has no compiler at run time; can be repeated",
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
            f"a test recording gave {found!r} for {expected!r}; check that the temporary "
            "directory can be written, and reinstall torchtap"
        )


def _build_others(names: list[str], torch: "TorchInstall") -> None:
    from torchtap._adapter.cache import ensure_adapter
    from torchtap._adapter.sources import INTERCEPTOR, PRELOAD
    from torchtap._launch.native import install_of
    from torchtap.catalog._live import CATALOG

    for adapter in (INTERCEPTOR, CATALOG, PRELOAD):
        if adapter.name in names or "all" in names:
            # `run` knows a program's torch by the library alone.
            library = torch.library_dir() / "libtorch_cpu.so"
            install = install_of(library) if adapter is PRELOAD else torch
            _report(adapter.name, ensure_adapter(adapter, install))


def execute(arguments: argparse.Namespace) -> int:
    from torchtap import _core
    from torchtap._adapter import cache, compiler
    from torchtap._adapter.sources import RECORDER
    from torchtap._adapter.torch_install import find_torch

    _report("torchtap", f"{torchtap.__version__}, trace format {_core.FORMAT_VERSION}")
    _report("python", f"{platform.python_version()} at {sys.executable}")
    torch = find_torch()
    _report("torch", f"{torch.version} at {torch.root}")
    library = cache.adapter_path(RECORDER, torch)
    built = cache.is_built(library)
    try:
        _report("compiler", shlex.join(compiler.find_compiler()))
    except AdapterError:
        if not built:
            raise
        _report("compiler", "none, and none is needed for this torch")

    if not built and not arguments.build:
        cache.require_buildable(RECORDER, torch)
        _report("recorder", "not built yet: the first recording or `torchtap doctor --build` will")
        return 0
    _report("recorder", cache.ensure_adapter(RECORDER, torch))
    _build_others(arguments.build, torch)
    _try_recording()
    _report("test", "recorded a call and read it back")
    return 0
