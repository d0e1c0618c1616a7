"""`core` stands for the compiled module `torchtap._core`, and imports it on first use.

`import torchtap` must not load the core: a recorded program may run in a Python that the core was
not compiled for, and loading it turns the GIL on in a free-threaded Python.
"""

from typing import TYPE_CHECKING

__all__ = ["core"]


class _LazyCore:
    def __getattr__(self, name: str) -> object:
        from torchtap import _core

        setattr(self, name, getattr(_core, name))
        return getattr(self, name)


if TYPE_CHECKING:
    from torchtap import _core as core
else:
    core = _LazyCore()
