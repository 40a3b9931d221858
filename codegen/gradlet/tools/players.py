"""Building a folder's C into a program that plays scripts, on the PC or on an emulated board."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gradlet.artifact.folder import Folder
from gradlet.emit.text import render
from gradlet.errors import GradletError
from gradlet.targets.boards import BOARDS, EMULATOR, REMEDY, cross_compile, emulate
from gradlet.targets.toolchain import ToolFailed, require_tool, run_tool, runtime_file
from gradlet.tools.library import host_command
from gradlet.tools.prototypes import public_functions
from gradlet.tools.script import Script

Player = Callable[[Script], object]
"""Fills in a script's replies. Each script starts in a fresh process, so a crash is only an exception."""


class Crashed(ToolFailed):
    """The C crashed, hung or broke the player's rules."""


class BoardFull(GradletError):
    """That is no fault of the C's, so it must not pass for a failed check."""


@contextmanager
def player_source(folder: Folder) -> Iterator[Path]:
    """The C file that calls the folder's functions, in a scratch folder with the rest of the player."""
    with tempfile.TemporaryDirectory(prefix="gradlet-") as scratch:
        for name in ("play_files.c", "gradlet_player.h", "gradlet_commands.h"):
            Path(scratch, name).write_bytes(runtime_file(f"harness/{name}"))
        source = Path(scratch, "player.c")
        values = {"name": folder.name, "weight_count": folder.weight_count, "functions": public_functions(folder)}
        source.write_text(render("harness/player.c.j2", **values))
        yield source


@contextmanager
def host_player(folder: Folder, flags: Sequence[str] = ()) -> Iterator[Player]:
    command = host_command(folder)
    with player_source(folder) as source:
        program = source.with_name("player.exe")
        run_tool([*command, *flags, *_sources(folder, source), "-o", program])
        folder.require_unchanged()
        yield lambda script: _exchange(script, program, lambda: run_tool([program], program.parent, _patience(script)))


@contextmanager
def qemu_player(folder: Folder, flags: Sequence[str] = ()) -> Iterator[Player]:
    with player_source(folder) as source:
        image = build_player(folder, source, flags)
        folder.require_unchanged()
        yield lambda script: play_on(image, script)


def build_player(folder: Folder, source: Path, arguments: Sequence[str | Path]) -> Path:
    """An image for the folder's emulated board."""
    require_tool(EMULATOR, REMEDY)
    everything = [*folder.manifest["cflags"], *arguments, *_sources(folder, source)]
    with _explaining_a_full_board():
        return cross_compile(BOARDS[folder.manifest["target"]], everything, source.parent)


def play_on(image: Path, script: Script, options: Sequence[str] = ()) -> str:
    """Returns what the program printed."""
    board = BOARDS[script.folder.manifest["target"]]
    with _explaining_a_full_board():
        return _exchange(script, image, lambda: emulate(board, image, options, _patience(script, emulated=True)))


def _sources(folder: Folder, source: Path) -> list[str | Path]:
    files = source, source.with_name("play_files.c"), *(file.absolute() for file in folder.sources)
    return ["-iquote", folder.path, *files]


def _patience(script: Script, emulated: bool = False) -> float:
    """In seconds: many times what an unoptimised build needs on a busy machine."""
    work = len(script.replies) * script.work_per_call
    return min(60 + work * 2e-5 if emulated else 10 + work * 4e-7, 24 * 3600)


def _exchange(script: Script, program: Path, run: Callable[[], str]) -> str:
    program.with_name("request").write_bytes(script.as_file())
    answer = program.with_name("answer")
    answer.write_bytes(b"")
    try:
        printed = run()
    except ToolFailed as error:
        detail = str(error).replace(str(program), "the program")
        raise Crashed(f"{_place(script, answer)}: {detail}") from None
    if script.receive(answer.read_bytes()):
        raise Crashed(f"{_place(script, answer)}: the program ended early")
    return printed


def _place(script: Script, answer: Path) -> str:
    unanswered = script.receive(answer.read_bytes())
    return f"in {script.folder.name}_{unanswered.function}" if unanswered and unanswered.function else "between calls"


@contextmanager
def _explaining_a_full_board() -> Iterator[None]:
    try:
        yield
    except ToolFailed as error:
        if "the board's RAM is full" not in str(error):
            raise
        raise BoardFull("the model and its test data outgrow the emulated board's 16 MiB; train less of it") from None
