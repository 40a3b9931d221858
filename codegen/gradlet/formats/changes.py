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
class Head:
    """A float classifier, which takes the place of the file's own and of all that followed it."""

    replaces: Source
    input: Tensor
    """What that op reads."""
    producer: Source | None
    """The op that makes it; None if it is an input of the model."""
    names: Sequence[str]
    """What the file calls it."""
    nodes: Sequence[Node]
    outputs: Mapping[int, Tensor]
    """By position among the model's outputs."""


@dataclass(frozen=True)
class Labels:
    """A name for each class of an output, in place of any that the file has."""

    output: int
    names: Sequence[str]
    is_binary: bool
    """The output is one value, which chooses between two classes."""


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
