"""Reads a trace for `coverage`, has the stand-in device run its composites, and reads it again."""

import contextlib
import json
import os

from torchtap._errors import AdapterError
from torchtap._reading.listing import StrPath
from torchtap.catalog import _native
from torchtap.catalog._sources import Source


def _obstacle(source: Source) -> str:
    """Why the installed torch cannot stand in for a snapshot's. Empty if it can."""
    from torchtap._adapter.torch_install import find_torch

    needed = source.catalog.torch_version().partition("+")[0]
    try:
        installed = needed if source.records is not None else find_torch().public_version()
    except AdapterError:
        installed = None
    if installed != needed:
        return f"torch {needed} is not installed here"
    # No tensor gets onto the stand-in without these.
    is_whole = all(map(source.catalog.has, ("empty_strided", "copy_", "_copy_from")))
    return "" if is_whole else "the snapshot lacks some of torch's operators"


def _read(
    trace: StrPath, backend: _native.Backend, paths: _native.Paths, signatures: bool
) -> _native.Coverage:
    coverage = _native.Coverage(backend, paths, os.fsencode(trace), signatures)
    while coverage.read():
        pass
    return coverage


def _on_stand_in(
    trace: StrPath, backend: _native.Backend, paths: _native.Paths, signatures: bool
) -> _native.Coverage:
    from torchtap.catalog._stand_in import StandIn, StandInError

    coverage = _read(trace, backend, paths, signatures)
    with contextlib.closing(StandIn(json.loads(backend.stand_in()))) as stand_in:
        if calls := paths.collected():
            try:
                paths.finish(backend, *stand_in.record(calls, decompose=False))
            except StandInError as error:
                paths.give_up(str(error))
                return _read(trace, backend, paths, signatures)
            coverage = _read(trace, backend, paths, signatures)
        calls = [call for calls in coverage.calls_to_decompose() for call in calls]
        with contextlib.suppress(StandInError):  # The decompositions are then `untried`.
            coverage.read_decompositions(*stand_in.record(calls, decompose=True))
    return coverage


def run_coverage(
    trace: StrPath, backend: _native.Backend, source: Source, signatures: bool
) -> _native.Coverage:
    paths = _native.Paths(signatures)
    if backend.has_own_paths():
        if not (obstacle := _obstacle(source)):
            return _on_stand_in(trace, backend, paths, signatures)
        paths.give_up(obstacle)
        return _read(trace, backend, paths, signatures)

    coverage = _read(trace, backend, paths, signatures)
    if source.records is not None and (operators := coverage.calls_to_decompose()):
        from torchtap.catalog._decompose import missing_in_decomposition

        coverage.set_decompositions(
            [missing_in_decomposition(calls, backend.lacks) for calls in operators]
        )
    return coverage
