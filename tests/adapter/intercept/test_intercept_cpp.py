"""libtorch programs with no Python in them, built against the installed package."""

import os
import platform
import re
import shutil
import sys
from pathlib import Path

import pytest

import torchtap
from commands import ROOT, TORCHTAP, assert_error, cli, run
from guides import follow
from torchtap._adapter import compiler
from torchtap._adapter.torch_install import find_torch

HERE = Path(__file__).parent
SANITIZE = "-fsanitize=address,undefined -fno-sanitize-recover=all"
TOOLS = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def succeed(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def with_fixed_addresses(program):
    """The sanitizers of GCC 13 and older crash where addresses are randomised too widely."""
    prefix = ("setarch", platform.machine(), "--addr-no-randomize")
    usable = shutil.which("setarch") and run(*prefix, "true").returncode == 0
    return (*prefix, program) if usable else (program,)


# One test, so that one worker builds the libraries, once.
def test_the_cpp_tests_and_the_example_pass_under_asan_and_ubsan(folder):
    build = Path(os.environ.get("TORCHTAP_TEST_BUILD", folder / "build"))
    prefixes = (torchtap.cmake_prefix_path(), find_torch().root, ROOT / "build/googletest/usr")
    succeed(
        *("cmake", "-S", HERE, "-B", build, "-G", "Ninja", f"-DCMAKE_CXX_FLAGS={SANITIZE}"),
        f"-DCMAKE_PREFIX_PATH={';'.join(map(str, prefixes))}",
        env=TOOLS,
    )
    for target in ("torchtap_intercept", "torchtap_record", "intercept_tests", "tour"):
        succeed("cmake", "--build", build, "--target", target, env=TOOLS)

    assert "[  PASSED  ]" in succeed(*with_fixed_addresses(build / "intercept_tests"))
    negated, wrapped = torchtap.load("gtest.ttap")
    assert (negated.op, negated.step, negated.outputs[0].summary.max) == ("aten::neg", 0, 10)
    assert (wrapped.op, wrapped.step) == ("aten::sin", 1)

    tour = build / "examples" / "tour"
    assert "python" not in "".join(line.split()[0] for line in succeed("ldd", tour).splitlines())
    assert succeed(*with_fixed_addresses(tour)).splitlines() == [
        "mode: aten::mm",
        "mode: aten::relu",
        "override: -12",
        "logging tensor: aten::sin",
        "logging tensor: aten::t",
        "comparing tensor: aten::exp: the two sides differ by inf",
    ]
    assert [(call.api, call.op) for call in torchtap.load("tour.ttap")] == [
        ("aten::matmul", "aten::mm"),
        ("aten::sum", "aten::sum"),
    ]


def test_run_records_an_unmodified_libtorch_program_with_what_doctor_has_built(folder):
    torch = find_torch()
    libraries = torch.library_dir()
    succeed(
        *compiler.find_compiler(),
        *("-std=c++20", "-isystem", torch.include_dir(), HERE / "plain_program.cpp", "-o", "app"),
        *("-L", libraries, f"-Wl,-rpath,{libraries}", "-ltorch_cpu", "-lc10"),
    )
    assert_error(cli("run", "--check-precision", "--", "./app"), "needs Python")

    built = succeed(TORCHTAP, "doctor", "--build", "all")
    for name in ("recorder", "interceptor", "catalog", "preload"):
        assert Path(re.search(rf"^{name} +(.*/{name}\.so)$", built, re.MULTILINE)[1]).is_file()

    output = follow("cpp.md", folder, starting_with="torchtap run", status=3, CXX="no-compiler")
    assert output == "16 clean\n"
    calls = list(torchtap.load("app.ttap"))
    assert [call.op for call in calls[:3]] == ["aten::ones", "aten::mm", "aten::sum"]
    assert calls[2].outputs[0].summary.max == 8
    assert [call.phase for call in calls if call.op == "aten::mm"] == ["forward"] + 2 * ["backward"]

    assert cli("run", "--memory", "-o", "memory.ttap", "--", "./app").returncode == 3
    (device,) = torchtap.load("memory.ttap").memory(at=1).devices
    assert (device.call.op, device.bytes) == ("aten::mm", 2 * 16)


def test_the_guides_commands_find_the_package(folder):
    variables = {"CMAKE_PREFIX_PATH": str(find_torch().root), "CMAKE_GENERATOR": "Ninja"}
    follow("cpp.md", folder, starting_with="prefix=", **variables)
    assert "libtorchtap_intercept.so" in Path("build/examples/build.ninja").read_text()


@pytest.mark.usefixtures("folder")
def test_find_package_says_when_libtorch_is_missing():
    shutil.copytree(Path(torchtap.cmake_prefix_path(), "cmake"), "alone/torchtap/cmake")
    prefix = f"-DCMAKE_PREFIX_PATH={Path('alone/torchtap').absolute()}"
    done = run("cmake", "-S", ROOT / "examples/cpp", "-B", "b", "-G", "Ninja", prefix, env=TOOLS)
    assert done.returncode != 0
    assert "TORCHTAP_TORCH_ROOT" in done.stderr
