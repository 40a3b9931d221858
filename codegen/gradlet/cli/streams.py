"""Standard output and error that may be closed or full."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO

from gradlet.errors import GradletError


@contextmanager
def guarded_streams() -> Iterator[None]:
    """A reader that leaves, as `head` does, stops no command. Output that a full disk loses is an error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # ASCII is what Python assumes when no locale is set, and hardly ever what the reader wants.
        sys.stdout.reconfigure(encoding="utf-8" if sys.stdout.encoding == "ascii" else None, errors="backslashreplace")
    with Path(os.devnull).open("w", errors="replace") as nowhere:
        output: Any = _Guarded(sys.stdout or nowhere, nowhere, is_needed=True)
        errors: Any = _Guarded(sys.stderr or nowhere, nowhere, is_needed=False)
        with redirect_stdout(output), redirect_stderr(errors):
            yield


class _Guarded:
    def __init__(self, stream: TextIO, nowhere: TextIO, is_needed: bool) -> None:
        self._stream, self._nowhere, self._is_needed = stream, nowhere, is_needed

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        """Flushes at once, so that a failure comes while the command can still undo its work."""
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            # Python would otherwise meet the same error on exit, and change the status.
            os.dup2(self._nowhere.fileno(), self._stream.fileno())
            if self._is_needed and not isinstance(error, BrokenPipeError):
                raise GradletError(f"cannot write the output: {error.strerror}; send it elsewhere") from None
        return len(text)
