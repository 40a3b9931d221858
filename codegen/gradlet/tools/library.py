"""A folder's C, built for the PC and called through cffi, and its statuses as messages."""

import functools
import hashlib
import tempfile
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path
from typing import Any

import cffi
import numpy as np

from gradlet.artifact.folder import Folder
from gradlet.errors import GradletError
from gradlet.ir import Array
from gradlet.targets.toolchain import host_compiler, run_tool, vector_flags

_KEPT_BUILDS = 16
_BUILT: dict[tuple[str, ...], bytes] = {}
"""Shared libraries by their sources' digest and their command, the last used last."""


class Status(IntEnum):
    """As in runtime_c/gradlet.h."""

    OK = 0
    AGAIN = 1
    BUSY = 2
    BAD_ARGUMENT = 3
    BAD_LABEL = 4
    NOT_FINITE = 5
    DIVERGED = 6
    FLASH_ERROR = 7
    NO_SPACE = 8
    NO_CHECKPOINT = 9
    WRONG_MODEL = 10
    WEIGHTS_ONLY = 11
    NO_FIT = 12


def host_command(folder: Folder) -> list[str]:
    """The PC's compiler, with its vectors and those of the advised flags that are not for Arm's GCC alone."""
    compiler = host_compiler()
    advised = (flag for flag in folder.manifest["cflags"] if flag.startswith(("-O", "-ffp-")))
    return [*compiler, *vector_flags(compiler), *advised, "-DGRADLET_QUICK_BUILD"]


def build(folder: Folder) -> tuple[cffi.FFI, Any]:
    """Builds and loads a shared library. The same C is compiled only once, as long as it is among the last few."""
    command, digest = host_command(folder), hashlib.sha256()
    for path in sorted(folder.path.glob("*.[ch]")):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    key = digest.hexdigest(), *command
    with tempfile.TemporaryDirectory(prefix="gradlet-", ignore_cleanup_errors=True) as scratch:
        library = Path(scratch, "model.so")
        if built := _BUILT.pop(key, None):
            library.write_bytes(built)
        else:
            sources = [source.absolute() for source in folder.sources]
            run_tool([*command, "-shared", "-fPIC", "-iquote", folder.path, *sources, "-o", library])
        folder.require_unchanged()
        _BUILT[key] = library.read_bytes()
        for old in list(_BUILT)[:-_KEPT_BUILDS]:
            _BUILT.pop(old, None)
        ffi = cffi.FFI()
        return ffi, ffi.dlopen(str(library))


class Library:
    """One state and one arena, and the generated functions by their names without the prefix."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.ffi, self._symbols = build(folder)
        self._functions: dict[str, Any] = {}
        memory = folder.manifest["memory"]
        self.state, self.arena = (np.zeros(memory[key] // 4, np.uint32) for key in ("state_bytes", "arena_bytes"))
        self.call("init", self.state, returns="void")

    def call(self, function: str, *arguments: Array | int | float | None, returns: str = "int") -> Any:
        """Arrays and None go as pointers, ints as uint32_t and floats as float."""
        return self.bind(function, *arguments, returns=returns)()

    def bind(self, function: str, *arguments: Array | int | float | None, returns: str = "int") -> Callable[[], Any]:
        """That call, to be made many times: finding the arrays' addresses takes longer than a small model's step."""
        if function not in self._functions:
            types = ", ".join({int: "uint32_t", float: "float"}.get(type(each), "void *") for each in arguments)
            self.ffi.cdef(f"{returns} {self.folder.name}_{function}({types or 'void'});")
            self._functions[function] = getattr(self._symbols, f"{self.folder.name}_{function}")
        return functools.partial(self._functions[function], *map(self._passed, arguments))

    def new_metrics(self) -> Array:
        """A zeroed NAME_metrics. Those of older folders are smaller."""
        return np.zeros(2 + 6 * len(self.folder.manifest["losses"]), np.uint32)

    def read_vector(self, function: str, count: int) -> Array:
        """From get_weights or get_gradients."""
        values = np.empty(count, np.float32)
        status = self.call(function, self.state, 0, count, values)
        assert status == Status.OK
        return values

    def _passed(self, argument: Array | int | float | None) -> Any:
        if argument is None:
            return self.ffi.NULL
        return self.ffi.from_buffer(argument.data) if isinstance(argument, np.ndarray) else argument


_PROBLEMS = {
    Status.BAD_ARGUMENT: "an index in its input lies outside the table that it selects from",
    Status.BAD_LABEL: "its label is not one of the classes, or is a spare one that has not been added",
    Status.NOT_FINITE: (
        "its inputs, targets or loss are not finite, or so large that learning from them would ruin the model; drop it "
        "if it is a glitch, else scale the data, lower the learning rate or set optimizer.clip_norm"
    ),
    Status.NO_FIT: "the samples so far are too few, or all alike; what was learned before stays",
    Status.DIVERGED: "training has diverged; lower the learning rate or set optimizer.clip_norm",
}


class Diverged(GradletError):
    """The weights or the loss are no longer finite, or a sample is too large to learn from."""


def succeed(status: int, sample: int | str | None = None) -> None:
    """`sample` is its number, or words that say which it is."""
    if status != Status.OK:
        problem = _PROBLEMS.get(Status(status), f"the C returned {Status(status).name}")
        kind = Diverged if status in (Status.DIVERGED, Status.NOT_FINITE) else GradletError
        which = sample if isinstance(sample, str) else f"sample {sample}"
        raise kind(problem if sample is None else f"{which}: {problem}")
