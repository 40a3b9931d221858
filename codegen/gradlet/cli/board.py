"""The flags with which `verify` and `profile` reach a board."""

import argparse
from pathlib import Path

from gradlet.errors import GradletError


def add_board_arguments(parser: argparse.ArgumentParser, places: list[str]) -> None:
    """The first of the places is the default."""
    where = f"where the C runs; gdb is your board (default: {places[0]})"
    parser.add_argument("--on", choices=[*places, "gdb"], default=places[0], help=where)
    parser.add_argument("--remote", metavar="HOST:PORT", help="with --on gdb: the board's GDB server")
    parser.add_argument("--elf", type=Path, metavar="FIRMWARE", help="with --on gdb: the firmware that the board holds")


def is_on_board(arguments: argparse.Namespace) -> bool:
    given = [arguments.remote is not None, arguments.elf is not None]
    if arguments.on == "gdb" and not all(given):
        raise GradletError("--on gdb needs both --remote HOST:PORT and --elf FIRMWARE")
    if arguments.on != "gdb" and any(given):
        raise GradletError("--remote and --elf are for a board; add --on gdb")
    return all(given)
