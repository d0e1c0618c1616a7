"""Reading and writing the files that users name."""

import codecs
import os
import re
import stat
from pathlib import Path

from torchtap._trace import StrPath
from torchtap.catalog import _native
from torchtap.catalog._errors import CatalogError

_LARGEST_LIST_BYTES = 4 << 20
_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# What word processors and web pages put in place of plain characters.
_PLAIN = {0xA0: " ", 0x202F: " ", 0x200B: "", 0xFEFF: "", 0x1A: ""}
_PLAIN |= {0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"'}


def typed(text: str) -> str:
    """Text that C++ can take: an argument need not be UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def shown(path: StrPath) -> str:
    name = os.fspath(path)
    return name if name.isprintable() and name else repr(name)


def read_bytes(path: StrPath) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(_native.LARGEST_SNAPSHOT_BYTES + 1)
    except OSError as error:
        raise CatalogError(f"cannot read {shown(path)}: {error.strerror}; check the path") from None
    if len(data) > _native.LARGEST_SNAPSHOT_BYTES:
        raise CatalogError(
            f"{shown(path)} is over {_native.LARGEST_SNAPSHOT_BYTES >> 20} MiB, which no list or "
            "snapshot is; check the path"
        )
    return data


def decode(data: bytes, path: StrPath) -> str:
    """The text of a list, with "\\n" between its lines."""
    if len(data) > _LARGEST_LIST_BYTES:
        raise CatalogError(
            f"{shown(path)} is over {_LARGEST_LIST_BYTES >> 20} MiB, too large for a list; "
            "keep only the names in it"
        )
    encoding = next((name for mark, name in _ENCODINGS if data.startswith(mark)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise CatalogError(f"{shown(path)} is not text; save it as CSV or plain text in UTF-8")
    return re.sub("\r+\n?", "\n", text).translate(_PLAIN)


def write_text(path: StrPath, text: str) -> None:
    """Replaces a file whole or not at all. A pipe or a device is written to directly."""
    try:
        if os.path.exists(path) and not stat.S_ISREG(os.stat(path).st_mode):
            Path(path).write_bytes(text.encode())
            return
        target = Path(os.path.realpath(path))
        scratch = target.with_name(f".torchtap-{os.getpid()}.part")
        try:
            scratch.write_bytes(text.encode())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise CatalogError(
            f"cannot write {shown(path)}: {error.strerror}; choose another path"
        ) from None
