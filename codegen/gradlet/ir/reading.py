"""What a reader must know before it starts."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gradlet.ir.tensor import Shape


@dataclass(frozen=True)
class ReadOptions:
    input_shapes: Mapping[str, Shape] = field(default_factory=dict)
    input_values: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """Inputs that become constants: one number for all elements, or one for each."""
    signature: str | None = None
    skips_unsupported: bool = False
    """Whether to leave out, and list in `Model.unread`, what cannot be read. A tap may lie ahead of it all."""
