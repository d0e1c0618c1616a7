"""Makes calls of the kernels that bypass the dispatcher: Inductor's, and a user's Triton kernels.

docs/compile.md lists what is wrapped for that.
"""

import functools

from torchtap._kernels.hooks import Wrap
from torchtap._kernels.inductor import watch_inductor
from torchtap._kernels.user_triton import watch_triton

__all__ = ["watch_kernels"]


@functools.cache
def watch_kernels(wrap: Wrap) -> None:
    """From now on. It imports neither Inductor nor Triton."""
    watch_inductor(wrap)
    watch_triton(wrap)
