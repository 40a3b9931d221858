"""What a reader returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gradlet.ir.graph import Graph, Source
from gradlet.ir.reading import ReadOptions
from gradlet.ir.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Model:
    graph: Graph
    """Its inputs and outputs have the file's order, layout and type."""
    ops: tuple[Source, ...]
    """Every op of the file's main graph, including those that left no node."""
    output_names: tuple[str, ...]
    named: Mapping[str, Tensor]
    """The main graph's computed tensors by source name, in the file's layout."""
    fingerprint: bytes
    """SHA-256 of the file's constants. Checkpoints depend on it, so its definition never changes."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Recipe keys from the file's training metadata."""
    usual_loss: tuple[str, str] | None = None
    """For a scikit-learn estimator: a kind of loss and the name of its tensor, in case its last op says nothing."""
    companions: tuple[str, ...] = ()
    """Other files that the model needs, relative to its folder."""
    op_digests: tuple[bytes, ...] = ()
    """For each of `ops`, a SHA-256 of all in the file that decides its outputs. Its definition never changes either."""
    carried_inputs: tuple[int, ...] = ()
    carried_outputs: tuple[int, ...] = ()
    """The positions in the file of those that `carry` has taken out of the graph's."""
    constant_inputs: tuple[int, ...] = ()
    """The positions in the file of those that `input_value` has made constants."""
    unread: Mapping[int, str] = field(default_factory=dict)
    """Under `skips_unsupported`: the ops that were left out, each with the refusal that it would have caused.

    The graph's outputs are then the last values that could be computed.
    """
    options: ReadOptions = field(default_factory=ReadOptions)
    """Those that read this file in the same way again."""
    notes: tuple[str, ...] = ()
    """What the reader has to tell the user about the file."""
    content: bytes = field(default=b"", repr=False)
    suffix: str = ""
    """.tflite, .circle or .onnx: by the file's content, whatever its name."""
