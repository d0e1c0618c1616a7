"""The self-test: checks that torch's private parts still are what an adapter assumes.

A *canary* is one check. It either looks in torch for a name from src/adapter/compat/torch_names.h,
or compares the adapter's answer on a small program with the known right answer. Each module here is
a suite of canaries:

    native        the dispatcher, autograd's ranges and the layouts, from C++ alone
    operators     the operators that the recorder knows by name
    recording     the origins, levels and values of recorded programs
    facts         their names, saved tensors, events and exceptions, and what collectives use
    allocations   what --memory sees of the allocator, storages and views
    interception  handlers and overrides

All of this runs in a separate process: see self_test.py.
"""

import ctypes
import importlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torchtap._adapter import cache
from torchtap._adapter.canaries.suite import Subject, Suite, announce
from torchtap._adapter.names import TorchNames, read_names

SUITES = ("native", "operators", "recording", "facts", "allocations", "interception")


def load_suite(name: str) -> Suite:
    suite: Suite = importlib.import_module(f"{__name__}.{name}").suite
    return suite


def find_failures(subject: Subject, suites: list[str], names: TorchNames) -> Iterator[str]:
    covered = {role for name in SUITES for role in load_suite(name).names}
    yield from (f"the name {role} has no canary" for role in names if role not in covered)
    for name in suites:
        yield from load_suite(name).failures(subject, names)


def main(request: dict[str, Any]) -> None:
    """Writes the failures to report.json in the working directory."""
    announce("loading torch")
    if {"recording", "interception"} & set(request["canaries"]):
        importlib.import_module("torch")
    else:
        ctypes.CDLL(request["libtorch"])
    announce("loading the adapter")
    try:
        library = ctypes.CDLL(request["library"])
    except OSError as error:
        failures = [f"it cannot be loaded: {error}"]
    else:
        cache.under_test[request["adapter"]] = Path(request["library"])
        subject = Subject(library, request["libtorch"], request["reader"], Path.cwd())
        failures = list(find_failures(subject, request["canaries"], read_names(library)))
    Path("report.json").write_text(json.dumps(failures))
    sys.stdout.flush()
    os._exit(0)  # Unloading torch takes a second.
