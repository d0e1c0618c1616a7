"""`torchtap completion`, in a real bash."""

import shlex

import pytest

from commands import assert_error, cli, run


@pytest.fixture(scope="module")
def script():
    return cli("completion", "bash").stdout


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("sh", ["show"]),
        ("run --va", ["--values"]),
        ("run tr", ["train.py", "train.ttap"]),
        ("show tr", ["train.ttap"]),
        ("stats train.ttap --by m", ["module"]),
    ],
)
def test_bash_completes_commands_options_choices_and_paths(folder, script, typed, offered):
    (folder / "train.ttap").mkdir()
    (folder / "train.py").touch()
    words = ["torchtap", *typed.split()]
    press_tab = f"""
        COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
        $(complete -p torchtap | sed 's/.*-F \\([^ ]*\\).*/\\1/')
        printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    assert sorted(run("bash", input=script + press_tab).stdout.split()) == offered


def test_an_unknown_shell_gets_one_line():
    assert_error(cli("completion", "cmd"), "'cmd'", "bash")
