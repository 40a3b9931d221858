"""Straight-through gradients of an int8 TFLite file, sharing no code with gradlet.

LiteRT's reference kernels give every activation. Each op is then redone on real values, to see what its output was
before clamping, and differentiated by hand.
"""

import numpy as np
from circle_schema import circle

from support import needs
from support.tflite_files import unpack

KINDS = {code: name for name, code in vars(circle.BuiltinOperator.BuiltinOperator).items() if name.isupper()}
ACTIVATIONS = {0: (-np.inf, np.inf), 1: (0, np.inf), 2: (-1, 1), 3: (0, 6)}


def gradients(content, x, label):
    """Of the cross-entropy, by (op index, "weight" or "bias")."""
    litert = needs.package("ai_edge_litert.interpreter")
    interpreter = litert.Interpreter(
        model_content=content,
        experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    model = unpack(content)
    graph = model.subgraphs[0]

    def real(index):
        stored, quant = interpreter.get_tensor(index).astype(np.float64), graph.tensors[index].quantization
        shape = [-1 if axis == min(quant.quantizedDimension, stored.ndim - 1) else 1 for axis in range(stored.ndim)]
        return (stored - np.reshape(quant.zeroPoint, shape)) * np.reshape(quant.scale, shape)

    def kind(op):
        code = model.operatorCodes[op.opcodeIndex]
        return KINDS[max(code.builtinCode, code.deprecatedBuiltinCode)]

    ops = [(index, op) for index, op in enumerate(graph.operators) if kind(op) != "SOFTMAX"]
    logits = real(ops[-1][1].outputs[0])
    odds = np.exp(logits - logits.max())
    flowing = {ops[-1][1].outputs[0]: odds / odds.sum() - np.eye(logits.size)[label].reshape(logits.shape)}
    found = {}
    for index, op in reversed(ops):
        (output,), options = op.outputs, op.builtinOptions
        if kind(op) == "RESHAPE":
            parts = [flowing[output].reshape(real(op.inputs[0]).shape)]
        else:
            inputs, y = [real(each) for each in op.inputs if each >= 0], real(output)
            unclamped, backward = RULES[kind(op)](options, y.shape, *inputs)
            gate = _gate(unclamped, graph.tensors[output].quantization, options.fusedActivationFunction)
            parts = backward(flowing[output] * gate)
        for tensor, part, role in zip(op.inputs, parts, ("input", "weight", "bias"), strict=False):
            flowing[tensor] = flowing.get(tensor, 0) + part
            found[index, role] = part
    return found


def _gate(unclamped, quant, activation):
    """As in fake quantisation: the outputs that the clamp leaves alone once they are rounded."""
    scale, zero = float(quant.scale[0]), int(quant.zeroPoint[0])
    low, high = np.clip(np.rint(np.divide(ACTIVATIONS[activation], scale)), -128 - zero, 127 - zero)
    return (low - 0.5 < unclamped / scale) & (unclamped / scale < high + 0.5)


def _patches(x, size, options, shape):
    """[positions..., rows, columns, channels] of x, and the function that sums such patches back."""
    strides = options.strideH, options.strideW
    dilations = getattr(options, "dilationHFactor", 1), getattr(options, "dilationWFactor", 1)
    places = []
    for axis in (0, 1):
        at = np.arange(shape[1 + axis])[:, None] * strides[axis] + np.arange(size[axis]) * dilations[axis]
        at -= max(at.max() + 1 - x.shape[1 + axis], 0) // 2
        places.append(np.where((at >= 0) & (at < x.shape[1 + axis]), at, -1))
    where = places[0][:, None, :, None], places[1][None, :, None, :]
    bordered = np.pad(x[0], ((0, 1), (0, 1), (0, 0)))

    def gather_back(patches):
        total = np.zeros_like(bordered)
        np.add.at(total, where, patches)
        return total[None, :-1, :-1]

    return bordered[where], gather_back


def _conv(options, shape, x, w, bias=0):
    patches, gather_back = _patches(x, w.shape[1:3], options, shape)
    return np.tensordot(patches, w, ((2, 3, 4), (1, 2, 3)))[None] + bias, lambda dy: (
        gather_back(np.tensordot(dy[0], w, 1)),
        np.tensordot(dy[0], patches, ((0, 1), (0, 1))),
        dy.sum((0, 1, 2)),
    )


def _depthwise(options, shape, x, w, bias=0):
    patches, gather_back = _patches(np.repeat(x, w.shape[3] // x.shape[3], 3), w.shape[1:3], options, shape)
    return (patches * w[0]).sum((2, 3))[None] + bias, lambda dy: (
        gather_back(dy[0, :, :, None, None] * w[0]).reshape(*x.shape, -1).sum(-1),
        (dy[0, :, :, None, None] * patches).sum((0, 1))[None],
        dy.sum((0, 1, 2)),
    )


def _dense(options, shape, x, w, bias=0):
    rows = x.reshape(-1, w.shape[1])
    return (rows @ w.T + bias).reshape(shape), lambda dy: (
        (dy @ w).reshape(x.shape),
        dy.reshape(len(rows), -1).T @ rows,
        dy.reshape(len(rows), -1).sum(0),
    )


def _average_pool(options, shape, x):
    size = options.filterHeight, options.filterWidth
    patches, gather_back = _patches(x, size, options, shape)
    counted = _patches(np.ones_like(x), size, options, shape)[0]
    shares = counted / counted.sum((2, 3), keepdims=True)
    return (patches * shares).sum((2, 3))[None], lambda dy: (gather_back(dy[0, :, :, None, None] * shares),)


RULES = {
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _dense,
    "AVERAGE_POOL_2D": _average_pool,
    "ADD": lambda options, shape, a, b: (a + b, lambda dy: (dy, dy)),
}
