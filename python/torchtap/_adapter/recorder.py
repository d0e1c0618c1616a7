"""The compiled adapter, loaded into this process."""

import ctypes
import functools
import os
from pathlib import Path

from torchtap._adapter.cache import ensure_adapter
from torchtap._adapter.sources import RECORDER
from torchtap._adapter.torch_install import find_torch, require_loaded
from torchtap._errors import AdapterError


class Recorder:
    """The entry points of src/record/exports.cpp. ctypes lets go of the GIL, as they require."""

    def __init__(self, library: Path, torch_version: str) -> None:
        try:
            loaded = ctypes.CDLL(os.fspath(library))
        except OSError as error:
            raise AdapterError(
                f"cannot load the recorder: {error}; delete {library.parent} to rebuild it, with "
                "CXX set to a compiler of this environment"
            ) from None
        self._torch_version = torch_version.encode()
        self._start = loaded.torchtap_start
        self._start.argtypes = (
            ctypes.c_char_p,
            ctypes.c_void_p,
            ctypes.c_char_p,
            ctypes.c_bool,
            ctypes.c_bool,
            ctypes.POINTER(ctypes.c_uint64),
        )
        self._stop = loaded.torchtap_stop
        self._stop.argtypes = (ctypes.c_uint64,)
        self._start.restype = self._stop.restype = ctypes.c_char_p

    def start_trace(self, directory: Path, *, inner: bool, follow_forks: bool) -> int:
        return self._begin(os.fsencode(directory), None, inner, follow_forks)

    def start_live(self, consumer: int) -> int:
        """`consumer` is the address of a LiveConsumer, which must outlive the recording."""
        return self._begin(None, consumer, False, False)

    def stop(self, recording: int) -> None:
        self._check("stop", self._stop(recording))

    def _begin(
        self, directory: bytes | None, consumer: int | None, inner: bool, follow_forks: bool
    ) -> int:
        recording = ctypes.c_uint64()
        try:
            failure = self._start(
                directory, consumer, self._torch_version, inner, follow_forks, recording
            )
        except BaseException:
            # Ctrl-C arrives as the call returns, when the recording is already on.
            self._stop(recording)
            raise
        self._check("start", failure)
        return recording.value

    @staticmethod
    def _check(action: str, failure: bytes | None) -> None:
        if failure is not None:
            cause = failure.decode(errors="replace").partition("\n")[0]
            raise AdapterError(f"cannot {action} recording: {cause}; run `torchtap doctor`")


@functools.cache
def load_recorder() -> Recorder:
    """Imports torch, and builds the adapter if this is its first use."""
    install = find_torch()
    import torch.version

    require_loaded(install, torch.version.__version__, torch.version.git_version)
    return Recorder(ensure_adapter(RECORDER, install), install.version)
