"""Provides an adapter that has passed its self-test: the wheel's own, or one compiled here.

Compiled libraries and self-test verdicts are kept in the per-user cache. If a library exists and
has passed, it is returned without taking a lock. Otherwise one process takes the build lock,
compiles the library unless a usable one exists, runs the self-test and stores the verdict. Files
are renamed into place, so any number of processes on any number of hosts can ask at once.
"""

import contextlib
import hashlib
import os
import shutil
import tempfile
from pathlib import Path

from torchtap._adapter import compiler, self_test
from torchtap._adapter.build_lock import build_lock
from torchtap._adapter.locations import Locations, cache_root, checksum, checksum_path, is_built
from torchtap._adapter.sources import Adapter
from torchtap._adapter.torch_install import SUPPORTED, TorchInstall
from torchtap._errors import AdapterError

_SCRATCH_PREFIX = "building-"
_SET_CACHE = "set TORCHTAP_CACHE_DIR to a directory that can be written"

under_test: dict[str, Path] = {}
"""Set only in the self-test's process: the path of the library under test, by adapter name."""


def _is_writable(folder: Path) -> bool:
    nearest = next(filter(os.path.exists, (folder, *folder.parents)))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def _unwritable(adapter: Adapter, cause: object) -> AdapterError:
    return AdapterError(f"cannot build the {adapter.name} in {cache_root()}: {cause}; {_SET_CACHE}")


def require_buildable(adapter: Adapter, torch: TorchInstall) -> None:
    """Raises if a compiler or header is missing or the cache is unwritable. Writes nothing."""
    compiler.find_compiler()
    torch.include_dir()
    if adapter.needs_python:
        compiler.python_include_dir()
    if not _is_writable(folder := Locations(adapter, torch).compiled.parent):
        raise _unwritable(adapter, f"{folder} cannot be created or written")


def _warn_once_if_untested(torch: TorchInstall) -> None:
    if torch.is_tested():
        return
    marker = cache_root() / f"untested-{hashlib.sha256(torch.identity().encode()).hexdigest()[:16]}"
    if not marker.exists():
        compiler.say(
            f"torch {torch.version} is untested (the tested ones are the CPU and CUDA "
            f"releases {SUPPORTED}), but it passed the self-test, so torchtap uses it"
        )
        with contextlib.suppress(OSError):
            marker.touch()


class _Preparer:
    """Builds and tests one adapter for one torch."""

    def __init__(self, adapter: Adapter, torch: TorchInstall) -> None:
        self._adapter, self._torch = adapter, torch
        self.locations = Locations(adapter, torch)
        self.compiled = self.locations.compiled

    def _verdict_path(self, library: Path) -> Path:
        """The file is empty if the test passed, and else says what failed."""
        key = hashlib.sha256(checksum_path(library).read_bytes() + self_test.source()).hexdigest()
        return self.compiled.with_name(f"{key[:16]}.self-test")

    def verdict(self, library: Path) -> str | None:
        """The cached list of failures, which is empty for a pass. None if the test has not run."""
        if not self._adapter.canaries:
            return ""
        try:
            return self._verdict_path(library).read_text("utf-8", "replace")
        except OSError:
            return None

    def _test(self, library: Path, retest: bool) -> str:
        verdict = self.verdict(library)
        if verdict is None or (verdict and retest):
            verdict = self_test.run(self._adapter, self._torch, library)
            path = self._verdict_path(library)
            try:
                # Renamed into place, because a file that is still empty would read as a pass.
                partial = path.with_suffix(".partial")
                partial.write_text(verdict, "utf-8", "replace")
                partial.replace(path)
            except OSError:
                compiler.say(f"each process repeats the self-test; {_SET_CACHE}")
            if not verdict:
                _warn_once_if_untested(self._torch)
        return verdict

    def _build(self) -> None:
        folder, name = self.compiled.parent, self._adapter.name
        compiler.say(f"building the {name} for torch {self._torch.version}, once")
        with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=folder) as scratch:
            output = Path(scratch, self.compiled.name)
            compiler.compile_adapter(self._adapter, self._torch, output, folder / "build.log")
            # Another process may have taken the lock over, finished first and loaded its library.
            if not is_built(self.compiled):
                checksum_path(self.compiled).write_text(checksum(output))
                output.replace(self.compiled)
        for leftover in folder.glob(f"{_SCRATCH_PREFIX}*"):
            shutil.rmtree(leftover, ignore_errors=True)

    def prepare(self, retest: bool) -> Path:
        """Tests the existing library. Compiles one if there is none, or if the wheel's fails."""
        name, version = self._adapter.name, self._torch.version
        library = self.locations.existing()
        if library is not None and library != self.compiled:
            if not (failure := self._test(library, retest)):
                return library
            problem = f"the wheel's {name} fails its self-test on torch {version} ({failure})"
            try:
                require_buildable(self._adapter, self._torch)
            except AdapterError as error:
                raise AdapterError(f"{problem}, and {error}") from None
            compiler.say(problem)
        if library != self.compiled:
            self._build()
        if failure := self._test(self.compiled, retest):
            raise AdapterError(
                f"the {name} fails its self-test on torch {version}, so its results could be "
                f"wrong: {failure}; upgrade torchtap, or use a release of torch from {SUPPORTED} "
                "(`torchtap doctor --build` repeats the test)"
            )
        return self.compiled


def ensure_adapter(adapter: Adapter, torch: TorchInstall, *, retest: bool = False) -> Path:
    """The adapter for `torch`, built and tested if need be. `retest` repeats a test that failed."""
    if adapter.name in under_test:
        return under_test[adapter.name]
    preparer = _Preparer(adapter, torch)
    folder, library = preparer.compiled.parent, preparer.locations.existing()
    if library is None:
        require_buildable(adapter, torch)
    elif preparer.verdict(library) == "":
        return library
    elif not _is_writable(folder):
        return preparer.prepare(retest)
    waiting = f"waiting for another process to prepare the {adapter.name}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with build_lock(folder / "lock", on_wait=lambda: compiler.say(waiting)):
            return preparer.prepare(retest)
    except OSError as error:
        raise _unwritable(adapter, error) from None
