"""Single nodes with awkward shapes, which between them reach every path of the float kernels."""

import math
from dataclasses import replace

from gradlet.ir import AddOnto, Clamp, Epilogue, GateBy, Node, Tensor
from gradlet.ops import conv, linear, pool
from gradlet.ops.cell import Cell, Formula
from gradlet.ops.elementwise import Clip, Convert, Gate, Map, Mask
from gradlet.ops.movement import Pad
from gradlet.ops.optimizers import Optimizer, Update
from gradlet.ops.reduce import Reduce, Softmax, SoftmaxGrad
from gradlet.ops.schedules import Schedule
from gradlet.ops.standardize import Standardize, StandardizeGrad
from gradlet.ops.window import Window

RELU, RELU6, UNIT = (0.0, math.inf), (0.0, 6.0), (-1.0, 1.0)


def node(op, *inputs, onto=False, factor=False, clamp=None, gate=None, bits=False):
    inputs = tuple(x if isinstance(x, Tensor) else Tensor("x", x) for x in inputs)
    outputs = op.results(*inputs)
    shape = outputs[0].shape
    steps = [
        (onto or factor) and AddOnto(Tensor("onto", shape), Tensor("factor", (1,)) if factor else None),
        clamp and Clamp(clamp),
        gate and GateBy(Tensor("gate", shape, "bits" if bits else "float32"), gate),
    ]
    epilogue = Epilogue(filter(None, steps))
    return Node(op, inputs, outputs, epilogue=epilogue)


def convolution(image, outputs, window, groups=1, density=1.0, clamp=None, **dx):
    """In all three directions. Groups of None make it depthwise."""
    dy = (image[0], *window.output(image), outputs)
    if groups:
        weight = (outputs, *window.size, image[3] // groups)
        ops = conv.Conv(window, groups), conv.ConvTranspose(window, image, groups), conv.ConvWeightGrad(window, groups)
    else:
        weight = (1, *window.size, outputs)
        ops = conv.Depthwise(window), conv.DepthwiseInputGrad(window, image), conv.DepthwiseWeightGrad(window)
    return {
        "": node(ops[0], image, weight, *[(outputs,)] * bool(clamp), clamp=clamp),
        "-dx": node(replace(ops[1], density=density), dy, weight, **dx),
        "-dw": node(replace(ops[2], density=density), image, dy, factor=bool(clamp)),
    }


def dense(rows, inputs, outputs, density=1.0, clamp=None, dw=None, **dx):
    x, weight, dy = (rows, inputs), (outputs, inputs), (rows, outputs)
    return {
        "": node(linear.Dense(), x, weight, *[(outputs,)] * bool(clamp), clamp=clamp),
        "-dx": node(linear.DenseInputGrad(density=density), dy, weight, **dx),
        "-dw": node(linear.DenseWeightGrad(density=density), x, dy, **(dw or {})),
    }


def max_pool(image, window, clamp=None, **dx):
    index = node(pool.MaxPoolIndex(window), image)
    gradient = node(pool.MaxPoolGrad(window, image), index.output.shape, index.output, **dx)
    return {"": node(pool.MaxPool(window), image, clamp=clamp), "-index": index, "-dx": gradient}


def average_pool(image, window, counted=None, **dx):
    counted = counted or window.padding
    forward = node(pool.AveragePool(window, counted), image)
    return {"": forward, "-dx": node(pool.AveragePoolGrad(window, counted, image), forward.output.shape, **dx)}


def update(size, clears, **settings):
    optimizer = Optimizer(lr=Schedule("constant", 0.1), **settings)
    moments = [(size,), Tensor("positive", (size,))][: optimizer.moments]
    coefficients = Tensor("positive", (1 if optimizer.kind == "sgd" else 3,))
    return node(Update(optimizer, clears), (size,), *moments, (size,), (1,), coefficients)


def cell(width, count, formulas, stored, hosts=(), scalars=0, **epilogue):
    """A formula is an op, or the name of a function, and then its operands."""
    parsed = tuple(Formula(Map(op) if isinstance(op, str) else op, tuple(rest)) for op, *rest in formulas)
    op = Cell(width, parsed, stored, tuple((len(parts) * width,) for parts in stored), hosts)
    return node(op, *[(width,)] * count, *[(1,)] * scalars, **epilogue)


def lstm_cell(width):
    """On four projections, four recurrent products and the two states."""
    totals = [("add", gate, gate + 4) for gate in range(4)]
    gates = [("sigmoid", 10), ("sigmoid", 11), ("tanh", 12), ("sigmoid", 13)]
    state = [("mul", 15, 9), ("mul", 14, 16), ("add", 18, 19), ("tanh", 20), ("mul", 17, 21)]
    stored = (14,), (15,), (16,), (17,), (22,), (20,), (8,), (9,), (21,)
    return cell(width, 10, totals + gates + state, stored, hosts=(0, 1, 2, 3, 8, 9))


def same(image, size, stride=(1, 1), dilation=(1, 1)):
    return Window(size, stride, dilation).same(image)


LAYERS = {
    "pointwise": convolution((1, 7, 3, 40), 22, Window((1, 1)), density=0.5, clamp=RELU, gate=RELU),
    "padded": convolution((1, 6, 7, 8), 12, same((6, 7), (3, 3)), clamp=RELU6, onto=True, gate=RELU6, bits=True),
    "first": convolution((1, 9, 8, 3), 8, same((9, 8), (3, 3), (2, 2)), clamp=UNIT, gate=UNIT),
    "grey": convolution((2, 8, 7, 1), 5, Window((4, 3), (1, 2)), density=0.1, gate=RELU, bits=True),
    "causal": convolution((1, 1, 23, 7), 6, Window((1, 3), (1, 2), (1, 4), ((0, 0), (8, 0)))),
    "skipping": convolution((1, 11, 1, 5), 3, Window((2, 1), (3, 1), (2, 1), ((4, 1), (0, 0))), clamp=RELU, onto=True),
    "all-padding": convolution((1, 1, 2, 3), 5, same((1, 2), (2, 1), dilation=(2, 1)), clamp=RELU),
    "ones": convolution((1, 1, 1, 1), 1, Window((1, 1))),
    "grouped": convolution((2, 4, 5, 6), 4, same((4, 5), (2, 3)), groups=2, clamp=RELU),
    "depthwise": convolution((1, 7, 6, 19), 19, same((7, 6), (3, 3)), groups=None, clamp=RELU, gate=RELU),
    "depthwise-strided": convolution((2, 7, 6, 8), 8, same((7, 6), (5, 2), (2, 2)), groups=None),
    "lines": convolution((1, 5, 29, 8), 8, same((5, 29), (3, 3)), None, clamp=RELU6, gate=RELU, bits=True),
    "lines-strided": convolution((2, 7, 21, 4), 4, same((7, 21), (3, 5), (2, 2)), None, onto=True, gate=RELU),
    "lines-sparse-rows": convolution((1, 9, 37, 12), 12, Window((2, 7), (3, 2), (2, 1)), None, clamp=RELU),
    "pooled": convolution((1, 9, 8, 3), 4, Window((3, 3)), density=0.1, clamp=RELU),
    "pooled-padded": convolution((2, 7, 8, 2), 3, same((7, 8), (3, 4), (1, 2), (2, 1)), density=0.05),
    "multiplier": convolution((1, 5, 5, 3), 15, same((5, 5), (3, 2)), groups=None, clamp=RELU),
    "deep": convolution((1, 3, 4, 130), 6, same((3, 4), (2, 3)), clamp=RELU),
    "wide": convolution((1, 3, 2, 70), 270, Window((1, 1)), density=0.5, onto=True),
    "depthwise-wide": convolution((1, 4, 4, 260), 260, same((4, 4), (3, 3)), groups=None),
    "long": convolution((1, 1, 2103, 5), 6, same((1, 2103), (1, 2)), clamp=RELU),
    "large": convolution((1, 35, 33, 26), 2, same((35, 33), (2, 2)), density=0.3),
    "vector": dense(1, 70, 11, density=0.5, clamp=RELU, dw={"factor": True}, gate=RELU),
    "vector-long": dense(1, 301, 6, dw={"onto": True}, onto=True),
    "vector-short": dense(1, 3, 37, clamp=RELU6),
    "vector-small": dense(1, 20, 42, clamp=RELU, onto=True, gate=RELU, bits=True),
    "vector-widest": dense(1, 64, 9, gate=RELU6),
    "sequence": dense(13, 17, 9, density=0.5, clamp=RELU, dw={"onto": True}),
    "max-pool": max_pool((1, 7, 9, 6), Window((2, 2), (2, 2)), clamp=RELU, gate=RELU),
    "max-pool-overlapping": max_pool((2, 6, 5, 3), same((6, 5), (3, 3), (2, 2)), onto=True),
    "average": average_pool((1, 6, 5, 12), Window((6, 5), (6, 5)), gate=RELU, bits=True),
    "max-pool-dilated": max_pool((1, 1, 9, 2), Window((1, 3), (1, 1), (1, 2))),
    "average-uncounted": average_pool((1, 4, 5, 2), same((4, 5), (3, 3)), counted=((0, 0), (0, 0))),
    "average-padded": average_pool((1, 5, 6, 5), same((5, 6), (3, 3), (2, 1))),
}
CASES = {name + direction: each for name, layer in LAYERS.items() for direction, each in layer.items()} | {
    "matmul": node(linear.MatMul(), (2, 1, 7, 5), (3, 5, 9)),
    "matmul-transposed": node(linear.MatMul(True, True), (3, 6, 7), (3, 5, 6), onto=True),
    "matmul-column": node(linear.MatMul(False, True), (9, 33), (1, 33)),
    "dense-row": node(linear.DenseRow(), (1, 21), (6, 21), (6,)),
    "reversed-dw": node(linear.DenseWeightGrad(reverse=True), (19, 1, 10), (19, 1, 43)),
    "reversed-dw-wide": node(linear.DenseWeightGrad(reverse=True), (11, 140), (11, 270)),
    "reversed-bias": node(linear.DenseBiasGrad((27,), reverse=True), (13, 1, 27)),
    "cell-lstm": lstm_cell(16),
    "cell-lstm-odd": lstm_cell(11),
    "cell-gradients": cell(
        10, 3, [("sigmoid_grad", 0, 1), ("tanh_grad", 0, 2), ("neg", 5), ("sub", 3, 6)], ((7, 4, 0), (4,)), scalars=1
    ),
    "cell-gated": cell(7, 2, [(Clip(UNIT), 0), (Gate(RELU6), 2, 1), (Clip(RELU), 3)], ((4,),)),
    "cell-narrow": cell(2, 1, [("tanh", 0)], ((1,),)),
    "cell-join": cell(9, 3, [], ((2, 0, 1),)),
    "cell-descent": cell(10, 8, [], (tuple(range(8)),), factor=True),
    "bias-gradient": node(Reduce("sum", (0, 1, 2)), (1, 5, 7, 21), factor=True),
    "mean": node(Reduce("mean", (1,)), (3, 9, 6)),
    "residual": node(Map("add"), (3, 11), (3, 11), clamp=RELU),
    "scale": node(Map("mul"), (2, 3, 10), (10,), gate=RELU6),
    "center": node(Map("sub"), (3, 1), (3, 12), gate=RELU, bits=True),
    "clip": node(Clip(UNIT), (16,)),
    "gate": node(Gate(RELU), (21,), (21,)),
    "gate-bits": node(Gate(RELU), (70,), Tensor("bits", (70,), "bits")),
    "mask": node(Mask(RELU6), (70,)),
    "descend": node(Convert(), (14,), factor=True),
    "sigmoid": node(Map("sigmoid"), (3, 5), onto=True),
    "unrolled": node(Map("square_grad"), (519,), (519,), onto=True),
    "unrolled-runs": node(Map("difference_grad"), (23, 23), (23,), (23, 1)),
    "pad-onto": node(Pad((range(2), range(1, 7, 2), range(3, 13)), (2, 7, 15), 0.0), (2, 3, 10), onto=True),
    "row-mean": node(Reduce("mean", (1, 2)), (3, 5, 7), onto=True),
    "row-sum": node(Reduce("sum", (0,)), (400,)),
    "layer-norm": node(Standardize(1, 1e-5, centers=True), (3, 43)),
    "layer-norm-dx": node(StandardizeGrad(2, 1e-5, centers=True), (2, 3, 7), (2, 3, 7), onto=True),
    "rms-norm": node(Standardize(1, 1e-3, centers=False), (8,)),
    "rms-norm-dx": node(StandardizeGrad(1, 1e-3, centers=False), (2, 130), (2, 130)),
    "behind-a-relu": node(conv.Conv(Window((1, 1)), density=0.5), (1, 5, 3, 20), (46, 1, 1, 20), (46,), clamp=RELU),
    "behind-a-relu-padded": node(conv.Conv(same((4, 5), (3, 3)), density=0.5), (1, 4, 5, 16), (16, 3, 3, 16)),
    "softmax-wide": node(Softmax(), (2, 43)),
    "log-softmax-wide": node(Softmax(log=True), (2, 43)),
    "softmax-wide-dx": node(SoftmaxGrad(log=False), (2, 43), (2, 43)),
    "last-axis-max": node(Reduce("max", (1,)), (3, 50)),
    "scattered-sum": node(Reduce("sum", (0, 2)), (20, 3, 2), onto=True),
    "maximum": node(Map("maximum"), (40,), (40,)),
    "where-less": node(Map("where_less"), (2, 20), (2, 20), (20,), onto=True, gate=RELU6),
    "tanh": node(Map("tanh"), (40,)),
    "gelu-grad": node(Map("gelu_grad"), (40,), (40,)),
    "integer-div": node(Map("div"), Tensor("x", (60,), "int32"), Tensor("x", (60,), "int32")),
    "integer-sum": node(Reduce("sum", (1,)), Tensor("x", (3, 9), "int64")),
    "integer-mean": node(Reduce("mean", (0,)), Tensor("x", (4, 9), "int32")),
    "integer-min": node(Reduce("min", (0,)), Tensor("x", (4, 9), "int32")),
    "integer-prod": node(Reduce("prod", (1,)), Tensor("x", (4, 3), "int32")),
    "sgd": update(23, True, kind="sgd"),
    "nesterov": update(9, False, kind="sgd", momentum=0.9, nesterov=True, weight_decay=0.1),
    "adam": update(43, True, kind="adam", weight_decay=0.1),
    "adamw": update(10, False, kind="adamw", weight_decay=0.1),
    "lamb": update(50, True, kind="lamb", weight_decay=0.1),
    "lamb-undecayed": update(10, False, kind="lamb"),
}
