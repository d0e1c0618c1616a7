"""The lines of source code that a page quotes."""

from collections.abc import Iterable, Sequence

from torchtap import _core
from torchtap._questions import words

_LINES_BESIDE = 2
_WIDEST_LINE = 240


def source_lines(
    places: Sequence[tuple[int, int]], files: Sequence[str], most_bytes: int
) -> dict[int, dict[int, str]]:
    """Texts by file and line. A place is a line of one of `files`."""
    on_disk = {file: words.lines_on_disk(files[file]) for file in {file for file, _ in places}}
    found: dict[int, dict[int, str]] = {}

    def wanted() -> Iterable[tuple[int, int]]:
        # The lines themselves go first, in case there is no room for their neighbours.
        for distance in sorted(range(-_LINES_BESIDE, _LINES_BESIDE + 1), key=abs):
            yield from ((file, line + distance) for file, line in places)

    for file, line in wanted():
        if not 1 <= line <= len(on_disk[file]) or line in found.setdefault(file, {}):
            continue
        text = on_disk[file][line - 1][: 2 * _WIDEST_LINE].rstrip().expandtabs(4)
        found[file][line] = words.clip(_core.printable(text), _WIDEST_LINE)
        most_bytes -= len(f'"{line}":"{found[file][line]}",'.encode())
        if most_bytes <= 0:
            break
    return found
