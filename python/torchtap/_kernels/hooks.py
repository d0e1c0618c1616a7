"""How kernels are described to the recorder, and how torch's functions are watched."""

import contextlib
import enum
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torchtap._import_hook import when_imported


class Use(enum.IntEnum):
    """Must match Use in src/adapter/record/use.h."""

    IGNORED = 0
    READ = 1
    MUTATED = 2
    OVERWRITTEN = 3
    READ_AFTER = 4


class Parameter(NamedTuple):
    name: str
    position: int
    """Among the arguments of a launch. One that is not there is looked for by its name."""
    use: Use


class Signature(NamedTuple):
    name: str
    parameters: tuple[Parameter, ...]
    declared: bool
    """Whether the uses are facts, and not guesses from the kernel's source."""


Describe = Callable[[Any], Signature | None]
Wrap = Callable[[Callable[..., Any], Describe, bool], Any]
"""Takes a function that launches a kernel, and gives one that also records the launch. It is
written in C, so that it adds no frame for Dynamo to compile. If the last argument is true, the
function is a method, and the kernel is described from its `self`; if not, from the caller's line.
"""


@functools.cache
def _warn(message: str) -> None:
    # Not a warning of Python's, which the program may have turned into an error.
    with contextlib.suppress(OSError):
        print(f"torchtap: warning: {message}", file=sys.stderr)


@contextlib.contextmanager
def never_raising(loss: str) -> Iterator[None]:
    """Another version of torch or Triton must cost the trace a fact, and the program nothing."""
    try:
        yield
    except Exception as error:
        _warn(f"{loss}: {type(error).__name__}: {error}")


def after_method(module: str, path: str, loss: str, observe: Callable[..., None]) -> None:
    """Has `observe` called with the arguments of the method, each time that it has returned."""
    owner, name = path.split(".")

    def install() -> None:
        with never_raising(loss):
            cls = getattr(sys.modules[module], owner)
            original = getattr(cls, name)

            @functools.wraps(original)
            def watched(*args: object, **kwargs: object) -> object:
                result = original(*args, **kwargs)
                with never_raising(loss):
                    observe(*args, **kwargs)
                return result

            setattr(cls, name, watched)

    when_imported(module, install)
