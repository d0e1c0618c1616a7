"""Recording from inside a program."""

import os
import sys
import warnings
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal, Protocol

from torchtap._adapter.options import Options, parse_max_size
from torchtap._adapter.steps import Steps, steps_as_text
from torchtap._errors import TraceWarning
from torchtap._lazy import core
from torchtap._reading.listing import StrPath, core_level
from torchtap._trace import Trace


class _Writable(Protocol):
    def write(self, text: str, /) -> object: ...


def _remove_temporary(path: str, owner_pid: int) -> None:
    import shutil

    if os.getpid() == owner_pid:  # A forked child runs finalizers too.
        shutil.rmtree(path, ignore_errors=True)


def _temporary_trace() -> Trace:
    import tempfile

    path = tempfile.mkdtemp(prefix="torchtap-", suffix=".ttap")
    trace = Trace(path)
    weakref.finalize(trace, _remove_temporary, path, os.getpid())
    return trace


@contextmanager
def record(
    path: StrPath | None = None,
    values: bool = False,
    *,
    stacks: bool = False,
    inner: bool = False,
    max_size: int | str | None = None,
    force: bool = False,
    steps: Steps | Iterable[Steps] | None = None,
    replayable: bool = False,
    memory: bool = False,
) -> Iterator[Trace]:
    """Records the operator calls of all threads of this process while the block runs.

    Args:
        path: The trace to create. By default a temporary one, which is removed with the `Trace`.
        values: Also store a summary of each tensor, for `Trace.nan` and `Trace.diff`.
        stacks: Also store the whole Python stack of each call.
        inner: Also store the calls that kernels make.
        max_size: Keep only the newest calls within this much disk: bytes, or text such as "2GB".
        force: Replace an existing trace at `path`, unless it is being written. Anything that is
            not a trace is never replaced.
        steps: Record only these steps, counted from the start of the block: a number, a range,
            text as `torchtap run --steps` takes it, or several of those.
        replayable: Also store the weights, batches and other data that `Trace.replay` and
            `Trace.tensor` cannot recompute. It implies `values`.
        memory: Also store allocations and frees, for `Trace.memory`.
    """
    from torchtap._adapter.recorder import load_recorder

    budget = None if max_size is None else parse_max_size(max_size)
    options = Options(
        values=values or replayable,
        stacks=stacks,
        inner=inner,
        max_size=budget,
        steps=steps_as_text(steps),
        replayable=replayable,
        memory=memory,
    )
    # Before importing the core, which would turn the GIL on in a free-threaded Python.
    recorder = load_recorder()

    trace = _temporary_trace() if path is None else Trace(path)
    core.create_trace(os.fsencode(trace.path if path is None else path), force, "force=True")
    recording = recorder.start_trace(trace.path, options, follow_forks=False)
    try:
        yield trace
    except Exception as error:
        recorder.stop(recording, exception=error)
        raise
    finally:
        recorder.stop(recording)


def step() -> None:
    """Ends a step. From the first call on, these calls count steps and optimizer steps do not.

    It does nothing while no recording is active, so it can stay in a program.
    """
    adapter = sys.modules.get("torchtap._adapter.recorder")
    if adapter is not None and adapter.load_recorder.cache_info().currsize:
        adapter.load_recorder().step()


@contextmanager
def log(file: _Writable | None = None, *, level: Literal["call", "op"] = "op") -> Iterator[None]:
    """Prints each operator call in the text form as it returns, while the block runs.

    Args:
        file: Where to write. By default whatever `sys.stdout` is at the time.
        level: Which calls to print.
    """
    from torchtap._adapter.recorder import load_recorder

    if level not in ("call", "op"):
        raise ValueError(f"log takes level 'call' or 'op', not {level!r}; use record for the tree")
    if file is not None and not callable(getattr(file, "write", None)):
        raise TypeError(f"log needs an open text file, not {file!r}; use record to write a trace")
    recorder = load_recorder()
    printer = core.Log(file, core_level(level))
    recording = recorder.start_live(printer.consumer())
    try:
        yield
    finally:
        recorder.stop(recording)
        if failure := printer.finish():
            warnings.warn(f"the log stopped early: {failure}", TraceWarning, stacklevel=3)
