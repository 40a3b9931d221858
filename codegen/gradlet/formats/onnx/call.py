"""What a translator sees of one ONNX node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from onnx import GraphProto, NodeProto, helper

from gradlet.ir import Array, Builder, InvalidGraph, Op, Origin, Site, Tensor, constant, require
from gradlet.ops.compose import apply, to_float

_PARTS_OPSET = 23


@dataclass(frozen=True)
class Stored:
    """A constant that the file keeps under `key`. Each use of it becomes a tensor of its own."""

    tensor: Tensor
    key: str
    site: Site | None = None
    """Set once it has been passed to a function, all of whose reads are that one use."""

    def use(self, builder: Builder, site: Site) -> Tensor:
        if not self.tensor.is_real:
            return self.tensor
        return to_float(builder, replace(self.tensor, origin=Origin(self.key, self.site or site)))


Value = Tensor | Stored


def tensor_of(value: Value) -> Tensor:
    """For a look at shape and type. It is not a use."""
    return value.tensor if isinstance(value, Stored) else value


class Context(Protocol):
    """The graph or function that a node is in."""

    @property
    def quantizes_activations(self) -> bool: ...

    @property
    def is_main_graph(self) -> bool: ...

    def keep(self, tensor: Tensor) -> Value:
        """The value of a Constant node."""

    def expand(self, call: Call) -> list[Value]:
        """Inlines the function by which the standard defines an op."""

    def apply(self, node: NodeProto, values: list[Value | None], site: Site, opset: int) -> Value:
        """Translates a standard node that stands for a part of another."""

    def run_graph(
        self, builder: Builder, graph: GraphProto, inputs: Sequence[Tensor], branch: str = ""
    ) -> list[Tensor]:
        """Inlines a graph attribute. `branch` names that of an If, since its two may use the same names."""


@dataclass
class Call:
    context: Context
    builder: Builder
    node: NodeProto
    version: int
    """The opset that last changed this op, as of the file's opset."""
    values: list[Value | None]
    sites: list[Site]
    _uses: dict[int, Tensor] = field(default_factory=dict)

    def attribute(self, name: str, default: Any = None) -> Any:
        for attribute in self.node.attribute:
            if attribute.name == name:
                value = helper.get_attribute_value(attribute)
                return [_text(each) for each in value] if isinstance(value, list) else _text(value)
        return default

    def attributes(self, *names: str) -> dict[str, Any]:
        """Those of them that the node has."""
        return {name: value for name in names if (value := self.attribute(name)) not in (None, [])}

    def choice(self, name: str, *options: Any) -> Any:
        """An attribute with a few known values, of which the first is the default."""
        value = self.attribute(name, options[0])
        require(value in options, f"{name} = {value!r} is not supported")
        return value

    def has(self, slot: int) -> bool:
        return slot < len(self.values) and self.values[slot] is not None

    def raw(self, slot: int) -> Value:
        """An input that has not been used yet, for ops that only give it another name or encoding."""
        value = self.values[slot] if slot < len(self.values) else None
        if value is None:
            raise InvalidGraph(f"its input {slot} is missing")
        return value

    def pinned(self, slot: int) -> Value | None:
        """An input to hand on to `standard`. Whatever reads it there counts as this node's use of it."""
        value = self.values[slot] if self.has(slot) else None
        return replace(value, site=value.site or self.sites[slot]) if isinstance(value, Stored) else value

    def standard(self, kind: str, *values: Value | None, opset: int = _PARTS_OPSET, **attributes: Any) -> Value:
        """The first result of a standard op, with all of its checks."""
        node = helper.make_node(
            kind, [f"input {slot} of its {kind}" for slot in range(len(values))], ["y"], **attributes
        )
        return self.context.apply(node, list(values), self.sites[0], opset)

    def standard_tensor(self, kind: str, *values: Value | None, **attributes: Any) -> Tensor:
        y = self.standard(kind, *values, **attributes)
        return y.use(self.builder, self.sites[0]) if isinstance(y, Stored) else y

    def input(self, slot: int) -> Tensor:
        if slot not in self._uses:
            value = self.raw(slot)
            self._uses[slot] = value.use(self.builder, self.sites[slot]) if isinstance(value, Stored) else value
        return self._uses[slot]

    def optional(self, slot: int) -> Tensor | None:
        return self.input(slot) if self.has(slot) else None

    def inputs(self) -> list[Tensor]:
        return [self.input(slot) for slot in range(len(self.values))]

    def known(self, slot: int) -> Array | None:
        """An input's values, if they are fixed at compile time."""
        return self.builder.value(self.input(slot))

    def value(self, slot: int) -> Array:
        values = self.known(slot)
        if values is None:
            name = self.node.input[slot]
            raise InvalidGraph(f"its input {name!r} must not depend on the data; export the model with it constant")
        return values

    def setting(self, name: str, slot: int, default: Any = None) -> Any:
        """A list that is an attribute in older opsets and a constant input in newer ones."""
        return self.value(slot).reshape(-1).tolist() if self.has(slot) else self.attribute(name, default)

    def scalar(self, slot: int, default: Any = None) -> Any:
        if default is not None and not self.has(slot):
            return default
        values = self.value(slot)
        require(values.size == 1, f"its input {slot} must be one number")
        return values.item()

    def add(self, op: Op, *inputs: Tensor) -> Tensor:
        return self.builder.add(op, *inputs)

    def map(self, function: str, *operands: Tensor | float) -> Tensor:
        """Numbers take the type of the last tensor among the operands."""
        dtype = next(each.dtype for each in reversed(operands) if isinstance(each, Tensor))
        tensors = (each if isinstance(each, Tensor) else constant(np.array(each).astype(dtype)) for each in operands)
        return apply(self.builder, function, *tensors)


Translator = Callable[[Call], Value | Sequence[Value]]


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
