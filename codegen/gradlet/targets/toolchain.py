"""Running compilers and emulators."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from gradlet.errors import GradletError


class ToolFailed(GradletError):
    """A tool ran, and did not succeed."""


def require_tool(name: str, remedy: str) -> None:
    if not shutil.which(name):
        raise GradletError(f"{name} is not on PATH; {remedy}")


def host_compiler() -> list[str]:
    """The command in $CC, or gcc. Its path may hold spaces without quotes, and Windows' backslashes."""
    text = os.environ.get("CC", "").strip() or "gcc"
    words = [text] if shutil.which(text) else _words(text)
    before_flags = next((index for index, word in enumerate(words) if word.startswith("-")), len(words))
    length = next((n for n in range(1, before_flags) if shutil.which(" ".join(words[:n]))), before_flags)
    program = " ".join(words[:length])
    require_tool(program, "install a C compiler, or name yours in the CC environment variable")
    return [program, *words[length:]]


def vector_flags(compiler: Sequence[str]) -> list[str]:
    """AVX2 where this PC has it, unless the command has a machine flag of its own. AArch64's vectors need no flag.

    That is as quick as -march=native, and brings no fused multiply-add that could change a result.
    """
    if any(word.startswith("-m") for word in compiler):
        return []
    try:
        macros = run_tool([*compiler, "-march=native", "-dM", "-E", "-x", "c", "-"], timeout=60)
    except ToolFailed:
        return []
    return ["-mavx2"] if "__AVX2__" in macros else []


def _words(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if re.search(r"\\[\w.]", command):  # no shell user escapes a letter
        lexer.escape = ""
    try:
        return list(lexer)
    except ValueError as error:
        raise GradletError(f"cannot read CC={command}: {str(error).lower()}; put the path in double quotes") from None


def run_tool(command: Sequence[str | Path], cwd: Path | None = None, timeout: float = 3600, typed: str = "") -> str:
    """Returns what it printed. `typed` is its standard input."""
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            input=typed,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise ToolFailed(f"{command[0]} did not finish in {timeout:.0f} s") from None
    if done.returncode:
        lines = (done.stdout + done.stderr).strip().splitlines()
        telling = [line for line in lines if "error" in line.lower()] or lines
        raise ToolFailed(f"{command[0]} failed with status {done.returncode}: " + "\n".join(telling[:5]))
    return done.stdout


def runtime_file(name: str) -> bytes:
    return resources.files("gradlet.runtime_c").joinpath(name).read_bytes()
