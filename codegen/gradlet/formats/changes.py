"""What training has changed in a model file, as a writer needs it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gradlet.errors import GradletError
from gradlet.ir import Array, Node, Quantization, Site, Source, Tensor


@dataclass(frozen=True, eq=False)
class Rewrite:
    """New values for some uses of a stored constant. Its other uses keep the old ones."""

    name: str
    key: str
    sites: frozenset[Site]
    values: Array
    """In the file's layout, and in its integer encoding or else float32."""


@dataclass(frozen=True, eq=False)
class NewBias:
    """A bias for a layer that has none in the file."""

    name: str
    layer: Source
    values: Array
    quant: Quantization | None


@dataclass(frozen=True, eq=False)
class Anchor:
    """A tensor of the file that new nodes read."""

    tensor: Tensor
    producer: Source | None
    """The op that makes it; None if it is an input of the model."""
    names: Sequence[str]
    """What the file calls it."""


@dataclass(frozen=True, eq=False)
class Head:
    """Float nodes that give some of the outputs. What only the old outputs needed is dropped."""

    replaces: Source | None
    """The file's classifier, if the nodes start from what that reads."""
    anchors: Sequence[Anchor]
    nodes: Sequence[Node]
    outputs: Mapping[int, Tensor]
    """By position among the file's outputs."""
    kept: Sequence[int] | None = None
    """The positions of the outputs that stay, unless all do."""
    is_fresh: bool = True
    """False if it only scales the old outputs."""


@dataclass(frozen=True, eq=False)
class Body:
    """New outputs, by name, in place of all that the file has. Each is an anchor, or the result of a node."""

    anchors: Sequence[Anchor]
    nodes: Sequence[Node]
    outputs: Mapping[str, Tensor]


@dataclass(frozen=True, eq=False)
class Prelude:
    """Nodes between an input of the model and all that reads it."""

    position: int
    name: str
    nodes: Sequence[Node]


@dataclass(frozen=True)
class Labels:
    """A name for each class of an output, in place of any that the file has."""

    output: int
    names: Sequence[str]
    is_binary: bool
    """The output is one value, which chooses between two classes."""


@dataclass(frozen=True, eq=False)
class Changes:
    rewrites: Sequence[Rewrite]
    biases: Sequence[NewBias]
    head: Head | None
    preludes: Sequence[Prelude]
    labels: Labels | None


@dataclass(frozen=True)
class Written:
    content: bytes
    notes: tuple[str, ...]
    """How the file differs from its source, beyond the values."""
    is_rounded: bool = False


def cannot_separate(rewrite: Rewrite) -> GradletError:
    return GradletError(
        f"the uses of {rewrite.name!r} were trained apart, but the file has one place for them all; "
        "compile with `tie` selecting it, and train again"
    )


def cannot_write(node: Node) -> GradletError:
    return GradletError(
        f"the new classifier cannot be written in place of {node.source}; export the model with a plain last layer"
    )
