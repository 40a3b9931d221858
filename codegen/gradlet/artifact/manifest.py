"""manifest.json: all that a build system, a script or a later release needs to know about a folder.

Keys are only ever added. docs/commands.md describes them.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import NotRequired, TypedDict

import msgspec

FOLDER_FORMAT = 1


class PortEntry(TypedDict):
    name: str
    shape: list[int]
    dtype: str
    scale: NotRequired[float]
    zero_point: NotRequired[int]
    classes: NotRequired[int]


class SliceEntry(TypedDict):
    side: str
    channels: list[int]
    """Start and stop, as the recipe counts them."""
    axis: int
    indices: list[int]
    """Start and stop along that axis of the file's tensor."""


class VectorEntry(TypedDict):
    """A parameter's place in the flat vector of weights. The first release recorded no more."""

    name: str
    shape: list[int]
    offset: int
    size: int
    trained: bool


class ParameterEntry(VectorEntry):
    op: int
    role: str
    ordinal: int
    dtype: str
    slice: SliceEntry | None
    fresh: bool
    tied: bool
    group: int | None
    uses: list[str]


class Memory(TypedDict):
    state_bytes: int
    arena_bytes: int
    stack_bytes: int
    lower_bound_bytes: int


class CheckpointEntry(TypedDict):
    identity: str
    bytes: int
    weights_bytes: int


class FeaturesEntry(TypedDict):
    identity: str
    former_identity: NotRequired[str]
    bytes: int
    head_arena_bytes: NotRequired[int]


class ReplayEntry(FeaturesEntry):
    classes: int
    capacity: int
    sample_bytes: int
    seeds: int
    record_bytes: int


class FrontEndEntry(TypedDict):
    bytes: int
    samples: int
    hop: int


class StreamEntry(TypedDict):
    bytes: int
    carried: list[PortEntry]


class PublishedEntry(TypedDict):
    bytes: int
    arena_bytes: int


class Manifest(TypedDict):
    format: int
    version: str
    name: str
    target: str
    cflags: list[str]
    inputs: list[PortEntry]
    outputs: list[PortEntry]
    targets: list[PortEntry]
    losses: list[dict[str, str]]
    parameters: Sequence[VectorEntry]
    """Each is a ParameterEntry, in a manifest that has `dropout`."""
    dropout: NotRequired[dict[str, float]]
    memory: Memory
    checkpoint: NotRequired[CheckpointEntry]
    features: NotRequired[FeaturesEntry]
    replay: NotRequired[ReplayEntry]
    classes: NotRequired[dict[str, int]]
    front_end: NotRequired[FrontEndEntry]
    stream: NotRequired[StreamEntry]
    published: NotRequired[PublishedEntry]
    model: str
    files: list[str]


def identities(entry: FeaturesEntry) -> list[str]:
    """Those under which cached features or a replay memory are accepted."""
    return [entry["identity"], entry.get("former_identity", entry["identity"])]


@dataclass(frozen=True)
class Port:
    """A tensor that a caller hands to a compiled model, or gets back."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float | None = None
    zero_point: int | None = None
    classes: int | None = None
    """For a label: how many classes there are."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @staticmethod
    def of(entry: PortEntry) -> "Port":
        quantization = entry.get("scale"), entry.get("zero_point")
        return Port(entry["name"], tuple(entry["shape"]), entry["dtype"], *quantization, entry.get("classes"))

    def as_entry(self) -> PortEntry:
        given = {key: value for key, value in asdict(self).items() if value is not None}
        return msgspec.convert(given, PortEntry)
