"""Single nodes that train quantised layers, for tests of their kernels."""

import functools

import numpy as np

from gradlet.ir import (
    AddOnto,
    Clamp,
    Epilogue,
    GateBy,
    Node,
    Quantization,
    SaveMask,
    Tensor,
    placeholder,
)
from gradlet.kernels.int8.packed import Packed
from gradlet.ops import NO_PADDING, AveragePoolGrad, Broadcast, Gate, Reduce
from gradlet.ops.conv import Conv, ConvTranspose, ConvWeightGrad, Depthwise, DepthwiseInputGrad, DepthwiseWeightGrad
from gradlet.ops.elementwise import Convert, Mask
from gradlet.ops.optimizers import Optimizer, Update
from gradlet.ops.rounding import StoreRounded
from gradlet.ops.schedules import Schedule
from gradlet.ops.window import Window

LAYERS = {  # input, output channels, window, groups or None for depthwise
    "pointwise": ((1, 7, 3, 12), 40, Window((1, 1)), 1),
    "ragged": ((1, 3, 1, 7), 300, Window((1, 1)), 1),
    "vector": ((1, 1, 1, 200), 6, Window((1, 1)), 1),
    "strided": ((2, 9, 7, 4), 6, Window((3, 3), (2, 2)).same((9, 7)), 1),
    "grouped": ((1, 1, 270, 6), 4, Window((1, 2), dilation=(1, 3)).same((1, 270)), 2),
    "depthwise": ((1, 17, 16, 3), 3, Window((3, 3)).same((17, 16)), None),
    "depthwise_small": ((2, 4, 4, 8), 8, Window((5, 5)).same((4, 4)), None),
    "depthwise_strided": ((1, 21, 20, 8), 8, Window((3, 4), (2, 1), (1, 2)).same((21, 20)), None),
    "depthwise_long": ((1, 1, 20, 2), 6, Window((1, 13), (1, 2)), None),
    "column": ((1, 4, 1, 1), 1, Window((2, 1)), 1),
    "depthwise_ones": ((1, 1, 1, 1), 1, Window((1, 1)), None),
    "pointwise_tall": ((1, 15, 5, 8), 16, Window((1, 1)), 1),
    "overlapping": ((1, 13, 9, 8), 32, Window((3, 3)).same((13, 9)), 1),
    "skipping": ((1, 23, 9, 4), 4, Window((1, 1), (3, 2)), 1),
    "depthwise_wide": ((1, 2, 290, 4), 4, Window((1, 19), (1, 2)).same((2, 290)), None),
}


def coded(name, shape, dtype, scales, zero_point=0, axis=None):
    scales = tuple(np.ravel(scales).astype("f").tolist())
    return Tensor(name, shape, dtype, Quantization(scales, (zero_point,) * len(scales), axis))


def node_of(op, *inputs, steps=(), outputs=None):
    return Node(op, inputs, outputs or op.results(*inputs), epilogue=Epilogue(steps))


@functools.cache
def nodes():
    rng, made = np.random.default_rng(0), {}
    key, rates, factor = Tensor("key", (1,), "uint32"), Tensor("rates", (3,)), Tensor("factor", (1,))
    rate = Tensor("rates", (1,))
    for number, (name, (image, channels, window, groups)) in enumerate(LAYERS.items()):
        x = coded("x", image, "int8", 0.05, -128)
        shape = (channels, *window.size, image[3] // groups) if groups else (1, *window.size, channels)
        weight = coded("w", shape, "int8", rng.uniform(0.001, 0.02, channels), axis=0 if groups else 3)
        if number in (1, 4, 8):
            x, weight = coded("x", image, "uint8", 0.05), coded("w", shape, "uint8", 0.01, 3)
        dy = Packed("dy", (Conv(window, groups) if groups else Depthwise(window)).shape(x, weight))
        if groups and image[:3] == (1, 1, 1) and window == Window((1, 1)):
            dy = Tensor("dy", dy.shape)
        back = ConvTranspose(window, image, groups) if groups else DepthwiseInputGrad(window, image)
        slope = ConvWeightGrad(window, groups) if groups else DepthwiseWeightGrad(window)
        gate = GateBy(Tensor("gate", image, "bits"), (0, 1))
        steps = [AddOnto(Packed("onto", image)), gate][number % 2 :]
        made[f"{name} dx"] = node_of(back, dy, weight, steps=steps, outputs=(Packed("dx", image),))
        if number % 3 == 0:
            made[f"{name} float dx"] = node_of(back, dy, weight, steps=[AddOnto(Tensor("onto", image)), gate])
        made[f"{name} dw"] = node_of(slope, x, dy, steps=[AddOnto(Tensor("onto", shape))] if number % 2 else [])
        rounding = StoreRounded(key, weight.quant, *((0, 255) if weight.dtype == "uint8" else (-127, 127)), number)
        made[f"{name} sgd"] = node_of(
            slope, x, dy, steps=[AddOnto(weight, rate), rounding], outputs=(placeholder(weight),)
        )
    for shape in ((1, 25, 5, 8), (1, 3, 2, 7)):
        dy, y, bits = Packed("dy", shape), (Packed("y", shape),), Tensor("gate", shape, "bits")
        row, gate = Tensor("dy", (1, 1, 1, shape[3])), [GateBy(bits, (0, 1))]
        pool = AveragePoolGrad(Window(shape[1:3]), NO_PADDING, shape)
        made[f"pack {shape}"] = node_of(Convert(), Tensor("dy", shape), outputs=y)
        made[f"gate {shape}"] = node_of(Gate((0, 1)), dy, bits, outputs=y)
        made[f"sum {shape}"] = node_of(Reduce("sum", (0, 1, 2)), dy, outputs=(Tensor("db", shape[3:]),))
        made[f"pool {shape}"] = node_of(pool, row, steps=gate, outputs=y)
        made[f"broadcast {shape}"] = node_of(Broadcast(shape), row, outputs=y)
    wide = coded("wide", (75,), "int16", 0.5, -128)
    narrowed = coded("y", (75,), "int8", 0.5, -128), Tensor("mask", (75,), "bits")
    for high in (100.0, 127.5):
        steps = [SaveMask((-0.25, high + 0.25)), Clamp((0.0, high))]
        made[f"narrow to {high}"] = node_of(Convert(), wide, steps=steps, outputs=narrowed)
    x, y = (coded("whole words", (64,), dtype, 0.5, 3) for dtype in ("int16", "int8"))
    outputs = y, Tensor("mask", (64,), "bits")
    made["narrow whole words"] = node_of(Convert(), x, steps=[SaveMask((-65.75, 62.25))], outputs=outputs)
    made["mask"] = node_of(Mask((-0.25, 100.25)), wide)
    for kind, dtype in (("sgd", "int32"), ("adam", "int8"), ("adamw", "int8"), ("lamb", "int8")):
        weight = coded("w", (4, 3), dtype, [0.01, 0.02, 0.03], axis=1)
        optimizer = Optimizer(kind=kind, lr=Schedule("constant", 1.0), weight_decay=0.1, momentum=0.9)
        moments = [Tensor("moment", weight.shape) for _ in range(optimizer.moments)]
        op, steps = Update(optimizer, clears=True), [StoreRounded(key, weight.quant, -127, 127, 1)]
        made[kind] = node_of(op, weight, *moments, Tensor("g", weight.shape), factor, rates, steps=steps)
    return made
