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
        self._false_alarms = 0

    def _report(self) -> str | None:
        self._flush()
        try:
            from torchtap._questions.nan import find_nan

            answer = find_nan(self._trace, False, None, lambda _: None)
        except ImportError:  # The core was compiled for another Python.
            return "a backward root or a weight is not finite: `torchtap nan` says why\n"
        return str(answer) if answer.found else None

    def __call__(self) -> bool | None:
        """None to go on. Otherwise, whether this is another thread than the main one."""
        if self._stopped_pid == os.getpid():
            return None
        # A deliberate infinity can raise a false alarm at every step, and each check reads the
        # whole trace. So only the alarms whose number is a power of two are checked.
        count, self._false_alarms = self._false_alarms, self._false_alarms + 1
        if count & (count - 1) or (report := self._report()) is None:
            return None
        self._stopped_pid = os.getpid()
        write_stderr(f"torchtap: stopping the program (--stop-on-nan)\n{report}")
        return threading.current_thread() is not threading.main_thread()
