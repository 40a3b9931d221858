"""Build a folder's C and compare its outputs, losses, gradients and updates with NumPy's."""

import argparse
import sys

from gradlet.artifact.folder import open_folder
from gradlet.cli.options import add_folder_argument
from gradlet.targets.boards import BOARDS
from gradlet.targets.cores import TARGETS
from gradlet.targets.toolchain import ToolFailed
from gradlet.tools.emulator import qemu_player
from gradlet.tools.script import host_player
from gradlet.tools.verify import TRACING, Finding, verify

_SHOWN_FAILURES = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    parser.add_argument("--on", choices=["host", "qemu"], default="host", help="where the C runs (default: host)")


def run(arguments: argparse.Namespace) -> int:
    folder = open_folder(arguments.folder)
    target, on_host = folder.manifest["target"], arguments.on == "host"
    with (host_player if on_host else qemu_player)(folder, TRACING) as play:
        try:
            verdict = verify(folder, play)
        except ToolFailed as error:
            print(f"FAILED: the program crashed: {error}", file=sys.stderr)
            return 1
    for what in ("outputs", "losses", "gradients", "updates"):
        if findings := [finding for finding in verdict.findings if finding.what == what]:
            worst = max(findings, key=lambda finding: (not finding.passed, finding.error / (finding.allowed or 1)))
            count = len({finding.name for finding in findings})
            print(f"{what:10}{'ok' if worst.passed else 'WRONG':6}{count:4} compared; the worst is {_describe(worst)}")
    if on_host and TARGETS[target].isa.has_dsp:
        print(f"Only the plain C twins of the kernels ran; `--on qemu` runs those tuned for {target}.")
    failures = {(finding.what, finding.name): finding for finding in reversed(verdict.failures)}
    for finding in list(failures.values())[::-1][:_SHOWN_FAILURES]:
        detail = finding.name if finding.what == "status" else _describe(finding)
        print(f"FAILED {finding.what}: {detail}", file=sys.stderr)
    if not failures:
        print(f"{folder.name} agrees with NumPy on {'this PC' if on_host else f'an emulated {BOARDS[target].core}'}")
    return int(bool(failures))


def _describe(finding: Finding) -> str:
    return f"{finding.name!r}, off by {finding.error:.2g} ({finding.allowed:.2g} allowed)"
