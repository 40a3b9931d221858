"""The ai.onnx.ml ops in which skl2onnx writes linear models and preprocessing. A label is read as its index."""

import numpy as np
from onnx import NodeProto

from gradlet.formats.onnx import storage
from gradlet.formats.onnx.call import Call, Translator, Value, tensor_of
from gradlet.formats.onnx.constants import cast
from gradlet.ir import Array, Origin, Tensor, constant, require
from gradlet.ops import ArgMax, Dense, Gather, Map, Reduce, Softmax
from gradlet.ops.compose import reshape


def attribute_weights(node: NodeProto) -> dict[str, Array]:
    """The parameters that a linear model keeps in attributes, by the attributes' names.

    A classifier of two classes has one row and its negative. Only the second is a parameter, so that they stay so.
    """
    found = {each.name: np.array(each.floats, np.float32) for each in storage.weight_attributes(node)}
    if "coefficients" not in found:
        return {}
    weight, bias = found["coefficients"], found.get("intercepts", np.zeros(0))
    is_classifier = node.op_type == "LinearClassifier"
    rows = bias.size if is_classifier else next((each.i for each in node.attribute if each.name == "targets"), 1)
    if rows <= 0 or weight.size % rows:
        return {}
    weight = weight.reshape(rows, -1)
    if is_classifier and rows == 2 and np.array_equal(weight[0], -weight[1]) and bias[0] == -bias[1]:
        weight, bias = weight[1:], bias[1:]
    # onnxruntime ignores intercepts of another length, and skl2onnx relies on that.
    return {"coefficients": weight} | ({"intercepts": bias} if bias.size == len(weight) else {})


def store_weight(node: NodeProto, name: str, values: Array) -> None:
    attribute = next(each for each in node.attribute if each.name == name)
    is_mirrored = len(attribute.floats) == 2 * values.size
    attribute.floats[:] = np.ravel([-values, values] if is_mirrored else values).tolist()


def attribute_key(node: NodeProto, name: str) -> str:
    return f"{next(filter(None, node.output), '')}/{name}"


def _rows(call: Call) -> Tensor:
    x = cast(call, call.input(0), "float32")
    require(x.rank in (1, 2), f"it takes rows of features, not {list(x.shape)}")
    return reshape(call.builder, x, [1, -1]) if x.rank == 1 else x


def _scores(call: Call) -> Tensor:
    weights = attribute_weights(call.node)
    require(weights, "its coefficients do not fit its intercepts or targets")
    require(call.context.is_main_graph, "it is supported only in the main graph")
    parameters = []
    for slot, (name, values) in enumerate(weights.items(), 1):
        origin = Origin(attribute_key(call.node, name), (*call.sites[0][:2], slot))
        parameters.append(
            Tensor(f"{call.node.name or call.node.op_type}/{name}", values.shape, data=values, origin=origin)
        )
    return call.add(Dense(), _rows(call), *parameters)


def _linear_regressor(call: Call) -> Tensor:
    call.choice("post_transform", "NONE")
    return _scores(call)


def _linear_classifier(call: Call) -> list[Tensor]:
    transform = call.choice("post_transform", "NONE", "SOFTMAX", "LOGISTIC")
    classes = len(call.attribute("classlabels_strings") or call.attribute("classlabels_ints", []))
    require(classes == len(call.attribute("intercepts", [])) > 1, "it needs a label and a row for each class")
    scores = _scores(call)
    if scores.shape[1] == 1:
        # The sigmoids of -z and z are the softmax of their halves, which shows that they compete.
        share, transform = (0.5, "SOFTMAX") if transform == "LOGISTIC" else (1.0, transform)
        scores = call.map("mul", scores, constant([-share, share]))
    label = call.add(ArgMax(1, "int64"), scores)
    return [label, scores if transform == "NONE" else call.add(_TRANSFORMS[transform], scores)]


_TRANSFORMS = {"SOFTMAX": Softmax(), "LOGISTIC": Map("sigmoid")}


def _per_feature(call: Call, values: list[float], x: Tensor) -> Tensor:
    require(x.rank and len(values) in (1, x.shape[-1]), f"{len(values)} values do not fit {list(x.shape)}")
    return constant(np.array(values).astype(x.dtype))


def _scaler(call: Call) -> Tensor:
    x = cast(call, call.input(0), "float32")
    for function, name in (("sub", "offset"), ("mul", "scale")):
        x = call.map(function, x, _per_feature(call, call.attribute(name, []), x))
    return x


def _imputer(call: Call) -> Tensor:
    x = call.input(0)
    kind = "float" if x.is_real else "int64"
    marker, fill = call.attribute(f"replaced_value_{kind}", 0), call.attribute(f"imputed_value_{kind}s", [])
    is_given = call.map("equal", x, x) if np.isnan(marker) else call.map("not", call.map("equal", x, marker))
    return call.map("where", is_given, x, _per_feature(call, fill, x))


def _binarizer(call: Call) -> Tensor:
    x = call.input(0)
    return cast(call, call.map("less", call.attribute("threshold", 0.0), cast(call, x, "float32")), x.dtype)


def _normalizer(call: Call) -> Value:
    x, norm = cast(call, call.input(0), "float32"), call.choice("norm", "MAX", "L1", "L2")
    require(x.rank in (1, 2), f"it takes rows of features, not {list(x.shape)}")
    last = next((node for node in reversed(call.builder.nodes) if x in node.outputs), None)
    # Probabilities end in a softmax, so that the loss starts from the logits.
    if norm == "L1" and last and last.op == Softmax():
        return x
    if norm == "L1" and last and last.op == Map("sigmoid"):
        return call.add(Softmax(), call.map("neg", call.map("softplus", call.map("neg", last.inputs[0]))))
    if norm != "MAX":
        return call.standard("LpNormalization", x, p=int(norm[1]))
    top = call.add(Reduce("max", (x.rank - 1,), keep=True), x)
    return call.map("div", x, call.map("where", call.map("equal", top, 0), 1, top))


def _extract(call: Call) -> Tensor:
    table, indices = tensor_of(call.raw(0)), reshape(call.builder, call.input(1), [-1])
    if table.rank == 1 and table.data is not None and not table.is_real and indices.data is None:
        return reshape(call.builder, indices, [1, -1])  # The table holds the labels.
    require(table.rank, "it cannot pick from a scalar")
    y = call.add(Gather(table.rank - 1), call.input(0), indices)
    return reshape(call.builder, y, [1, -1]) if table.rank == 1 else y


_OPERATORS: dict[str, Translator] = {
    "ArrayFeatureExtractor": _extract,
    "Binarizer": _binarizer,
    "Imputer": _imputer,
    "LinearClassifier": _linear_classifier,
    "LinearRegressor": _linear_regressor,
    "Normalizer": _normalizer,
    "Scaler": _scaler,
    "ZipMap": lambda call: call.raw(0),
}
OPERATORS = {f"{storage.ML_DOMAIN}.{name}": translator for name, translator in _OPERATORS.items()}
