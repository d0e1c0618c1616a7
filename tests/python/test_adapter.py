"""Building and caching an adapter, and `torchtap doctor`.

The builds are real, but of an adapter so small that they take a moment.
"""

import os
import re
import shlex
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import torchtap
from adapters import (
    TINY,
    USE_TINY,
    assert_one_builds_while_the_rest_wait,
    relabelled_torch,
    start_tiny,
    use_tiny,
    wrap_compiler,
)
from commands import assert_error, cli, python, write
from torchtap._adapter import cache
from torchtap._adapter.locations import Locations
from torchtap._adapter.sources import RECORDER, Adapter
from torchtap._adapter.torch_install import SUPPORTED, TorchInstall, find_torch, require_loaded


@pytest.fixture
def empty_cache(folder, monkeypatch):
    monkeypatch.setenv("TORCHTAP_CACHE_DIR", str(folder / "cache"))
    return folder / "cache"


def build(adapter=TINY):
    return cache.ensure_adapter(adapter, find_torch())


def test_an_adapter_is_built_once_and_then_needs_no_compiler(tiny):
    answer, progress = use_tiny()
    assert answer == 42
    assert "building the tiny for torch" in progress
    assert use_tiny(env={"PATH": "", "CXX": ""}) == (42, "")


def test_missing_python_headers_are_named_before_anything_is_built(tiny, folder, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(folder / "no-headers"))
    with pytest.raises(torchtap.AdapterError, match=r"no-headers.*python3-dev"):
        build(Adapter("tiny", TINY.units, needs_python=True))
    assert not cache.cache_root().exists()


def test_an_adapter_can_include_pythons_headers(tiny):
    write("src/tiny/python.cpp", "#include <patchlevel.h>\n")
    with pytest.raises(torchtap.AdapterError, match=r"patchlevel\.h"):
        build()
    assert cache.is_built(build(Adapter("tiny", TINY.units, needs_python=True)))


def test_another_torch_gets_an_adapter_of_its_own(tiny):
    build()
    _, progress = use_tiny(env={"PYTHONPATH": relabelled_torch("upgraded", "2.12.7")})
    assert "building the tiny for torch 2.12.7" in progress
    assert cache.is_built(tiny)


def test_the_key_tells_apart_builds_of_one_torch_version(tiny, folder):
    real = find_torch()
    write("rebuilt/lib/libtorch_cpu.so", "of another size")
    relabelled_torch("moved", real.version)

    def path(root, commit):
        return Locations(TINY, TorchInstall(root, real.version, commit)).compiled

    assert path(real.root, "0" * 40) != tiny
    assert path(folder / "rebuilt", real.commit) != tiny
    assert path(folder / "moved/torch", real.commit) == tiny


def test_a_changed_flag_source_or_included_header_changes_the_key(tiny, monkeypatch):
    paths = [tiny]
    for change in (
        lambda: monkeypatch.setenv("TORCHTAP_CXXFLAGS", "-g"),
        lambda: write("src/tiny/more.cpp", "int more;"),
        lambda: write("src/other/factor.h", "constexpr int kFactor = 4;"),
    ):
        change()
        paths.append(Locations(TINY, find_torch()).compiled)
    assert len(set(paths)) == len(paths)
    write("src/other/unused.h", "int unused;")
    assert Locations(TINY, find_torch()).compiled == paths[-1]


def test_a_torch_that_was_replaced_while_loaded_is_refused():
    real = find_torch()
    with pytest.raises(torchtap.AdapterError, match=r"torch 2\.9\.0 is loaded.*restart Python"):
        require_loaded(real, "2.9.0", "0" * 40)


@pytest.mark.parametrize(
    "damage", [lambda old: old[:1000], lambda old: old[:-1] + b"\xff"], ids=["cut", "altered"]
)
def test_a_corrupt_library_is_rebuilt_and_not_loaded(tiny, damage):
    tiny.write_bytes(damage(build().read_bytes()))
    answer, progress = use_tiny()
    assert answer == 42
    assert "building the tiny" in progress


def test_processes_that_start_together_build_once(tiny):
    assert_one_builds_while_the_rest_wait([{}] * 8)


def test_a_killed_build_blocks_no_one_and_leaves_nothing(tiny, folder):
    os.mkfifo("linking")
    stall = """case "$*" in *-shared*)
        while [ "$1" != -o ]; do shift; done
        echo half > "$2"; echo $$ > linking; exec sleep 300
    esac"""
    with start_tiny(CXX=wrap_compiler(stall)) as process:
        linker = int((folder / "linking").read_text())
        process.kill()
    try:
        assert not tiny.exists()
        assert use_tiny()[0] == 42
    finally:
        os.kill(linker, signal.SIGKILL)
    assert [path for path in tiny.parent.iterdir() if path.is_dir()] == []


def test_a_failed_build_gives_the_cause_and_the_log(tiny):
    write("src/tiny/wrong.cpp", "int wrong = not_declared;\n")
    with pytest.raises(torchtap.AdapterError, match="not_declared") as raised:
        build()
    (line,) = str(raised.value).splitlines()
    log = Path(re.search(r"its output is in (\S+);", line)[1])
    assert "wrong.cpp" in log.read_text()
    assert list(log.parent.glob("*.so")) == []


def test_a_failed_build_for_a_newer_torch_says_that_it_is_untested(tiny):
    write("src/tiny/wrong.cpp", "int wrong = renamed_member;\n")
    done = python("-c", USE_TINY, env={"PYTHONPATH": relabelled_torch("newer", "3.0.0")})
    assert re.search(r"renamed_member.*torch 3\.0\.0 is untested.*upgrade torchtap", done.stderr)


def test_a_compiler_that_cannot_start_is_not_blamed_on_the_cache(tiny, monkeypatch):
    broken = write("broken-c++", "#!/absent/interpreter\n").absolute()
    broken.chmod(0o755)
    monkeypatch.setenv("CXX", shlex.quote(str(broken)))
    with pytest.raises(torchtap.AdapterError, match=r"cannot run .*broken-c\+\+.*set CXX"):
        build()


def test_a_build_goes_on_when_its_progress_cannot_be_written(tiny):
    with open("/dev/full", "w") as full:
        subprocess.run([sys.executable, "-c", USE_TINY], stderr=full, check=False)
    assert cache.is_built(tiny)


def test_the_cache_is_where_the_environment_says(monkeypatch):
    monkeypatch.delenv("TORCHTAP_CACHE_DIR", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    for variable, root in (
        ("HOME", "/chosen/.cache/torchtap"),
        ("XDG_CACHE_HOME", "/chosen/torchtap"),
        ("TORCHTAP_CACHE_DIR", "/chosen"),
    ):
        monkeypatch.setenv(variable, "/chosen")
        assert cache.cache_root() == Path(root)


@pytest.mark.parametrize("command", [["doctor"], ["run", "-c", "print('ran')"]], ids=lambda c: c[0])
class TestOneClearLine:
    @pytest.fixture(autouse=True)
    def _nothing_is_run_or_recorded(self, empty_cache, folder):
        yield
        assert list(folder.glob("*.ttap")) == []

    def test_a_missing_compiler(self, command):
        assert_error(cli(*command, env={"PATH": "", "CXX": ""}), "no C++ compiler", "install GCC")

    def test_a_wrong_cxx(self, command):
        assert_error(cli(*command, env={"CXX": "absent++"}), "CXX=absent++ is not found")

    def test_a_missing_torch(self, folder, command):
        (folder / "torchtap").symlink_to(Path(torchtap.__file__).parent)
        done = python("-S", "-E", "-m", "torchtap", *command)
        assert_error(done, "torch is not installed", "pip install torch")

    def test_a_module_that_hides_torch(self, folder, command):
        write("mine/torch.py", "")
        assert_error(
            cli(*command, env={"PYTHONPATH": "mine"}), "torch.py is not a complete PyTorch"
        )

    def test_a_torch_that_is_too_old(self, command):
        done = cli(*command, env={"PYTHONPATH": relabelled_torch("other", "2.8.0+cu128")})
        assert_error(done, "torch 2.8.0+cu128 is not supported", SUPPORTED, "upgrade torch")

    def test_a_free_threaded_python(self, command):
        write(
            "flag/sitecustomize.py",
            "import sysconfig\nsysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1",
        )
        done = cli(*command, env={"PYTHONPATH": "flag"})
        assert_error(done, "free-threaded CPython 3.", "use a build that has the GIL")

    def test_a_cache_that_cannot_be_written(self, command):
        # A path below a regular file, because permissions do not stop root.
        done = cli(*command, env={"TORCHTAP_CACHE_DIR": str(write("file", "") / "cache")})
        assert_error(done, "file/cache", "set TORCHTAP_CACHE_DIR")


def test_doctor_builds_nothing_unasked(empty_cache):
    done = cli("doctor")
    assert (done.returncode, done.stderr) == (0, "")
    assert "not built yet" in done.stdout
    assert list(empty_cache.rglob("*.so")) == []


def test_doctor_tries_a_built_recorder_without_a_compiler():
    torch = find_torch()
    done = cli("doctor", "--build", env={"PATH": "", "CXX": ""})
    assert (done.returncode, done.stderr) == (0, "")
    report = dict(line.split(maxsplit=1) for line in done.stdout.splitlines())
    assert report["torch"] == f"{torch.version} at {torch.root}"
    assert report["compiler"].startswith("none")
    assert report["recorder"] == str(Locations(RECORDER, torch).compiled)
    assert report["test"] == "recorded a call and read it back"
