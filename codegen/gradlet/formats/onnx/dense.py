"""A plain dense network as an ONNX file."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from gradlet.ir import Array

_OPSET, _IR_VERSION = 13, 7


def dense_network(width: int, weights: Sequence[Array], description: str) -> bytes:
    """Each weight is [outputs, inputs] and has a bias of zeros. All layers but the last end in a ReLU."""
    nodes, constants, value = [], [], "x"
    for number, weight in enumerate(weights, 1):
        name, is_last = f"dense_{number}", number == len(weights)
        arrays = {f"{name}/weight": weight, f"{name}/bias": np.zeros(len(weight))}
        constants += [numpy_helper.from_array(array.astype(np.float32), key) for key, array in arrays.items()]
        nodes.append(helper.make_node("Gemm", [value, *arrays], [value := "y" if is_last else name], name, transB=1))
        if not is_last:
            nodes.append(helper.make_node("Relu", [value], [value := f"relu_{number}"], f"relu_{number}"))
    widths = {"x": width, "y": len(weights[-1]) if weights else width}
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", size]) for name, size in widths.items())
    graph = helper.make_graph(
        nodes or [helper.make_node("Identity", ["x"], ["y"], "identity")], "dense", [x], [y], constants
    )
    settings = {"producer_name": "gradlet", "doc_string": description, "ir_version": _IR_VERSION}
    return bytes(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], **settings).SerializeToString()
    )
