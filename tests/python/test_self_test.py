"""The self-test: a change in torch is an error that names it, and a new torch is not refused."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import torchtap
from adapters import overlay, relabelled_torch
from commands import assert_error, cli, python, write
from prebuild import copy_as_prebuilt
from torchtap._adapter import cache, locations
from torchtap._adapter.locations import Locations
from torchtap._adapter.sources import INTERCEPTOR, RECORDER
from torchtap._adapter.torch_install import TorchInstall, find_torch, read_install

PROGRAM = ("-c", "import torch; print(torch.ones(1).neg().item())")
NO_COMPILER = {"PATH": "", "CXX": ""}

# Alters each name in turn, as though torch had changed it, and prints what the canaries say.
ALTER_EACH_NAME = """if True:
    import ctypes, json, pathlib, sys, torch
    from torchtap._adapter import canaries
    from torchtap._adapter.names import read_names

    library, libtorch, *suites = sys.argv[1:]
    library = ctypes.CDLL(library)
    subject = canaries.Subject(library, libtorch, sys.executable, pathlib.Path.cwd())
    names, found = read_names(library), {}
    found["as it is"] = list(canaries.find_failures(subject, suites, names))
    for suite in map(canaries.load_suite, suites):
        suite.answers.clear()
        for role in suite.names:
            for name in names[role]:
                altered = name[:2] + "X" + name[2:]
                found[altered] = list(suite.failures(subject, {**names, role: [altered]}))
    found["new"] = list(canaries.find_failures(subject, [], {**names, "new.role": ["name"]}))
    print(json.dumps(found))
"""


@pytest.mark.parametrize("adapter", [RECORDER, INTERCEPTOR], ids=lambda adapter: adapter.name)
def test_each_name_has_a_canary_that_notices_a_change_and_names_it(adapter, folder):
    torch = find_torch()
    libraries = (cache.ensure_adapter(adapter, torch), torch.library_dir() / "libtorch_cpu.so")
    done = python("-c", ALTER_EACH_NAME, *libraries, *adapter.canaries)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert found.pop("as it is") == []
    assert found.pop("new") == ["the name new.role has no canary"]
    assert len(found) >= 15
    assert {
        name: failures
        for name, failures in found.items()
        if len(failures) != 1 or repr(name) not in failures[0]
    } == {}


@pytest.fixture
def recorder():
    return cache.ensure_adapter(RECORDER, find_torch())


@pytest.fixture
def other_torch(recorder, folder, monkeypatch):
    """Puts another torch first on the path, and its recorder, not yet tested, in a new cache."""

    def install(version=None, edits=None):
        path = relabelled_torch("other", version, edits=edits)
        monkeypatch.setenv("PYTHONPATH", path)
        monkeypatch.setenv("TORCHTAP_CACHE_DIR", str(folder / "cache"))
        library = Locations(RECORDER, read_install(Path(path, "torch"))).compiled
        library.parent.mkdir(parents=True)
        shutil.copy(recorder, library)
        shutil.copy(locations.checksum_path(recorder), library.parent)

    return install


@pytest.mark.parametrize(
    ("version", "tested"),
    [
        ("2.9.0", True),
        ("2.13.0+cpu", True),
        ("2.16.1+cu132", True),
        ("2.17.0", False),
        ("3.0.0", False),
        ("2.16.0.dev20261101+cu132", False),
        ("2.10.0a0+b558c986e8.nv25.11", False),
        ("2.12.0+rocm7.2", False),
    ],
)
def test_later_releases_nightlies_and_vendors_builds_are_untested(version, tested):
    assert TorchInstall(Path(), version, "").is_tested() == tested


def test_a_newer_torch_is_tested_once_whatever_the_job_has_set_and_then_recorded(other_torch):
    other_torch("3.1.0.dev20300101")
    write("profile.py", "raise ImportError('this hides a module that torch.compile imports')")
    job = {"TORCHDYNAMO_DISABLE": "1", "RANK": "5", "PYTHONOPTIMIZE": "1"}
    command = ("run", "--force", "-o", "out.ttap", "--", sys.executable, *PROGRAM)
    first, second = cli(*command, env=job), cli(*command, env=job)
    assert (first.stdout, second.stdout) == ("-1.0\n", "-1.0\n")
    testing, untested, _ = first.stderr.splitlines()
    assert "testing the recorder" in testing
    assert "torch 3.1.0.dev20300101 is untested" in untested
    assert len(second.stderr.splitlines()) == 1
    assert [call.op for call in torchtap.load("out.ttap")][:2] == ["aten::ones", "aten::neg"]


def test_a_torch_that_has_changed_is_refused_with_what_has_changed(other_torch, folder):
    edit = {"optim/optimizer.py": lambda text: text.replace("Optimizer.step#", "optimizer::step#")}
    other_torch("2.99.0", edit)
    reason = "torch no longer has 'Optimizer.step#*' as a range of an optimizer"
    first = cli("run", *PROGRAM)
    assert (first.returncode, first.stdout) == (2, "")
    assert reason in first.stderr
    assert "phases and steps" in first.stderr
    assert_error(cli("run", *PROGRAM), reason)  # One line, so the verdict was kept.
    assert list(folder.glob("*.ttap")) == []

    # A command's torch is not known in advance, so the command starts, and runs unrecorded.
    done = cli("run", "-o", "out.ttap", "--", sys.executable, *PROGRAM)
    assert (done.returncode, done.stdout) == (0, "-1.0\n")
    warning, exit_message = done.stderr.splitlines()
    assert reason in warning
    assert "which is empty" in exit_message
    assert reason in exit_message
    assert "-I" not in exit_message
    assert reason in cli("show", "out.ttap").stderr

    shutil.copy(find_torch().root / "optim/optimizer.py", "other/torch/optim")
    assert cli("doctor", "--build").returncode == 0


def test_a_crash_in_the_self_test_is_a_failure_and_spares_the_program(other_torch):
    crash = "\nimport ctypes\ndef checkpoint(*args, **kwargs): ctypes.string_at(0)\n"
    other_torch(edits={"utils/checkpoint.py": lambda text: text + crash})
    done = cli("run", "--", sys.executable, *PROGRAM)
    assert (done.returncode, done.stdout) == (0, "-1.0\n")
    assert "crashed with SIGSEGV while recording the test of checkpointing" in done.stderr


def test_a_self_test_that_cannot_run_leaves_no_verdict(other_torch, folder):
    other_torch(edits={"__init__.py": lambda text: "raise ImportError('no libcudart')"})
    done = cli("run", *PROGRAM)
    assert done.returncode == 2
    assert "cannot run the recorder's self-test (ImportError: no libcudart)" in done.stderr
    assert list(folder.glob("cache/*/*.self-test")) == []


class TestAWheelsAdapter:
    @pytest.fixture
    def prebuilt(self, recorder, folder, monkeypatch):
        """The installed package as a wheel would have it, and an empty cache."""
        package = folder / "site/torchtap"
        overlay(Path(torchtap.__file__).parent, package, {})
        (package / "_prebuilt").unlink(missing_ok=True)
        copy_as_prebuilt(RECORDER, find_torch(), package / "_prebuilt")
        monkeypatch.setenv("PYTHONPATH", str(package.parent))
        monkeypatch.setenv("TORCHTAP_CACHE_DIR", str(folder / "cache"))
        return next(package.glob("_prebuilt/*/recorder.so"))

    def doctor_with(self, **label):
        path = f"site:{relabelled_torch('other', **label)}"
        return cli("doctor", env={**NO_COMPILER, "PYTHONPATH": path})

    def test_needs_no_compiler_and_serves_other_builds_of_its_commit(self, prebuilt, folder):
        done = self.doctor_with(version=f"{find_torch().public_version()}+cu999")
        assert done.returncode == 0, done.stderr
        assert str(prebuilt.relative_to(folder)) in done.stdout
        assert "recorded a call" in done.stdout
        assert done.stderr.count("testing the recorder") == 1

    @pytest.mark.parametrize("label", [{"commit": "0" * 40}, {"version": "2.12.7"}], ids=str)
    def test_serves_no_other_commit_or_version(self, prebuilt, label):
        assert_error(self.doctor_with(**label), "no C++ compiler")

    def test_serves_no_other_abi(self, folder):
        real = find_torch()
        for library in ("libc10.so", "libtorch_cpu.so"):
            write(f"old/lib/{library}", "_ZN3c105ErrorC1ESs")
        old = TorchInstall(folder / "old", real.version, real.commit)
        assert Locations(RECORDER, old).prebuilt != Locations(RECORDER, real).prebuilt

    def test_works_with_a_cache_that_cannot_be_written(self, prebuilt):
        cache_in_file = {"TORCHTAP_CACHE_DIR": str(write("file", "") / "cache")}
        done = cli("run", "-c", "pass", env={**NO_COMPILER, **cache_in_file})
        assert done.returncode == 0
        assert "each process repeats the self-test; set TORCHTAP_CACHE_DIR" in done.stderr

    def test_that_fails_its_self_test_is_replaced_by_a_compiled_one(self, prebuilt, recorder):
        prebuilt.write_bytes(b"built for a newer C library")
        locations.checksum_path(prebuilt).write_text(locations.checksum(prebuilt))
        done = cli("run", *PROGRAM, env=NO_COMPILER)
        assert done.returncode == 2
        assert "it cannot be loaded" in done.stderr
        assert "no C++ compiler" in done.stderr

        # To save half a minute, this "compiler" copies the recorder that is already built.
        copy = f'while [ "$1" != -o ]; do shift; done; cp {shlex.quote(str(recorder))} "$2"'
        done = cli("run", *PROGRAM, env={"CXX": f"sh {write('cxx.sh', copy).absolute()}"})
        assert (done.returncode, done.stdout) == (0, "-1.0\n")
        assert "building the recorder" in done.stderr
