"""The entry point. Each command is a module with `add_arguments` and `run`, whose docstring is its help."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from importlib import resources
from typing import NoReturn

from gradlet.cli.streams import guarded_streams
from gradlet.errors import GradletError
from gradlet.version import __version__

COMMANDS = ("new", "inspect", "tune", "compile", "verify", "train", "profile", "export")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise GradletError(f"{message}; see `{self.prog} --help`")


class _PrintCMakeModule(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(resources.files("gradlet.runtime_c") / "cmake" / "gradlet.cmake")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    description = "Make a trained network keep learning on Cortex-M."
    # An abbreviation that works today would stop a later release from adding a flag.
    parser = _Parser(prog="gradlet", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"gradlet {__version__}")
    parser.add_argument("--cmake-module", action=_PrintCMakeModule, nargs=0, help="print the path of gradlet.cmake")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"gradlet.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    with guarded_streams():
        return _run(argv)


def _run(argv: Sequence[str] | None) -> int:
    try:
        arguments = _parser().parse_args(argv)
        status: int = arguments.run(arguments)
        return status
    except GradletError as error:
        problem = str(error)
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        problem = f"{error.filename or 'cannot go on'}: {error.strerror}"
    except Exception as error:
        if os.environ.get("GRADLET_DEBUG"):
            raise
        problem = f"internal error ({error!r}); please report it, with the output under GRADLET_DEBUG=1"
    print(f"gradlet: {problem}", file=sys.stderr)
    return 2
