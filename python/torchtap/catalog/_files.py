"""Reads and writes the files that users name: snapshots, lists and labels."""

import codecs
import os
import re
import stat
from pathlib import Path

from torchtap._reading.listing import StrPath
from torchtap.catalog import _native
from torchtap.catalog._errors import CatalogError

_MAX_LIST_BYTES = 4 << 20
_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Characters that word processors and web pages insert, with their plain equivalents.
_TO_PLAIN_TEXT = {0xA0: " ", 0x202F: " ", 0x200B: "", 0xFEFF: "", 0x1A: ""}
_TO_PLAIN_TEXT |= {0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"'}


def valid_utf8(text: str) -> str:
    """Escapes the surrogates of a non-UTF-8 argument, which cannot be passed to C++."""
    return text.encode(errors="backslashreplace").decode()


def display_path(path: StrPath) -> str:
    name = os.fspath(path)
    return name if name.isprintable() and name else repr(name)


def read_bytes(path: StrPath) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(_native.MAX_SNAPSHOT_BYTES + 1)
    except OSError as error:
        raise CatalogError(
            f"cannot read {display_path(path)}: {error.strerror}; check the path"
        ) from None
    if len(data) > _native.MAX_SNAPSHOT_BYTES:
        raise CatalogError(
            f"{display_path(path)} is over {_native.MAX_SNAPSHOT_BYTES >> 20} MiB, too large for a "
            "list or a snapshot; check the path"
        )
    return data


def decode(data: bytes, path: StrPath) -> str:
    """The text of a list, with "\\n" between its lines."""
    if len(data) > _MAX_LIST_BYTES:
        raise CatalogError(
            f"{display_path(path)} is over {_MAX_LIST_BYTES >> 20} MiB, too large for a list; "
            "keep only the names in it"
        )
    encoding = next((name for mark, name in _ENCODINGS if data.startswith(mark)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise CatalogError(
            f"{display_path(path)} is not text; save it as CSV or plain text in UTF-8"
        )
    return re.sub("\r+\n?", "\n", text).translate(_TO_PLAIN_TEXT)


def write_text(path: StrPath, text: str) -> None:
    """Replaces a file atomically. A pipe or a device is written to directly."""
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
            f"cannot write {display_path(path)}: {error.strerror}; choose another path"
        ) from None
