"""Playing a script of API calls on an emulated board."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gradlet.artifact.folder import Folder
from gradlet.errors import GradletError
from gradlet.targets.boards import BOARDS, EMULATOR, REMEDY, cross_compile, emulate
from gradlet.targets.toolchain import ToolFailed, require_tool, runtime_file
from gradlet.tools.script import Player, Script, player_source


@contextmanager
def _explaining_a_full_board() -> Iterator[None]:
    """That is no fault of the C's, so it must not pass for a failed check."""
    try:
        yield
    except ToolFailed as error:
        if "the board's RAM is full" not in str(error):
            raise
        raise GradletError(
            "the model and its test data outgrow the emulated board's 16 MiB; train less of it"
        ) from None


def build_player(folder: Folder, source: Path, arguments: Sequence[str | Path]) -> Path:
    require_tool(EMULATOR, REMEDY)
    main = source.with_name("play_files.c")
    main.write_bytes(runtime_file("harness/play_files.c"))
    everything = [*folder.manifest["cflags"], "-iquote", folder.path, *arguments, main, source]
    everything += [file.absolute() for file in folder.sources]
    with _explaining_a_full_board():
        return cross_compile(BOARDS[folder.manifest["target"]], everything, source.parent)


def play_on(image: Path, script: Script, options: Sequence[str] = ()) -> str:
    image.with_name("request").write_bytes(script.as_file())
    with _explaining_a_full_board():
        printed = emulate(BOARDS[script.folder.manifest["target"]], image, options)
    script.receive(image.with_name("answer").read_bytes())
    return printed


@contextmanager
def qemu_player(folder: Folder, flags: Sequence[str] = ()) -> Iterator[Player]:
    with player_source(folder) as source:
        image = build_player(folder, source, flags)

        def play(script: Script) -> None:
            play_on(image, script)

        yield play
