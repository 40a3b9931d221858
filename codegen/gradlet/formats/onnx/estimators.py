"""What a scikit-learn estimator's file leaves unsaid: its loss, and which of its constants only scale the inputs."""

from dataclasses import replace

from onnx import ModelProto

from gradlet.formats.onnx.labels import class_labels
from gradlet.formats.onnx.storage import ML_DOMAIN
from gradlet.ir import Graph, Model, Tensor, downstream, upstream
from gradlet.ops import ArgMax, Dense, Map


def as_estimator(model: Model, file: ModelProto) -> Model:
    """Any other model stays as it is."""
    has_ml_ops = any(node.domain == ML_DOMAIN for node in file.graph.node)
    if not has_ml_ops and file.producer_name != "skl2onnx":
        return model
    notes, labels = list(model.notes), class_labels(file)
    if labels and isinstance(labels[0], int) and labels != list(range(len(labels))):
        shown = ", ".join(map(str, labels[:8])) + (", ..." if labels[8:] else "")
        notes.append(f"the classes {shown} are numbered 0 to {len(labels) - 1} here, in targets and in the label")
    # Files without such ops keep the parameters that the first release found in them.
    graph = _with_fixed_scalers(model.graph) if has_ml_ops else model.graph
    return replace(model, graph=graph, usual_loss=_usual_loss(model), notes=tuple(notes))


def _with_fixed_scalers(graph: Graph) -> Graph:
    """A MinMaxScaler is a Mul and an Add. Their constants are in the sensors' units, where any step would ruin them."""
    layers = [node for node in graph.nodes if isinstance(node.op, Dense)]
    ahead = upstream(graph.nodes, (layer.inputs[0] for layer in layers))
    behind = downstream(graph.nodes, (layer.output for layer in layers))
    steps = (node for node in graph.nodes if isinstance(node.op, Map) and node.output in ahead - behind)
    return graph.reading({x: replace(x, origin=None) for node in steps for x in node.inputs if x.origin})


def _usual_loss(model: Model) -> tuple[str, str] | None:
    graph = model.graph
    real = {name: y for name, y in zip(model.output_names, graph.outputs, strict=True) if y.is_real}
    if len(real) != 1:
        return None
    ((name, output),) = real.items()
    if len(graph.outputs) == 1:
        return "mse", name
    scores = next((node.inputs[0] for node in reversed(graph.nodes) if isinstance(node.op, ArgMax)), None)
    if scores is None:
        return None
    if _is_part_of(output, scores, graph):
        return "binary_cross_entropy" if output.size == 1 else "cross_entropy", name
    # One-versus-rest divides even signed scores by their sum.
    return "cross_entropy", next((key for key, tensor in model.named.items() if tensor is scores), name)


def _is_part_of(part: Tensor, whole: Tensor, graph: Graph) -> bool:
    return part in downstream((node for node in graph.nodes if node.op.moves_data), [whole])
