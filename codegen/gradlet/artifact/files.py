"""Writing a file so that neither a crash nor another process spoils it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from gradlet.errors import GradletError


def write_file(path: Path, content: bytes) -> None:
    """A crash leaves the old file or the new one, whole. A symbolic link stays, and its target is written."""
    if path.exists() and not path.is_file():
        raise GradletError(f"cannot write {path}: it is a folder or a device; name a file")
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise GradletError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def locked(path: Path, wait: bool = False) -> Iterator[None]:
    """Keeps other writers from a file, by whichever link they name it. A thread may nest it.

    The operating system holds the lock, so it ends with the process, and a lock file that a kill left blocks nobody.
    """
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise GradletError(f"cannot write {path}: its folder does not exist")
    lock = filelock.FileLock(target.parent / f".{target.name}.lock", is_singleton=True)
    try:
        lock.acquire(blocking=wait)
    except filelock.Timeout:
        raise GradletError(f"{path} is in use by another run; wait until that ends, or name another file") from None
    except OSError as error:
        raise GradletError(f"cannot write {path}: {error.strerror}") from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            # Safe while it is held: filelock starts again if the file that it locked has been removed.
            with suppress(OSError):
                Path(lock.lock_file).unlink()
        lock.release()


@contextmanager
def restored_on_failure(path: Path) -> Iterator[None]:
    """After an error the file is as it was, or absent if it was. Ctrl-C is no error: what was written stays."""
    found = _content(path)
    try:
        yield
    except Exception:
        if _content(path) != found:
            if found is None:
                path.resolve().unlink()
            else:
                write_file(path, found)
        raise


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None
