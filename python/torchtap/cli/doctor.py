"""Check that recording works here, and say what is missing."""

import argparse
import platform
import shlex
import sys

import torchtap
from torchtap._errors import AdapterError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--build",
        action="store_true",
        help="build the recorder now, as for an image that has no compiler at run time",
    )


def _report(subject: str, finding: object) -> None:
    print(f"{subject:<10}{finding}", flush=True)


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
    _try_recording()
    _report("test", "recorded a call and read it back")
    return 0
