"""`run --stop-on-nan`: what happens when the recorder sees a non-finite loss or weight."""

import os
import threading
from collections.abc import Callable
from pathlib import Path

from torchtap._launch.exit_message import write_stderr


class Alarm:
    def __init__(self, trace: Path, flush: Callable[[], object]) -> None:
        self._trace = trace
        self._flush = flush
        self._stopped_pid = 0
        self._must_stop: Callable[[], bool] | None = None

    def _report(self) -> str | None:
        self._flush()
        try:
            from torchtap._lazy import core
            from torchtap._questions.nan import find_nan

            self._must_stop = self._must_stop or core.NanWatch(os.fsencode(self._trace)).must_stop
        except ImportError:  # The core was compiled for another Python.
            return "a backward root or a weight is not finite: `torchtap nan` says why\n"
        if not self._must_stop():  # As for a deliberate infinity.
            return None
        return str(find_nan(self._trace, False, None, lambda _: None))

    def __call__(self) -> bool | None:
        """None to go on. Otherwise, whether this is another thread than the main one."""
        if self._stopped_pid == os.getpid() or (report := self._report()) is None:
            return None
        self._stopped_pid = os.getpid()
        write_stderr(f"torchtap: stopping the program (--stop-on-nan)\n{report}")
        return threading.current_thread() is not threading.main_thread()
