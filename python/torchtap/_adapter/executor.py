"""The part of the recorder's library that runs the operators of a replay."""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Iterator

from torchtap._adapter.loading import import_torch, load_adapter
from torchtap._adapter.sources import RECORDER

_one_at_a_time = threading.Lock()


@functools.cache
def _address() -> int:
    function = load_adapter(RECORDER, import_torch()).torchtap_executor
    function.restype = ctypes.c_void_p
    address: int = function()
    return address


@contextlib.contextmanager
def executor() -> Iterator[int]:
    """The address of an ExecutorTable. Replays take turns, since each sets torch's global state."""
    with _one_at_a_time:
        yield _address()
