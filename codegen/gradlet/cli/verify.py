"""Build a folder's C, run every public function, and compare the results with NumPy's."""

import argparse
import sys
from contextlib import AbstractContextManager
from pathlib import Path

from gradlet.artifact.folder import Folder, open_folder
from gradlet.cli.board import add_board_arguments, is_on_board
from gradlet.cli.options import add_folder_argument
from gradlet.errors import GradletError
from gradlet.targets.boards import BOARDS
from gradlet.targets.cores import TARGETS
from gradlet.tools.firmware import open_firmware
from gradlet.tools.harness import gdb_player
from gradlet.tools.players import Player, host_player, qemu_player
from gradlet.tools.samples import read_samples
from gradlet.tools.verify import TRACING, Finding, Verdict, verify

_SHOWN_FAILURES = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    add_board_arguments(parser, ["host", "qemu"])
    parser.add_argument("--data", type=Path, metavar="FILE", help="check every sample of this file too")


def run(arguments: argparse.Namespace) -> int:
    folder = open_folder(arguments.folder)
    data = read_samples(folder, arguments.data).data if arguments.data else None
    target, on_host = folder.manifest["target"], arguments.on == "host"
    with _player(folder, arguments) as play:
        verdict = verify(folder, play, data, progress=True)
    _print_summary(verdict)
    if on_host and TARGETS[target].isa.has_dsp:
        print(f"Only the plain C twins of the kernels ran; `--on qemu` runs those tuned for {target}.")
    for finding in verdict.failures[:_SHOWN_FAILURES]:
        detail = finding.name if finding in verdict.faults else _describe(finding)
        print(f"FAILED {finding.what}: {detail}" + (f" ({finding.where})" if finding.where else ""), file=sys.stderr)
    if not verdict.failures:
        places = {"host": "this PC", "gdb": f"the board at {arguments.remote}"}
        place = places.get(arguments.on, f"an emulated {BOARDS[target].core}")
        print(f"{folder.name} agrees with NumPy on {place}" + (", but for what was skipped" if verdict.skipped else ""))
    return int(bool(verdict.failures))


def _player(folder: Folder, arguments: argparse.Namespace) -> AbstractContextManager[Player]:
    if not is_on_board(arguments):
        return (host_player if arguments.on == "host" else qemu_player)(folder, TRACING)
    firmware = open_firmware(folder, arguments.elf)
    if not firmware.is_traced:
        raise GradletError(f"verify needs tracing; build {firmware.path} without -D{folder.name.upper()}_NO_TRACING")
    return gdb_player(folder, firmware, arguments.remote, traces=True)


def _print_summary(verdict: Verdict) -> None:
    for what in ("outputs", "losses", "gradients", "updates"):
        if findings := [finding for finding in verdict.findings if finding.what == what]:
            worst = max(findings, key=lambda finding: finding.severity)
            state = "WRONG" if any(finding.what == what for finding in verdict.failures) else "ok"
            print(f"{what:10}{state:6}{len(findings):4} compared; the worst is {_describe(worst)}")
    if kinks := verdict.kinks.total():
        print(f"{'kinks':10}{kinks} comparisons differed only where NumPy's own result jumps as far under rounding")
    if verdict.reached and not verdict.failures:
        print(f"{'reached':10}{', '.join(verdict.reached)}")
    for words in verdict.skipped:
        print(f"{'skipped':10}{words}")


def _describe(finding: Finding) -> str:
    return f"{finding.name!r}, off by {finding.error:.2g} where {finding.allowed:.2g} is allowed"
