"""The lines of source code that a page quotes."""

from collections.abc import Sequence

from torchtap._lazy import core
from torchtap._questions import wording

_LINES_BESIDE = 2
_MAX_LINE_CHARS = 240


def source_lines(
    locations: Sequence[tuple[int, int]], files: Sequence[str], max_bytes: int
) -> dict[int, dict[int, str]]:
    """Texts by file and line. A location is a line number in one of `files`."""
    on_disk = {file: wording.lines_on_disk(files[file]) for file in {file for file, _ in locations}}
    found: dict[int, dict[int, str]] = {}
    # The lines themselves go first, in case there is no room for their neighbours.
    distances = sorted(range(-_LINES_BESIDE, _LINES_BESIDE + 1), key=abs)
    wanted = ((file, line + distance) for distance in distances for file, line in locations)
    for file, line in wanted:
        if not 1 <= line <= len(on_disk[file]) or line in found.setdefault(file, {}):
            continue
        text = on_disk[file][line - 1][: 2 * _MAX_LINE_CHARS].rstrip().expandtabs(4)
        found[file][line] = wording.clip(core.printable(text), _MAX_LINE_CHARS)
        max_bytes -= len(f'"{line}":"{found[file][line]}",'.encode())
        if max_bytes <= 0:
            break
    return found
