"""The exception that ends a recording, in the form of a trace's `.exception` file."""

import os
import traceback
from types import FrameType

import torchtap
from torchtap._adapter.names import library_folders

_MAX_BYTES = 4096
_MAX_FIELD_BYTES = 1000


def _is_users(frame: FrameType, libraries: tuple[str, ...]) -> bool:
    """The rule of src/adapter/python/frames/user_code.cpp."""
    file = frame.f_code.co_filename
    if file.startswith("<"):
        names = frame.f_globals
        return names.get("__name__") == "__main__" and names.get("__file__", file) == file
    return not file.startswith(libraries) and not any(
        folder in file for folder in ("/site-packages/", "/dist-packages/")
    )


def encode_exception(error: BaseException) -> bytes:
    import torch

    own = (
        os.path.join(os.path.dirname(package.__file__ or ""), "") for package in (torch, torchtap)
    )
    libraries = (*library_folders(), *own)
    frames = list(traceback.walk_tb(error.__traceback__))
    fields = [type(error).__name__]
    for candidates in (frames, [item for item in frames if _is_users(item[0], libraries)]):
        frame, line = candidates[-1] if candidates else (None, 0)
        fields += [frame.f_code.co_filename if frame else "", str(line)]
    try:
        message = str(error)
    except Exception:
        message = ""
    head = b"".join(os.fsencode(field)[:_MAX_FIELD_BYTES] + b"\0" for field in fields)
    return (head + message.encode(errors="backslashreplace"))[:_MAX_BYTES]
