"""What runs inside a recorded process, called by sitecustomize."""

import contextlib
import os
import sys
from pathlib import Path

from torchtap._launch.exit_message import note_failure, print_exit_message, write_stderr
from torchtap._launch.fatal_exception import fatal_exception, watch_workers
from torchtap._launch.settings import Settings
from torchtap._launch.watcher import dismiss_watcher

_stops = contextlib.ExitStack()


def _stop_with_worker(_: object = None) -> None:
    """Forked multiprocessing workers skip atexit: they run their finalizers, then os._exit."""
    from multiprocessing import process, util

    if process.parent_process() is not None:
        util.Finalize(None, _stops.close, exitpriority=-sys.maxsize)


def start(encoded: str) -> None:
    from multiprocessing import util

    from torchtap._adapter import self_test
    from torchtap._adapter.recorder import load_recorder

    settings = Settings.decode(encoded)
    trace = Path(settings.start_directory, settings.trace)
    self_test.launcher_python = settings.launcher_python
    try:
        recorder = load_recorder()
    except Exception as error:
        note_failure(trace, error)
        raise
    if settings.options.stop_on_nan:
        from torchtap._launch.alarm import Alarm

        recorder.on_alarm(Alarm(trace, recorder.flush))
    recording = recorder.start_trace(trace, settings.options, follow_forks=True)

    def stop() -> None:
        error = fatal_exception()
        recorder.stop(recording, exception=error, died=error is not None)

    _stops.callback(stop)
    if settings.upcast or settings.check_precision:
        from torchtap._launch import precision

        report = precision.start(settings)
        _stops.callback(lambda: write_stderr(report()))
    watch_workers()
    _stop_with_worker()
    util.register_after_fork(recorder, _stop_with_worker)


def finish(encoded: str) -> None:
    settings = Settings.decode(encoded)
    _stops.close()
    if os.getpid() == settings.first_pid:
        dismiss_watcher(settings.watcher_pid, settings.launcher_mark)
        failed = fatal_exception() is not None
        steps = settings.options.steps
        print_exit_message(settings.start_directory, settings.trace, steps, failed=failed)
