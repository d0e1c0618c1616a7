"""`torchtap --help`."""

import re

from commands import assert_error, cli


def test_it_lists_each_command_once_under_its_job():
    text = cli("--help").stdout
    sections = re.findall(r"(?m)^(\w.*):\n((?:  .*\n)+)", text.partition("\noptions:")[0])
    jobs = {job: re.findall(r"(?m)^  (\w+)", rows) for job, rows in sections}
    assert jobs["find what went wrong"] == ["check", "nan", "diff", "memory"]
    accepted = re.search(r"choose from (.*)\)", cli("no-such-command").stderr)[1]
    assert [name for names in jobs.values() for name in names] == re.findall(r"\w+", accepted)
    assert max(map(len, text.splitlines())) <= 80


def test_no_command_prints_the_help_and_fails():
    done = cli()
    assert (done.returncode, done.stdout, done.stderr) == (2, "", cli("--help").stdout)


def test_a_mistake_points_to_the_help_of_its_command():
    assert_error(cli("nan"), "`torchtap nan --help`")
