"""The compiled adapter, loaded into this process."""

import ctypes
import functools
import os
from collections.abc import Callable
from pathlib import Path

from torchtap._adapter.exception import encode_exception
from torchtap._adapter.loading import import_torch, load_adapter
from torchtap._adapter.locations import cache_root
from torchtap._adapter.names import configure_origins, watch_program
from torchtap._adapter.options import Options
from torchtap._adapter.sources import RECORDER
from torchtap._adapter.steps import parse_steps
from torchtap._adapter.torch_install import TorchInstall
from torchtap._errors import AdapterError
from torchtap._kernels import watch_kernels


class _RawOptions(ctypes.Structure):
    """Must match TorchtapOptions in src/adapter/record/exports.cpp."""

    _fields_ = (
        ("directory", ctypes.c_char_p),
        ("consumer", ctypes.c_void_p),
        ("torch_version", ctypes.c_char_p),
        ("capture", ctypes.c_char_p),
        ("steps_text", ctypes.c_char_p),
        ("steps", ctypes.POINTER(ctypes.c_uint64)),
        ("step_count", ctypes.c_uint64),
        ("capture_bytes", ctypes.c_uint64),
        ("max_bytes", ctypes.c_uint64),
        ("values", ctypes.c_bool),
        ("stacks", ctypes.c_bool),
        ("inner", ctypes.c_bool),
        ("stop_on_nan", ctypes.c_bool),
        ("follow_forks", ctypes.c_bool),
        ("replayable", ctypes.c_bool),
        ("memory", ctypes.c_bool),
    )


class Recorder:
    """Calls the recorder's C entry points.

    Those in src/adapter/record are called without the GIL. Those in src/adapter/python/frames use
    Python objects, so they are called with it.
    """

    def __init__(self, torch: TorchInstall) -> None:
        self._with_gil = load_adapter(RECORDER, torch)
        without_gil = ctypes.CDLL(self._with_gil._name)
        self._torch_version = torch.version.encode()
        self._start = without_gil.torchtap_start
        self._start.argtypes = (ctypes.POINTER(_RawOptions), ctypes.POINTER(ctypes.c_uint64))
        self._stop = without_gil.torchtap_stop
        self._stop.argtypes = (ctypes.c_uint64, ctypes.c_bool, ctypes.c_char_p, ctypes.c_size_t)
        self._start.restype = self._stop.restype = ctypes.c_char_p
        self.step: Callable[[], object] = without_gil.torchtap_step
        self.flush: Callable[[], object] = without_gil.torchtap_flush
        """Makes all calls so far readable, even on a file system without shared mappings."""
        self._wrap_kernel = self._with_gil.torchtap_wrap_kernel
        self._wrap_kernel.argtypes = (ctypes.py_object,) * 3
        self._wrap_kernel.restype = ctypes.py_object
        without_gil.torchtap_set_kernel_cache(os.fsencode(cache_root() / "cuda"))
        configure_origins(self._with_gil)
        watch_program(self._with_gil)

    def start_trace(self, directory: Path, options: Options, *, follow_forks: bool) -> int:
        if options.values:
            watch_kernels(self._wrap)
        windows = [window for text in options.steps for window in parse_steps(text)]
        numbers = [number for window in windows for number in window]
        return self._begin(
            _RawOptions(
                steps_text=",".join(options.steps).encode(),
                steps=(ctypes.c_uint64 * len(numbers))(*numbers),
                step_count=len(windows),
                directory=os.fsencode(directory),
                capture=os.fsencode("\n".join(options.capture)),
                capture_bytes=options.capture_size,
                max_bytes=options.max_size or 0,
                values=options.values,
                stacks=options.stacks,
                inner=options.inner,
                stop_on_nan=options.stop_on_nan,
                follow_forks=follow_forks,
                replayable=options.replayable,
                memory=options.memory,
            )
        )

    def start_live(self, consumer: int) -> int:
        """`consumer` is the address of a LiveConsumer, which must outlive the recording."""
        return self._begin(_RawOptions(consumer=consumer, capture=b"", steps_text=b""))

    def stop(
        self, recording: int, *, exception: BaseException | None = None, died: bool = False
    ) -> None:
        """`exception` is what ends the recording. With `died`, it ends the process too."""
        encoded = b"" if exception is None else encode_exception(exception)
        self._check("stop", self._stop(recording, died, encoded, len(encoded)))

    def on_alarm(self, handler: Callable[[], bool | None]) -> None:
        self._with_gil.torchtap_on_alarm(ctypes.py_object(handler))

    def _wrap(self, function: Callable[..., object], describe: object, is_method: bool) -> object:
        return self._wrap_kernel(function, describe, is_method)

    def _begin(self, options: _RawOptions) -> int:
        options.torch_version = self._torch_version
        self._with_gil.torchtap_refresh_modules()
        recording = ctypes.c_uint64()
        try:
            failure = self._start(options, recording)
        except BaseException:
            # KeyboardInterrupt is raised when the C call returns, after the recording has started.
            self._stop(recording, False, b"", 0)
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
    return Recorder(import_torch())
