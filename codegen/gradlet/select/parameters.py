"""Which of a file's constants are parameters, which uses share one, and which layer each belongs to."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from gradlet.ir import Graph, Loop, Node, Source, Tensor, constants, inlined
from gradlet.ops import BatchNorm, Cast, Concat, Convert, Dense, Gather, Map, RealFft

_MAP_ROLES = {"add": "bias", "sub": "bias", "mul": "weight", "div": "weight", "prelu": "weight"}
_MASKING_LOGIT = -1e4


@dataclass(frozen=True, eq=False)
class Use:
    """One place where a constant of the file acts as a parameter."""

    constant: Tensor
    role: str
    node: Node
    """The main-graph node that it reaches, perhaps through rearrangements."""
    makes_layer: bool
    is_incidental: bool = False
    """A further read that would not make it a parameter, such as that of a weight's own norm."""

    @property
    def source(self) -> Source:
        assert self.node.source
        return self.node.source


@dataclass(frozen=True, eq=False)
class Parameter:
    name: str
    role: str
    """weight or bias; or mean or variance, for a running average."""
    uses: tuple[Use, ...]
    ordinal: int = 0
    """Tells apart the parameters of one op that have the same role."""
    layer: int | None = None
    sharing: str | None = None
    """tied or split, where the file has one constant for several uses."""

    @property
    def tensor(self) -> Tensor:
        return self.uses[0].constant

    @property
    def key(self) -> str | None:
        """Which of the file's stored tensors it is."""
        return self.tensor.origin.key if self.tensor.origin else None

    @property
    def op(self) -> int:
        """The op that it is known by."""
        return self.ops[0]

    @property
    def ops(self) -> tuple[int, ...]:
        return tuple(sorted({use.source.index for use in self.uses if not use.is_incidental}))


def find_parameters(graph: Graph, keep_tied: Callable[[Parameter], bool | None] = lambda _: None) -> list[Parameter]:
    """The parameters in the order of their first use. `keep_tied` may overrule the guess about a shared constant."""
    shared: defaultdict[tuple[object, ...], list[Use]] = defaultdict(list)
    for use in _without_placeholder_biases(graph, list(_Finder(graph).uses())):
        shared[_stored_as(use.constant)].append(use)
    incidental = _incidental_uses(graph, shared)
    parameters = []
    for key, uses in shared.items():
        whole = Parameter(uses[0].constant.name, uses[0].role, (*uses, *incidental.get(key, ())))
        separate: defaultdict[Tensor, list[Use]] = defaultdict(list)
        for use in uses:
            separate[use.constant].append(use)
        if len(separate) == 1:
            parameters.append(whole)
            continue
        is_tied = keep_tied(whole)
        if is_tied is None:
            is_tied = not _merged_by_accident(whole)
        if is_tied:
            parameters.append(replace(whole, sharing="tied"))
        else:
            parameters += [replace(whole, role=u[0].role, uses=tuple(u), sharing="split") for u in separate.values()]
    parameters.sort(key=lambda parameter: (parameter.op, parameter.role != "weight"))
    return _numbered(parameters, _layers(graph, parameters))


def running_averages(graph: Graph) -> list[Parameter]:
    found = [
        Parameter(tensor.name, role, (Use(tensor, role, node, False),))
        for node in graph.nodes
        if isinstance(node.op, BatchNorm)
        for role, tensor in zip(("mean", "variance"), node.inputs[3:], strict=True)
    ]
    return _numbered(found, {})


def _stored_as(constant: Tensor) -> tuple[object, ...]:
    assert constant.origin
    return constant.origin.key, constant.shape, constant.quant


def _is_uniform(constant: Tensor) -> bool:
    assert constant.data is not None
    return bool(constant.data.min() == constant.data.max())


def _incidental_uses(
    graph: Graph, shared: Mapping[tuple[object, ...], list[Use]]
) -> dict[tuple[object, ...], list[Use]]:
    known = {use.constant for uses in shared.values() for use in uses}
    found: defaultdict[tuple[object, ...], list[Use]] = defaultdict(list)
    for node in graph.nodes:
        for tensor in node.inputs:
            if tensor.origin and tensor not in known and _stored_as(tensor) in shared and not _is_uniform(tensor):
                known.add(tensor)
                found[_stored_as(tensor)].append(Use(tensor, shared[_stored_as(tensor)][0].role, node, False, True))
    return found


def _without_placeholder_biases(graph: Graph, uses: list[Use]) -> list[Use]:
    """Where a converter leaves a layer's bias as a separate add, it gives the layer itself a bias of zeros."""
    biases = [use for use in uses if use.role == "bias" and not use.constant.quant]
    added = {(use.node, use.constant.size) for use in biases if isinstance(use.node.op, Map)}
    consumers = graph.consumers()

    def is_placeholder(use: Use) -> bool:
        if use.constant.data is None or use.constant.data.any() or isinstance(use.node.op, Loop | BatchNorm):
            return False
        readers = consumers[use.node.output]
        while len(readers) == 1 and readers[0].op.moves_data:
            readers = consumers[readers[0].output]
        return len(readers) == 1 and (readers[0], use.constant.size) in added

    placeholders = set(filter(is_placeholder, biases))
    return [use for use in uses if use not in placeholders]


def _merged_by_accident(parameter: Parameter) -> bool:
    users = {use.constant.origin.site[:2] for use in parameter.uses if use.constant.origin}
    return _is_uniform(parameter.tensor) or (parameter.role == "bias" and len(users) == 1)


def _numbered(parameters: list[Parameter], layers: Mapping[Parameter, int | None]) -> list[Parameter]:
    counts: defaultdict[tuple[int, str], int] = defaultdict(int)
    numbered = []
    for parameter in parameters:
        key = parameter.op, parameter.role
        numbered.append(replace(parameter, ordinal=counts[key], layer=layers.get(parameter)))
        counts[key] += 1
    return numbered


def _layers(graph: Graph, parameters: list[Parameter]) -> dict[Parameter, int | None]:
    """A layer is known by the first op that uses its weight. Other parameters join the latest layer upstream."""
    starts: dict[int, int] = {}
    for parameter in parameters:
        for use in parameter.uses:
            if use.makes_layer:
                starts.setdefault(use.source.index, parameter.op)
    upstream: dict[Tensor, int] = {}
    of_node: dict[Node, int | None] = {}
    for node in graph.nodes:
        inherited = max((upstream[tensor] for tensor in node.inputs if tensor in upstream), default=None)
        layer = of_node[node] = starts.get(node.source.index, inherited) if node.source else inherited
        if layer is not None:
            upstream.update(dict.fromkeys(node.outputs, layer))
    return {parameter: of_node[parameter.uses[0].node] for parameter in parameters}


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.producers = graph.producers()
        self.constants = constants(graph.nodes)
        self.preprocessing = self._preprocessing() | self._windows() | self._filterbanks()

    def is_constant(self, tensor: Tensor) -> bool:
        return tensor.data is not None or tensor in self.constants

    def _preprocessing(self) -> set[Node]:
        """The nodes that standardise an input. A leading BatchNorm differs: it multiplies and then adds."""
        is_centred, found = dict.fromkeys(self.graph.inputs, False), set()
        for node in self.graph.nodes:
            varying = [tensor for tensor in node.inputs if not self.is_constant(tensor)]
            is_plain = node.op.moves_data or isinstance(node.op, Map | Convert | Cast)
            if not is_plain or len(varying) != 1 or varying[0] not in is_centred or isinstance(node.op, Gather):
                continue
            function = node.op.function if isinstance(node.op, Map) else None
            is_centred[node.output] = function == "sub" or (is_centred[varying[0]] and not function)
            if function in ("sub", "div") or (function == "mul" and is_centred[varying[0]]):
                found.add(node)
        return found

    def _windows(self) -> set[Node]:
        """The products that taper what a Fourier transform reads."""
        found = set()
        for transform in (node for node in self.graph.nodes if isinstance(node.op, RealFft)):
            node = self.producers.get(transform.inputs[0])
            while node and (node.op.moves_data or isinstance(node.op, Convert)):
                node = self.producers.get(node.inputs[0])
            if node and node.op == Map("mul"):
                found.add(node)
        return found

    def _filterbanks(self) -> set[Node]:
        """The layers that only sum a spectrum into bands. Trained, a band would go negative, and its logarithm NaN."""
        spectra, found = set[Tensor](), set()
        for node in self.graph.nodes:
            if isinstance(node.op, RealFft) or not (node.op.is_layer or spectra.isdisjoint(node.inputs)):
                spectra.update(node.outputs)
            elif not spectra.isdisjoint(node.inputs):
                matrices = (each.decode(np.asarray(each.data)) for x in node.inputs[:2] for each in self._behind(x))
                if any(values.min() == 0 < values.max() for values in matrices):
                    found.add(node)
        return found

    def uses(self) -> Iterator[Use]:
        for node in self.graph.nodes:
            if node in self.preprocessing:
                continue
            for inner, inputs in inlined(node, node.inputs):
                # An unrolled recurrent layer multiplies its constant first state by a weight that is trained.
                if isinstance(inner.op, Dense) or not all(map(self.is_constant, inputs)):
                    yield from self._uses_of(inner, inputs, node)

    def _uses_of(self, inner: Node, inputs: tuple[Tensor, ...], node: Node) -> Iterator[Use]:
        op = inner.op
        roles = op.parameter_roles
        if isinstance(op, Map) and op.function in _MAP_ROLES:
            roles = dict.fromkeys((0, 1), _MAP_ROLES[op.function])
        elif isinstance(op, Concat) and inner.output.rank == 3 and op.axis == 1:
            tokens = (found for tensor in inputs for found in self._behind(tensor))
            yield from (Use(token, "bias", node, False) for token in tokens if not _is_uniform(token))
        for slot, tensor in enumerate(inputs):
            for found in self._behind(tensor) if slot in roles else ():
                if not isinstance(op, Map) or self._is_learned(op.function, slot, found, inputs[1 - slot]):
                    yield Use(found, roles[slot], node, op.is_layer and roles[slot] == "weight")

    def _behind(self, tensor: Tensor) -> Iterator[Tensor]:
        """The file's constants that a tensor is a rearrangement, sum or product of."""
        pending, seen = [tensor], {tensor}
        while pending:
            current = pending.pop(0)
            if current.origin and current.is_real and current.size and not current.origin.is_measured:
                yield current
            elif current in self.constants and current.data is None:
                node = self.producers[current]
                spreads = node.op.broadcasts and current.size > 1
                combines = isinstance(node.op, Map) and node.op.function in (*_MAP_ROLES, "neg")
                if node.op.moves_data or combines or isinstance(node.op, Convert):
                    pending += [x for x in node.inputs if x not in seen and (x.size > 1 or not spreads)]
                    seen.update(node.inputs)

    def _is_learned(self, function: str, slot: int, found: Tensor, other: Tensor) -> bool:
        """Tells added and multiplied parameters from epsilons, scales, masks and initial states."""
        assert found.data is not None
        if function == "prelu":
            return True
        if found.size == 1:
            return function == "add" and self._lacks_its_only_bias(other)
        values = set(np.unique(found.decode(found.data))[:3].tolist())
        if function in ("mul", "div"):
            return not (0 in values and values <= {0, 1})
        is_mask = len(values) <= 2 and min(values) <= _MASKING_LOGIT
        is_complement = function == "sub" and slot == 0 and len(values) == 1
        return bool(np.isfinite(found.data).all()) and not is_mask and not is_complement

    def _lacks_its_only_bias(self, tensor: Tensor) -> bool:
        node = self.producers.get(tensor)
        while node and node.op.moves_data:
            node = self.producers.get(node.inputs[0])
        return bool(node and node.op.is_layer and len(node.inputs) == 2 and node.output.shape[-1] == 1)


def is_fresh(tensor: Tensor) -> bool:
    return tensor.origin is not None and tensor.origin.is_fresh
