"""Runs a test in a process of its own, which is forked from one that has imported torch.

For tests that change their process for good, as registering a device does.
"""

import contextlib
import functools
import gc
import importlib
import multiprocessing
import os
import signal
import sys
import tempfile
import traceback
from unittest import mock

import pytest
import torch

import sim_build
import torchtap
from torchtap._adapter.options import Options

# The accelerator of tests/device. `scripts/test gpu` makes it "cuda".
DEVICE = os.environ.get("TORCHTAP_TEST_DEVICE", "sim")
_SECONDS = 280
_PRELOADED = [
    "pytest",
    "torch._inductor.compile_fx",
    "torch._inductor.codegen.cpp",
    "torchtap._record",
]
# Triton reads it when it is imported, as it is by Inductor.
_SERVER_ENVIRONMENT = {"TRITON_INTERPRET": "1"} if DEVICE == "sim" else {}

sim_only = pytest.mark.skipif(DEVICE != "sim", reason="needs the controls of the test device")


def _enter(folder, function, *arguments):
    signal.alarm(_SECONDS)
    # A collection that visited torch's objects would copy every page that they are on.
    gc.freeze()
    os.chdir(folder)
    function(*arguments)


def start_fork(function, *arguments, folder=None):
    """Returns the process that calls the function, by default in the working directory."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    process = context.Process(target=_enter, args=(folder or os.getcwd(), function, *arguments))
    # The first call starts the process that all others are forked from.
    with mock.patch.dict(os.environ, _SERVER_ENVIRONMENT):
        process.start()
    return process


def _child(module, name, arguments, sender):
    for descriptor, file in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    try:
        function = getattr(importlib.import_module(module), name)
        sender.send((None, getattr(function, "__wrapped__", function)(**arguments)))
    except BaseException:
        sender.send((traceback.format_exc(), None))


def in_fork(function, **arguments):
    """Returns what the function does. It runs in the working directory."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = start_fork(_child, function.__module__, function.__name__, arguments, sender)
    sender.close()
    try:
        failure, result = receiver.recv()
    except EOFError:
        failure, result = "it died", None
    process.join()
    if failure or process.exitcode != 0:
        pytest.fail(f"{failure}\nexit code {process.exitcode}\n{stderr()}", pytrace=False)
    return result


def stderr():
    """What the forked processes of this folder have written to it."""
    sys.stderr.flush()
    with open("stderr") as file:
        return file.read()


def forked(test):
    """The test runs in a fork, in an empty folder. Its arguments must be plain values."""

    @functools.wraps(test)
    def run(**arguments):
        before = os.getcwd()
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            try:
                in_fork(test, **arguments)
            finally:
                os.chdir(before)

    return run


def start_device(**switches):
    """For a forked test. Returns the module `sim`, or `torch.cuda`."""
    if DEVICE != "sim":
        return torch.cuda
    os.environ.update(switches)
    return importlib.import_module("sim")


@contextlib.contextmanager
def capturing_nan(**options):
    """Records with `run --capture nan`, which `torchtap.record` does not offer."""
    with_capture = functools.partial(Options, capture=("nan",), **options)
    with (
        mock.patch("torchtap._record.Options", with_capture),
        torchtap.record("out.ttap", values=True) as trace,
    ):
        yield trace


def build_device():
    if DEVICE == "sim":
        sim_build.library()
