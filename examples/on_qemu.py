"""Builds a compiled folder with a `main` for its target, and runs it on an emulated board.

    python -m examples.on_qemu COMPILED MAIN.c DIR

The program's files, which stand in for its sensor, are in DIR.
"""

import sys
from pathlib import Path

from gradlet.artifact.folder import open_folder
from gradlet.targets.boards import BOARDS, cross_compile, emulate


def run(compiled: Path, main: Path, files: Path) -> str:
    folder = open_folder(compiled.absolute())
    board, flags = BOARDS[folder.manifest["target"]], [*folder.manifest["cflags"], "-Wall", "-Werror"]
    return emulate(board, cross_compile(board, [*flags, "-I", folder.path, main, *folder.sources], files))


if __name__ == "__main__":
    print(run(*map(Path, sys.argv[1:])), end="")
