"""The nodes that a recipe added to a model, as a writer needs them."""

from collections.abc import Iterable, Sequence

from gradlet.formats.changes import Anchor, Head, Prelude
from gradlet.ir import Graph, Node, Tensor, upstream
from gradlet.select.added import is_added_op
from gradlet.select.job import Job


def preludes_of(job: Job, trained: Graph) -> list[Prelude]:
    """`trained` is the job's model with the learned values."""
    preludes = []
    for scaling in job.edited.scalings:
        if not scaling.is_output and (nodes := _ahead_of(scaling.scaled, trained)):
            position = in_file(in_file(scaling.position, job.model.carried_inputs), job.model.constant_inputs)
            preludes.append(Prelude(position, trained.inputs[scaling.position].name, nodes))
    return preludes


def head_of(job: Job, trained: Graph) -> Head | None:
    producers, classifier = trained.producers(), job.classifier
    added = {node for node in trained.nodes if is_added_op(node.source)}
    added -= {node for tensor in _scaled_inputs(job, trained) for node in _ahead_of(tensor, trained)}
    replaced = classifier.layer.source if classifier and not job.edited.head else None
    if classifier and replaced:
        node: Node | None = producers[classifier.layer.output]
        while node and node.source == replaced:
            added.add(node)
            node = producers.get(node.inputs[0])
    added |= {producers[node.output] for node in (classifier.tail if classifier else ()) if node.output in producers}
    nodes = [node for node in trained.nodes if node in added]
    made = {node.output for node in nodes}
    hidden = job.model.carried_outputs
    outputs = {in_file(position, hidden): tensor for position, tensor in enumerate(trained.outputs) if tensor in made}
    kept = sorted({*outputs, *hidden}) if job.edited.head else None
    anchors = anchors_of(job, trained, nodes)
    return Head(replaced, anchors, nodes, outputs, kept, bool(kept or classifier)) if nodes else None


def anchors_of(job: Job, graph: Graph, nodes: Sequence[Node], outputs: Iterable[Tensor] = ()) -> list[Anchor]:
    """The tensors of the file that new nodes read, or that become its outputs."""
    producers, scaled, made = graph.producers(), _scaled_inputs(job, graph), {node.output for node in nodes}

    def anchor(tensor: Tensor) -> Anchor:
        """A prelude is written last, so until then the input stands for its result."""
        stored = scaled.get(tensor, tensor)
        names = [stored.name, *(name for name, each in job.model.named.items() if each is stored)]
        return Anchor(tensor, producers[stored].source if stored in producers else None, names)

    read = dict.fromkeys([*(x for node in nodes for x in node.inputs), *outputs])
    return [anchor(x) for x in read if x not in made and x.data is None]


def _scaled_inputs(job: Job, graph: Graph) -> dict[Tensor, Tensor]:
    return {each.scaled: graph.inputs[each.position] for each in job.edited.scalings if not each.is_output}


def in_file(position: int, carried: Sequence[int]) -> int:
    """The position of an input or output once the carried ones count too."""
    return [each for each in range(position + len(carried) + 1) if each not in carried][position]


def _ahead_of(tensor: Tensor, graph: Graph) -> list[Node]:
    ahead = upstream(graph.nodes, [tensor])
    return [node for node in graph.nodes if not ahead.isdisjoint(node.outputs)]
