"""Finds the exception that is ending a recorded process, without wrapping the program's code."""

import sys

# What a multiprocessing worker's `run` raised. It has been handled by the time of `atexit`.
_raised_by_worker: BaseException | None = None


def _exception_of_worker() -> BaseException | None:
    """The exception in flight, if it has come out of a multiprocessing worker's `run`.

    A worker that was forked inside an `except` block also sees its parent's, which is not its own.
    """
    error = sys.exc_info()[1]
    frames = error.__traceback__ if error is not None else None
    return error if frames is not None and frames.tb_frame.f_code.co_name == "_bootstrap" else None


def _keep_exception() -> None:
    global _raised_by_worker
    if (error := _exception_of_worker()) is not None:
        _raised_by_worker = error


def watch_workers() -> None:
    """Keeps the exception of this process, or of a fork of it, if it is or becomes a worker."""
    from multiprocessing import process, util

    if sys.version_info < (3, 12):
        # A worker runs its finalizers while its exception is still in flight.
        util.Finalize(None, _keep_exception, exitpriority=sys.maxsize)
    else:
        # Since 3.12.4 it runs them later, so only the handlers in `_bootstrap` see the exception.
        # Tool ids 3 and 4 have no owner, and the recorder prefers 4.
        tool, monitoring = 3, sys.monitoring
        if monitoring.get_tool(tool) is None:
            monitoring.use_tool_id(tool, "torchtap")
            monitoring.register_callback(tool, monitoring.events.LINE, lambda *_: _keep_exception())
            code = vars(process.BaseProcess)["_bootstrap"].__code__
            monitoring.set_local_events(tool, code, monitoring.events.LINE)


def fatal_exception() -> BaseException | None:
    """The exception that is ending this process, if one is."""
    error = _exception_of_worker() if _raised_by_worker is None else _raised_by_worker
    if isinstance(error, SystemExit):
        # The workers of torch.multiprocessing.spawn pass their exception on, and then exit.
        return error.__context__ if error.code else None
    if error is not None:
        return error
    # pytest and the interactive prompt also set these, without ending the program.
    traceback = getattr(sys, "last_traceback", None)
    if traceback is not None and traceback.tb_frame.f_back is None and not hasattr(sys, "ps1"):
        return sys.last_value
    return None
