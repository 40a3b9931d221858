"""Translating a subgraph an op at a time, and what a translator sees of its op."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gradlet.errors import GradletError
from gradlet.formats.tflite.file import Table, table
from gradlet.formats.tflite.subgraph import ABSENT, Operator, Subgraph, Variable
from gradlet.ir import Array, Builder, InvalidGraph, Op, Origin, Shape, Tensor, check_size, require
from gradlet.ops import Cast, Convert, Reshape
from gradlet.ops.compose import apply, to_float

_MAX_ATTRIBUTE_LENGTH = 1 << 16
_MAX_DEPTH = 8


@dataclass(frozen=True)
class Stored:
    """A constant of the file that no op has consumed yet. Each op that does gets a tensor of its own."""

    graph: Subgraph
    tensor: int
    as_float: bool = False
    assigned_at: tuple[int, ...] = ()
    """The subgraph and op that make it the first value of a variable, if it is read through that."""


@dataclass(frozen=True)
class Complex:
    real: Tensor
    imaginary: Tensor


Value = Tensor | Stored | Complex
Translator = Callable[["Call"], Value | Sequence[Value]]


@dataclass
class Scope:
    """The values of one subgraph's tensors in one builder."""

    graph: Subgraph
    builder: Builder
    translators: Mapping[str, Translator]
    values: MutableMapping[int, Value]
    depth: int = 0
    is_in_loop: bool = False
    fused: set[Operator] = field(default_factory=set)
    """Ops that were translated as one with others. Their outputs have no value, except the last one's."""
    variables: dict[Variable, Tensor] = field(default_factory=dict)
    """The present value of each resource variable that has been read or assigned."""
    slots: dict[Variable, int] = field(default_factory=dict)
    """The numbers of those that are carried from the last call."""

    def scratch(self) -> Scope:
        """A copy to try things in, which leaves no trace here."""
        return replace(self.inside(self.graph, ChainMap({}, self.values)), builder=Builder(self.builder.source))

    def callee(self, index: int) -> Subgraph:
        require(index, "it calls the main graph, which is a cycle")
        require(self.depth < _MAX_DEPTH, "its subgraphs call each other in a cycle, or absurdly deep")
        return self.graph.document.subgraph(index)

    def inside(self, graph: Subgraph, values: MutableMapping[int, Value]) -> Scope:
        return Scope(graph, self.builder, self.translators, values, self.depth + 1, self.is_in_loop)

    def value(self, tensor: int) -> Value:
        return self.values.get(tensor) or Stored(self.graph, tensor)

    def compute(self, wanted: Iterable[int]) -> None:
        """Translates only the ops that these tensors still need."""
        self.run(self.graph.needed_for(wanted, self.values))

    def result(self, tensor: int) -> Tensor:
        """The value of a tensor that leaves the subgraph, where a constant is not a parameter."""
        self.compute([tensor])
        value = _not_complex(self.value(tensor))
        return value.graph.constant(value.tensor, value.as_float) if isinstance(value, Stored) else value

    def run(self, operators: Iterable[Operator]) -> None:
        outer = self.builder.source
        for operator in operators:
            is_known = all(tensor in self.values for tensor in operator.outputs) and operator.kind != "ASSIGN_VARIABLE"
            if operator in self.fused or is_known:
                continue
            self.enter(operator)
            try:
                self._translate(Call(self, operator))
            except GradletError as error:
                inside = f" of subgraph {self.graph.index}" if self.graph.index else ""
                raise GradletError(f"op {operator.index} ({operator.kind}){inside}: {error}") from None
        self.builder.source = outer

    def enter(self, operator: Operator) -> None:
        """Attributes the next nodes to an op. Those of a loop's body stay with the loop."""
        if self.graph.index == 0:
            self.builder.source = self.graph.source(operator)

    def _translate(self, call: Call) -> None:
        self.graph.document.spend(5)
        require(call.operator.kind in self.translators, "it is supported only where a loop fills a list row by row")
        results = self.translators[call.operator.kind](call)
        if call.operator in self.fused:
            return
        values = [results] if isinstance(results, Value) else results
        outputs = call.operator.outputs
        require(len(values) == len(outputs), f"it has {len(outputs)} outputs instead of {len(values)}")
        for tensor, value in zip(outputs, values, strict=True):
            if isinstance(value, Tensor) and not self.graph.is_list(tensor):
                value = encoded_as(self.builder, value, self.graph.declared(tensor))
            self.values[tensor] = value


def _not_complex(value: Value) -> Tensor | Stored:
    if isinstance(value, Complex):
        raise InvalidGraph("a complex tensor can only be rearranged, or made real by COMPLEX_ABS, REAL or IMAG")
    return value


def encoded_as(builder: Builder, x: Tensor, like: Tensor) -> Tensor:
    """The same values in the type and quantisation of `like`."""
    if (x.dtype, x.quant) == (like.dtype, like.quant):
        return x
    check_computable(like)
    require(x.is_real == like.is_real, f"it gives {type_name(x)} where the file has {type_name(like)}")
    return builder.add(Convert() if x.is_real else Cast(like.dtype), x, like=like)


def check_computable(tensor: Tensor) -> None:
    name = tensor.name
    require(tensor.dtype != "float16", f"{name!r} is computed in float16; export with float32 activations")
    if tensor.quant:
        require(tensor.dtype != "int32", f"{name!r} is a quantised int32 activation, which is not supported")
        require(tensor.quant.axis is None, f"{name!r} is an activation with per-channel scales, which is not supported")


def type_name(tensor: Tensor) -> str:
    return f"quantised {tensor.dtype}" if tensor.quant else tensor.dtype


@dataclass(frozen=True)
class Call:
    """One op being translated. Its results are converted to the file's encoding afterwards, if they differ."""

    scope: Scope
    operator: Operator

    @property
    def builder(self) -> Builder:
        return self.scope.builder

    @property
    def output(self) -> Tensor:
        """The first output as the file declares it."""
        return self.scope.graph.declared(self.operator.outputs[0])

    @property
    def slots(self) -> range:
        return range(len(self.operator.inputs))

    def options(self, kind: str) -> Table:
        """The op's options, which are the schema's defaults if the file has none."""
        defaults = table(kind)
        found = self.operator.options or defaults
        require(type(found) is type(defaults), f"its options are not {kind}, so the file is damaged")
        return found

    def reserve(self, shape: Shape, nbytes: int) -> None:
        """Bounds an array that the translator is about to make, and the memory that it takes."""
        check_size(Tensor("", shape))
        self.scope.graph.document.spend(nbytes=nbytes)

    def has(self, slot: int) -> bool:
        return slot in self.slots and self.operator.inputs[slot] != ABSENT

    def value(self, slot: int) -> Value:
        require(self.has(slot), f"its input {slot} is missing")
        return self.scope.value(self.operator.inputs[slot])

    def input(self, slot: int, as_float: bool = False) -> Tensor:
        """An input with at most one scale: per-channel scales mean something only to a layer's weights."""
        x = self.encoded(slot, as_float)
        return to_float(self.builder, x) if x.is_per_channel else x

    def encoded(self, slot: int, as_float: bool = False) -> Tensor:
        """An input as the file has it. `as_float` dequantises a constant, which is what dynamic-range weights need."""
        value = _not_complex(self.value(slot))
        if isinstance(value, Tensor):
            return value
        stored = value.graph.constant(value.tensor, as_float or value.as_float)
        value.graph.document.spend(stored.size // 8192 + (len(stored.quant.scales) // 64 if stored.quant else 0))
        return replace(stored, origin=self.origin(slot)) if stored.is_real else stored

    def origin(self, slot: int) -> Origin | None:
        value = self.value(slot)
        if not isinstance(value, Stored):
            return None
        key = ":".join(map(str, (value.graph.index, value.tensor, *value.assigned_at)))
        return Origin(key, (self.scope.graph.index, self.operator.index, slot))

    def real(self, slot: int) -> Tensor:
        """An input in float32, for composites."""
        x = self.input(slot)
        require(x.is_real, f"its input {slot} is {x.dtype}, not float or quantised")
        return to_float(self.builder, x)

    def weight(self, slot: int) -> Tensor:
        """A layer's weight or bias: finite, and float32 if the layer is."""
        is_float = self.output.dtype == "float32"
        if is_float and isinstance(value := self.value(slot), Stored) and not value.as_float:
            legacy = value.graph.declared(value.tensor).dtype == "uint8"
            require(not legacy, "uint8 dynamic-range weights are not supported; convert the model again")
        weight = self.encoded(slot, as_float=is_float)
        if weight.data is not None and not np.isfinite(weight.data).all():
            raise InvalidGraph(f"weight {weight.name!r} is infinite: the file is damaged or its training diverged")
        return weight

    def array(self, slot: int) -> Array:
        """An input that acts as an attribute."""
        x = self.input(slot)
        values = self.builder.value(x)
        if values is None:
            raise InvalidGraph(f"its input {slot} ({x.name!r}) depends on the data, but must be known when compiling")
        return values

    def ints(self, slot: int, count: int | None = None) -> list[int]:
        values = self.array(slot)
        require(values.dtype.kind in "iu", f"its input {slot} must hold integers")
        fits = values.size <= _MAX_ATTRIBUTE_LENGTH if count is None else values.size == count
        require(fits, f"its input {slot} has the wrong length, {values.size}")
        return list(values.reshape(-1).tolist())

    def integer(self, slot: int) -> int:
        return self.ints(slot, 1)[0]

    def pairs(self, slot: int, count: int) -> list[tuple[int, int]]:
        values = self.ints(slot, 2 * count)
        return list(zip(values[::2], values[1::2], strict=True))

    def add(self, op: Op, *inputs: Tensor) -> Tensor:
        """Adds one of several primitives that this op is made of."""
        return self.builder.add(op, *inputs)

    def own(self, x: Tensor) -> Tensor:
        """The same values as this op's work, where the file's earlier tensor is of a type that no head could read."""
        return self.add(Reshape(x.shape), x)

    def map(self, function: str, *operands: Tensor | float) -> Tensor:
        return apply(self.builder, function, *operands)

    def emit(self, op: Op, *inputs: Tensor) -> Tensor:
        """Adds the one primitive that this op is, with the file's name for its output."""
        like, first = self.output, inputs[0]
        if op.moves_data:
            return self.builder.add(op, *inputs, like=replace(like, dtype=first.dtype, quant=first.quant))
        check_computable(like)
        for x in inputs:
            fits = bool(x.quant) == bool(like.quant) and (x.quant or x.dtype == like.dtype)
            require(fits, f"it cannot give {type_name(like)} from {type_name(x)}")
        return self.builder.add(op, *inputs, like=like)
