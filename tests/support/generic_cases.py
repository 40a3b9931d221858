"""Single nodes for the kernels of kernels/generic/ that move, count or judge, each with the values that it runs on."""

import numpy as np

from gradlet.ir import AddOnto, Epilogue, Node, Quantization, Tensor
from gradlet.ops import effects, fourier, guards, movement, optimizers, random, reduce, rows
from gradlet.ops.elementwise import Convert, Mask
from gradlet.ops.losses import LOSSES, Loss, LossGrad
from gradlet.ops.schedules import Schedule

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.normal(0, 2, shape).astype(np.float32)


def word(value):
    return np.uint32([value])


def case(op, *values, onto=None):
    feed = {Tensor("x", each.shape, each.dtype.name): each for each in values}
    inputs, steps = tuple(feed), []
    if onto is not None:
        steps = [AddOnto(Tensor("onto", onto.shape))]
        feed[steps[0].onto] = onto
    return Node(op, inputs, op.results(*inputs), epilogue=Epilogue(steps)), feed


def losses(name, kind, *shape):
    targets = {
        "label": rng.integers(0, shape[-1], shape[:-1], np.int32),
        "distribution": rng.dirichlet(np.ones(shape[-1]), shape[:-1]).astype(np.float32),
        "values": rng.random(shape, np.float32),
    }
    operands = floats(*shape), targets[kind.target]
    return {
        f"{name}-{shape}": case(Loss(name, 1.5), *operands),
        f"{name}-{shape}-dx": case(LossGrad(name, 1.5), *operands, floats(1)),
    }


def coefficients(kind, *schedule, **options):
    optimizer = optimizers.Optimizer(kind, Schedule(*schedule, **options))
    return case(optimizers.Coefficients(optimizer), word(7), floats(1))


def per_channel(zero_points, decodes):
    coded = Tensor("coded", (2, 3, 4), "int8", Quantization((0.5, 0.25, 0.125), zero_points, 1))
    real, stored = Tensor("real", coded.shape), rng.integers(-100, 100, coded.shape, np.int8)
    if decodes:
        return Node(Convert(), (coded,), (real,)), {coded: stored}
    return Node(Convert(), (real,), (coded,)), {real: np.float32(coded.decode(stored) + 0.01)}


def mean_of_bytes():
    x = Tensor("x", (1, 7, 3, 5), "int8", Quantization((0.1,), (3,)))
    op = reduce.Reduce("mean", (1,))
    return Node(op, (x,), op.results(x)), {x: rng.integers(-128, 128, x.shape, np.int8)}


def wide_mask():
    x = Tensor("x", (37,), "int32", Quantization((0.5,), (3,)))
    op = Mask((0.0, 6.0))
    return Node(op, (x,), op.results(x)), {x: rng.integers(-9, 25, x.shape, np.int32)}


INDICES = np.int32([3, -1, 0, 3])
BAND = rows.Rows(axis=1, start=-3, step=2, count=2, extent=5)
ADAM, SGD = guards.Tolerance(0.5, 1.0, 8, 0.25, is_squared=True), guards.Tolerance(0.5, 1.0, 8, follows_rate=True)
CASES = {
    "argmax": case(reduce.ArgMax(1), floats(2, 5, 3)),
    "argmax-of-one": case(reduce.ArgMax(1), floats(4, 1)),
    "softmax": case(reduce.Softmax(), floats(3, 5)),
    "log-softmax": case(reduce.Softmax(log=True), floats(1, 5)),
    "softmax-dx": case(reduce.SoftmaxGrad(log=False), floats(3, 5), floats(3, 5)),
    "log-softmax-dx": case(reduce.SoftmaxGrad(log=True), floats(3, 5), -np.abs(floats(3, 5))),
    "store": case(effects.Store(2), floats(9), floats(3)),
    "store-long": case(effects.Store(), floats(700), floats(700)),
    "transpose": case(movement.Transpose((2, 0, 1)), floats(2, 3, 4)),
    "slice": case(movement.Slice((range(3, -1, -2), range(1, 4))), floats(4, 5)),
    "pad": case(movement.Pad((range(1, 4), range(0, 40, 2)), (5, 41), 1.5), floats(3, 20)),
    "concat": case(movement.Concat(1), floats(3, 1), floats(3, 4), floats(3, 2)),
    "gather": case(movement.Gather(1), floats(2, 5, 3), INDICES),
    "gather-one": case(movement.Gather(0), floats(5), INDICES[:1]),
    "scatter": case(movement.ScatterAdd(1, (2, 5, 3)), floats(2, 4, 3), INDICES),
    "scatter-onto": case(movement.ScatterAdd(0, (5,)), floats(4), INDICES, onto=floats(5)),
    "blank": case(rows.Blank((3, 100), 1.5)),
    "blank-zeros": case(rows.Blank((7,), 0.0)),
    "take-rows": case(rows.TakeRows(BAND, -1.0), floats(2, 5, 3), word(1)),
    "slide-rows": case(rows.SlideRows(BAND, 0.0), floats(2, 3, 1), floats(2, 2, 1), word(1)),
    "put-rows": case(rows.PutRows(BAND), floats(1, 5, 3), floats(1, 2, 3), word(1)),
    "random-key": case(random.RandomKey(), word(1), word(2), word(3)),
    "dropout": case(random.RandomDrop(0.4, 3), floats(30), word(99)),
    "count": case(effects.Count(2), word(5)),
    "count-step": case(effects.CountStep(), word(5), word(9)),
    "count-last-step": case(effects.CountStep(), word(2**32 - 1), word(9)),
    "reset": case(effects.Count(None), word(5)),
    "constant-rate": coefficients("adam", "constant", 0.1, warmup=10),
    "cyclic-rate": coefficients("sgd", "polynomial", 0.1, 0.01, 5, power=2.0, cycle=True),
    "cosine-rate": coefficients("sgd", "cosine", 1.0, steps=20),
    "exponential-rate": coefficients("sgd", "exponential", 0.1, steps=3, factor=0.5),
    "stepped-rate": coefficients("lamb", "step", 0.1, factor=0.5),
    "demand": case(guards.Demand(ADAM, 64.0, 2.0), np.float32([-9]), word(3), np.float32([2]), 9 * floats(7)),
    "demand-of-mild-loss": case(guards.Demand(ADAM, 64.0, 2.0), np.float32([1]), word(9), np.float32([2]), floats(1)),
    "demand-of-bias": case(guards.Demand(SGD, None, early_slope=0.1), np.float32([900]), word(3), np.float32([0.5])),
    "reciprocal": case(optimizers.Reciprocal(), word(8)),
    "norm-factor": case(optimizers.NormFactor(2.0), np.float32([25])),
    "clip-gradient": case(optimizers.ClipGradient(0.5), floats(9), np.float32([1]), np.float32([0.5])),
    "clear-pruned": case(optimizers.ClearPruned(), floats(11), np.uint8([0x96, 5])),
    "moving-average": case(optimizers.MovingAverage(0.9, 0.1), floats(6), floats(6)),
    "dequantize-channels": per_channel((1, 0, -2), decodes=True),
    "quantize-channels": per_channel((0, 0, 0), decodes=False),
    "wide-mask": wide_mask(),
    "mean-of-bytes": mean_of_bytes(),
    "frames": case(fourier.Frames(5, 3), floats(2, 15)),
    **{f"fft-{size}": case(fourier.RealFft(), floats(3, size)) for size in (1, 2, 4, 8, 15, 20, 256)},
}
for name, kind in LOSSES.items():
    if kind.target:
        CASES |= losses(name, kind, 3, 4) | losses(name, kind, 1, 2)

PASSING_CHECKS = [case(effects.Check("NOT_FINITE"), floats(5)), case(effects.Check("BAD_LABEL", range(-1, 4)), INDICES)]
JUDGE = guards.CheckDemand("NOT_FINITE", floor=2.0, if_blank=50.0)
PASSING_CHECKS += [
    case(effects.Check("NOT_FINITE", limit=np.inf), np.float32([1, -np.inf])),
    case(JUDGE, np.float32([2]), np.float32([1, 0])),
    case(JUDGE, np.float32([7]), np.float32([1, -7, 0])),
    case(JUDGE, np.float32([50]), np.float32([0, 1e-20])),
]
FAILING_CHECKS = [
    case(effects.Check("NOT_FINITE", limit=4.0), np.float32([1, 2, 3, 4, 0, -4.001])),
    case(JUDGE, np.float32([7]), np.float32([1, -6.9, 0])),
    case(JUDGE, np.float32([51]), np.float32([0, 0])),
    case(JUDGE, np.float32([np.nan]), np.float32([3e38])),
    case(effects.Check("NOT_FINITE"), np.float32([1, 2, np.inf])),
    case(effects.Check("BAD_LABEL", range(4)), INDICES),
    case(effects.Check("BAD_LABEL", range(-4, 4)), word(4)),
]
