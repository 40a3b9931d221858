"""The parameters of a job as its manifest records them, and back. Reading them guesses nothing."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gradlet.artifact.manifest import ParameterEntry, SliceEntry
from gradlet.errors import GradletError
from gradlet.ir import Graph, Node, Tensor, constants
from gradlet.ops import Layer
from gradlet.select.grammar import Channels, Selection
from gradlet.select.parameters import Parameter, Use, is_fresh
from gradlet.select.variables import Variable


class Mismatch(GradletError):
    """The model does not have what the manifest says."""


def record(graph: Graph, variables: Sequence[Variable]) -> list[ParameterEntry]:
    """`graph` is the model's, before anything is bound or sliced."""
    places = {constant: place for place, constant in _constants_by_place(graph).items()}
    entries: list[ParameterEntry] = []
    offset = 0
    for variable in variables:
        parameter = variable.parameter
        entries.append(
            ParameterEntry(
                name=variable.name,
                shape=list(variable.shape),
                offset=offset,
                size=variable.tensor.size,
                trained=variable.is_learned,
                op=parameter.op,
                role=parameter.role,
                ordinal=parameter.ordinal,
                dtype=variable.tensor.dtype,
                slice=_slice_entry(variable),
                fresh=is_fresh(parameter.tensor),
                tied=parameter.sharing == "tied",
                group=variable.group,
                uses=list(dict.fromkeys(places[use.constant] for use in parameter.uses if use.constant in places)),
            )
        )
        offset += variable.tensor.size
    return entries


def recorded_selection(graph: Graph, entries: Sequence[ParameterEntry]) -> Selection:
    """What is trained, in the manifest's order."""
    by_place, consumers, known = _constants_by_place(graph), graph.consumers(), constants(graph.nodes)
    parameters: dict[tuple[str, ...], Parameter] = {}
    selection: Selection = {}
    for entry in (each for each in entries if each["trained"]):
        places, role = tuple(entry["uses"]), entry["role"]
        if places not in parameters:
            tensors = [by_place[place] for place in places if place in by_place]
            uses = [Use(x, role, node, False) for x in tensors for node in _reached(x, consumers, known)]
            # A read ahead of the op that the parameter is known by is one like that of a weight's own norm.
            uses = [replace(use, is_incidental=use.source.index < entry["op"]) for use in uses]
            is_found = len(tensors) == len(places) and any(use.source.index == entry["op"] for use in uses)
            if not is_found or role not in ("weight", "bias"):
                raise Mismatch(entry["name"])
            uses.sort(key=lambda use: use.source.index != entry["op"])
            sharing = "tied" if entry["tied"] else None
            parameters[places] = Parameter(tensors[0].name, role, tuple(uses), entry["ordinal"], sharing=sharing)
        parameter, channels = parameters[places], None
        if part := entry["slice"]:
            earlier = selection.get(parameter) or Channels(part["side"], frozenset())
            channels = Channels(part["side"], earlier.chosen.union(range(*part["channels"])))
        selection[parameter] = channels
    return selection


def _slice_entry(variable: Variable) -> SliceEntry | None:
    if not (part := variable.slice):
        return None
    channels, indices = ([span.start, span.stop] for span in (part.channels, part.indices))
    return SliceEntry(side=part.side, channels=channels, axis=part.axis, indices=indices)


def _constants_by_place(graph: Graph) -> dict[str, Tensor]:
    """A place is `subgraph:op:input` in the file. Where a function reads one input again, a count follows."""
    found: dict[str, Tensor] = {}
    counts: Counter[str] = Counter()
    for tensor in graph.consumers():
        if tensor.origin:
            place = ":".join(map(str, tensor.origin.site))
            found[f"{place}:{counts[place]}" if counts[place] else place] = tensor
            counts[place] += 1
    return found


def _reached(tensor: Tensor, consumers: Mapping[Tensor, list[Node]], known: set[Tensor]) -> Iterator[Node]:
    """The nodes at which a constant, however it is rearranged on the way, meets a layer or a sample."""
    pending, seen = [tensor], set[Node]()
    while pending:
        for node in consumers[pending.pop(0)]:
            if node not in seen:
                seen.add(node)
                is_constant = known.issuperset(node.reads) and not isinstance(node.op, Layer)
                readers = [y for y in node.outputs if consumers[y]] if is_constant else []
                pending += readers
                if not readers:
                    yield node
