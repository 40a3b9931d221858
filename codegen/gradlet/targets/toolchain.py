"""Running compilers and emulators."""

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
