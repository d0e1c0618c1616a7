"""Assembles the page of `torchtap report` from the files in this folder and the core's data."""

import base64
import hashlib
import html
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from torchtap import __version__
from torchtap._errors import CannotTellError
from torchtap._lazy import core
from torchtap._output.page.findings import (
    Fields,
    check_findings,
    diff_finding,
    named_calls,
    nan_finding,
)
from torchtap._output.page.memory import memory_view
from torchtap._output.page.overview import filter_options, norms_view, overview
from torchtap._output.page.sources import source_lines
from torchtap._questions.check import check
from torchtap._questions.diff import Comparison, compare
from torchtap._questions.nan import find_nan
from torchtap._questions.stats import narrowing
from torchtap._reading.listing import OnProgress, Warn, check_trace
from torchtap._reading.selection import Filters, core_filters

# These leave room below 20 MB for the findings and the page's own files.
_MAX_DATA_BYTES = 16_000_000
_MAX_NORM_BYTES = 3_000_000  # Of the data's.
_MAX_SOURCE_BYTES = 2_000_000
_MARK = b'<meta name="generator" content="torchtap '
_SCRIPTS = (
    "dom",
    "run",
    "list",
    "modules",
    "graph",
    "detail",
    "calls",
    "charts",
    "values",
    "findings",
    "parameters",
    "waste",
    "memory",
    "main",
)


@dataclass(frozen=True)
class Options:
    max_calls: int
    source: bool
    comparison: Comparison
    filters: Filters
    setup: bool


@dataclass(frozen=True)
class Page:
    html: bytes
    listed: int
    folded: int
    left_out: int


def is_report(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return _MARK in file.read(256)
    except OSError:
        return False


def name_of(trace: str) -> str:
    return os.path.basename(os.path.abspath(trace)).removesuffix(".ttap") or "trace"


def _shown(name: str) -> str:
    return core.printable(os.fsencode(name).decode(errors="backslashreplace"))


def _stage(progress: OnProgress, number: int, count: int) -> OnProgress:
    """The progress callback for one of `count` passes, which share the progress equally."""
    return progress and (lambda share: progress((number + share) / count))


def _ignore(_: str) -> None:
    """Every pass over a trace gives the same warnings, so only those of the page's data count."""


def _read_run(
    path: str, pinned: set[int], options: Options, runs: int, stages: Iterator[OnProgress]
) -> Fields:
    progress, nan = next(stages), None
    if check_trace(path)["values"]:
        nan = nan_finding(find_nan(path, True, progress, _ignore))
    checked = check_findings(check(path, next(stages), _ignore).json)
    pinned = pinned | {call["index"] for call in named_calls([nan, checked])}
    parts = {
        **overview(path, options.filters, options.setup, next(stages)),
        "norms": norms_view(path, options.filters, _MAX_NORM_BYTES // runs, next(stages)),
        "memory": memory_view(path, next(stages)),
        "filters": filter_options(options.filters),
    }
    room = _MAX_DATA_BYTES // runs - len(json.dumps(parts, separators=(",", ":")))
    run: Fields = json.loads(
        core.page_data(
            os.fsencode(path),
            options.max_calls,
            max(room, 0),
            pinned,
            next(stages),
            core_filters(options.filters),
            options.setup,
        )
    )
    frames = [frame for site in run["sites"] for frame in (site.get("user", {}), site)]
    locations = [(frame["file"], frame["line"]) for frame in frames if "file" in frame]
    max_bytes = _MAX_SOURCE_BYTES // runs
    run["sources"] = source_lines(locations, run["texts"], max_bytes) if options.source else None
    for file in {file for file, _ in locations}:
        run["texts"][file] = core.printable(run["texts"][file])
    return {**run, **parts, "name": _shown(name_of(path)), "nan": nan, "check": checked}


def _hash_source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _fill(title: str, data: Any) -> bytes:
    def read(name: str) -> str:
        return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")

    script = "\n".join(['"use strict";', *(read(f"{name}.js") for name in _SCRIPTS)])
    style = read("page.css")
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return (
        Template(read("page.html"))
        .substitute(
            version=__version__,
            title=html.escape(title),
            script=script,
            script_hash=_hash_source(script),
            style=style,
            style_hash=_hash_source(style),
            # Only `<` can end the script element that holds the data.
            data=text.replace("<", "\\u003c"),
        )
        .encode()
    )


def _compare(
    paths: Sequence[str], options: Options, progress: OnProgress, warn: Warn
) -> Fields | None:
    how = options.comparison
    try:
        report = compare(
            (paths[0], paths[-1]), how, progress, _ignore, aligned=True, filters=options.filters
        )
    except CannotTellError as error:
        if narrowing(options.filters) or how.pair_steps:
            raise
        warn(f"the page compares nothing: {error}")
        return None
    return {**diff_finding(report.json, len(paths)), "ranks": how.ranks}


def make_page(paths: Sequence[str], options: Options, progress: OnProgress, warn: Warn) -> Page:
    """The page of one trace, or of two."""
    compared = len(paths) == 2 or options.comparison.ranks is not None
    passes = 6 * len(paths) + compared
    stages = (_stage(progress, number, passes) for number in range(passes))
    pinned: list[set[int]] = [set() for _ in paths]
    diff = _compare(paths, options, next(stages), warn) if compared else None
    for call in named_calls(diff):
        pinned[call["run"]].add(call["index"])

    runs = [
        _read_run(path, pins, options, len(paths), stages)
        for path, pins in zip(paths, pinned, strict=True)
    ]
    for letter, run in zip("AB", runs, strict=False):
        for message in run["warnings"]:
            warn(f"run {letter}: {message}" if len(runs) == 2 else message)

    rows = [row for run in runs for process in run["processes"] for row in process["rows"]]
    gaps = [row for row in rows if isinstance(row, dict)]
    return Page(
        _fill(" vs ".join(run["name"] for run in runs), {"runs": runs, "diff": diff}),
        listed=len(rows) - len(gaps),
        folded=sum(gap["folded"] for gap in gaps),
        left_out=sum(gap["left_out"] for gap in gaps),
    )
