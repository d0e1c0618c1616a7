"""Write traces for Perfetto, as Parquet tables, or as a Graphviz graph."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from torchtap._errors import Error
from torchtap._output.arrow import TABLES, import_pyarrow, write_parquet
from torchtap._reading.listing import open_export
from torchtap.cli import common, filters

_GRAPHVIZ_SLOW_ABOVE_CALLS = 3000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "traces",
        metavar="TRACE",
        nargs="+",
        help="the NAME.ttap directory to read; several, such as one per host, are merged",
    )
    parser.add_argument(
        "--format",
        choices=("perfetto", "parquet", "dot"),
        required=True,
        help="perfetto: a timeline; parquet: a folder of tables; dot: a graph of the data flow",
    )
    parser.add_argument(
        "-o", "--output", metavar="PATH", required=True, help="where to write; - is stdout"
    )
    parser.add_argument("--force", action="store_true", help="replace an existing export")
    common.add_level_arguments(parser)
    filters.add_arguments(parser)
    common.add_events_argument(parser)


def _is_table(path: Path) -> bool:
    return any(path.match(f"{table}*.parquet") for table in TABLES) and path.is_file()


def _check_free(path: Path, name: str, *, folder: bool, force: bool) -> None:
    if not path.exists():
        return
    if not (path.is_dir() if folder else path.is_file()):
        kind = "folder" if folder else "regular file"
        raise Error(f"{name!r} is not a {kind}, so it is never replaced; choose another -o")
    parts = sorted(path.iterdir()) if folder else [path]
    if folder and (other := next((part for part in parts if not _is_table(part)), None)):
        raise Error(
            f"will not replace {name!r}: it holds {other.name!r}, which is not part of an export; "
            "choose another -o"
        )
    if parts and not force:
        raise Error(f"{name!r} exists already; use --force to replace it, or choose another -o")


@contextlib.contextmanager
def _staged(name: str, *, folder: bool, force: bool) -> Iterator[Path]:
    """Yields a temporary path, and moves it to `name` once the export is complete."""
    import tempfile

    try:
        _check_free(Path(name), name, folder=folder, force=force)
        path = Path(os.path.realpath(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        # An existing folder is filled and not replaced: it may be a mount point, or the working
        # directory.
        parent = path if path.is_dir() else path.parent
        old = list(path.iterdir()) if path.is_dir() else []
        with tempfile.TemporaryDirectory(prefix=".torchtap-", dir=parent) as scratch:
            draft = Path(scratch, "export")
            if folder:
                draft.mkdir()
            yield draft
            if parent == path:
                for table in old:
                    table.unlink()
                for table in draft.iterdir():
                    table.rename(path / table.name)
            else:
                _check_free(path, name, folder=folder, force=force)
                draft.replace(path)
    except OSError as error:
        if isinstance(error, Error):
            raise
        cause = error.strerror or error
        raise Error(f"cannot write {name!r}: {cause}; choose another -o") from error


def execute(arguments: argparse.Namespace) -> int:
    chosen = filters.chosen(arguments)
    source = open_export(arguments.traces, arguments.level, chosen)
    write_file = source.dot if arguments.format == "dot" else source.perfetto
    with common.question() as (progress, _):
        if arguments.output == "-":
            if arguments.format == "parquet":
                raise Error("Parquet tables go into a folder, not to stdout; name one with -o")
            if arguments.format == "perfetto" and sys.stdout.isatty():
                raise Error(
                    "a Perfetto trace is binary, and stdout is a terminal; name a file with -o"
                )
            calls = write_file(sys.stdout.buffer.write, progress)
        elif arguments.format == "parquet":
            import_pyarrow()
            with _staged(arguments.output, folder=True, force=arguments.force) as draft:
                calls = write_parquet(source, draft, progress)
        else:
            with (
                _staged(arguments.output, folder=False, force=arguments.force) as draft,
                draft.open("wb") as file,
            ):
                calls = write_file(file.write, progress)
    common.warn(*source.warnings())

    if calls == 0:
        filters.explain_no_calls(chosen, arguments.level, arguments.traces)
    elif arguments.output != "-":
        common.tell(f"wrote {calls:,} call{'s' * (calls != 1)} to {arguments.output!r}")
    if arguments.format == "dot" and calls > _GRAPHVIZ_SLOW_ABOVE_CALLS:
        common.tell("Graphviz is slow on a graph this large; narrow it with --step or --module")
    return 0
