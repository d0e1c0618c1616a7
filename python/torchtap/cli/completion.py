"""Print a script that makes the shell complete torchtap's commands."""

import argparse

_PATHS = {"FILE", "PATH", "DIR", "OLD", "OTHER", "SCRIPT"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="the shell to write for")
    parser.epilog = 'For bash, put this into ~/.bashrc: eval "$(torchtap completion bash)"'


def _mark_paths(parser: argparse.ArgumentParser) -> None:
    import shtab

    for action in parser._actions:
        name = action.metavar[0] if isinstance(action.metavar, tuple) else action.metavar or ""
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                _mark_paths(command)
        elif name.startswith("TRACE"):
            vars(action)["complete"] = shtab.DIRECTORY
        elif name.partition(".")[0] in _PATHS:
            vars(action)["complete"] = shtab.FILE
    if parser.prog == "torchtap run":
        # `run` takes its program off the command line before parsing, so the parser lacks it.
        vars(parser.add_argument("program", nargs="*"))["complete"] = shtab.FILE


def execute(arguments: argparse.Namespace) -> int:
    import shtab

    from torchtap.cli import make_parser

    parser = make_parser()
    _mark_paths(parser)
    print(shtab.complete(parser, shell=arguments.shell))
    return 0
