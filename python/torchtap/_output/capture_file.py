"""Checking and copying the file that holds a captured call's inputs.

src/format/capture_file.h has its layout.
"""

import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from torchtap._errors import TraceError
from torchtap._lazy import core

_HEADER = struct.Struct("<8sII")
_MAGIC = b"TTAPCAP\n"
_PIECE_BYTES = 1 << 20


def _fault(file: BinaryIO, name: str, has_header: bool, size: int) -> str | None:
    """What is wrong with the file, if anything. Without a header only its size can be checked."""
    header = file.read(_HEADER.size)
    magic, name_crc, expected = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
    is_marked = magic == _MAGIC and len(header) == _HEADER.size
    if has_header and is_marked and name_crc != core.crc32c(0, os.fsencode(name)):
        return "was written for another call, or its header is corrupted"
    found = os.fstat(file.fileno()).st_size
    if found != size:
        change = "is truncated" if found < size else "is too long"
        return f"{change}: it has {found:,} bytes, and should have {size:,}"
    if not has_header:
        return None
    crc = 0
    while piece := file.read(_PIECE_BYTES):
        crc = core.crc32c(crc, piece)
    return None if is_marked and crc == expected else "is corrupted: its checksum does not match"


@dataclass(frozen=True)
class CaptureFile:
    path: Path
    start: int
    """Where the data begins."""

    @classmethod
    def checked(cls, trace: Path, index: int, capture: dict[str, Any]) -> "CaptureFile":
        path = trace / capture["file"]
        if not path.is_file() or path.is_symlink():
            raise TraceError(
                f"the inputs of call {index} are no longer in the trace; "
                f"record again with --capture {index}"
            )
        start = capture["random_state"][0]
        size = max(sum(extent) for extent in (capture["random_state"], *capture["inputs"]))
        try:
            with path.open("rb") as file:
                fault = _fault(file, path.name, start != 0, size)
        except OSError as error:
            fault = f"cannot be read: {error.strerror}"
        if fault is not None:
            raise TraceError(
                f"{os.fspath(path)!r}, which holds the inputs of call {index}, {fault}; "
                f"restore the file from a copy, or record again with --capture {index}"
            )
        return cls(path, start)

    def copy_to(self, target: Path) -> None:
        import shutil

        with self.path.open("rb") as source, target.open("wb") as copy:
            source.seek(self.start)
            shutil.copyfileobj(source, copy)
