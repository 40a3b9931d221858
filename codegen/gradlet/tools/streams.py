"""Running a model that keeps state on the PC."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradlet.errors import GradletError
from gradlet.ir import Array
from gradlet.tools.library import Library


class StreamMemory:
    """A NAME_stream."""

    def __init__(self, library: Library) -> None:
        if "stream" not in library.folder.manifest:
            raise GradletError(f"{library.folder.path} carries nothing from call to call; see `carry` in the recipe")
        self.words = np.empty(library.folder.manifest["stream"]["bytes"] // 4, np.uint32)
        self.reset = library.bind("stream_reset", self.words, returns="void")
        self.reset()


@dataclass(frozen=True)
class Stream:
    """One signal. Its calls are the trainer's, but take the steps in order and move the stream on by each."""

    predict: Callable[[Any], Any]
    evaluate: Callable[..., Any]
    train: Callable[..., Any]
    reset: Callable[[], None]


def bound(library: Library, function: str, stream: StreamMemory | None, *buffers: Array) -> Callable[[], int]:
    """That function, or its twin on a stream."""
    if stream:
        return library.bind(f"stream_{function}", library.state, stream.words, library.arena, *buffers)
    return library.bind(function, library.state, library.arena, *buffers)
