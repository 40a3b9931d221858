"""The words for what a reader cannot read, the same in every format."""

from collections import defaultdict
from collections.abc import Iterable

from gradlet.errors import GradletError
from gradlet.ir import Loop, Model, Source, Tensor, downstream

_SHOWN_PER_KIND = 8


def unsupported_ops(
    findings: Iterable[tuple[Source, str]], remedy: str = "export the model without them"
) -> GradletError:
    """Each finding is an op of the main graph, and an unsupported kind: its own, or one inside its subgraphs."""
    places: defaultdict[str, list[str]] = defaultdict(list)
    for source, kind in dict.fromkeys(findings):
        inside = "" if source.kind in kind else "inside "
        places[kind].append(f"{inside}op {source.index} {source.name!r}")
    lines = [f"these ops are not supported; {remedy}:"]
    for kind, found in places.items():
        more = f" and {len(found) - _SHOWN_PER_KIND} more" if len(found) > _SHOWN_PER_KIND else ""
        lines.append(f"  {kind}: {', '.join(found[:_SHOWN_PER_KIND])}{more}")
    return GradletError("\n".join(lines))


def tap_advice(part: Model) -> str:
    """For a model with `unread` ops. Empty unless a layer lies ahead of them, whose work a head could use."""
    graph = part.graph.pruned()
    producers = graph.producers()
    layers = (node for node in graph.nodes if node.op.is_layer or isinstance(node.op, Loop))
    useful = downstream(graph.nodes, (y for node in layers for y in node.outputs))
    varying = downstream(graph.nodes, graph.inputs)
    outputs: dict[int, Tensor] = {}
    for tensor in part.named.values():
        if tensor in varying and tensor in producers and (source := producers[tensor].source):
            outputs.setdefault(source.index, tensor)
    first_unread = min(part.unread, default=0)
    ops = [op for op, tensor in outputs.items() if op < first_unread and tensor in useful and tensor.is_real]
    if not ops:
        return ""
    return f"\nor train a fresh head on what lies ahead: --tap {max(ops)}, with --classes or --values"
