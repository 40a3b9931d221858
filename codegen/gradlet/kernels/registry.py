"""The list of all kernels. A node gets the first one that is offered for it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradlet.ir import AddOnto, Clamp, GateBy, Node, Op, SaveMask, Step
from gradlet.kernels.f32 import convolutions, lanewise, pools, products, vectors
from gradlet.kernels.generic import elementwise, learning, masks, movement, optimizers, reduce, rows
from gradlet.kernels.int8 import depthwise, depthwise_gradients, gradients, layers, plain, pointwise, reductions
from gradlet.kernels.kernel import Kernel
from gradlet.ops import (
    ArgMax,
    AveragePool,
    AveragePoolGrad,
    Blank,
    Broadcast,
    Cast,
    Check,
    Clip,
    ClipGradient,
    Coefficients,
    Concat,
    Conv,
    Convert,
    ConvTranspose,
    ConvWeightGrad,
    Count,
    Dense,
    DenseInputGrad,
    DenseWeightGrad,
    Depthwise,
    DepthwiseInputGrad,
    DepthwiseWeightGrad,
    Gate,
    Gather,
    Loss,
    LossGrad,
    Map,
    Mask,
    MatMul,
    MaxPool,
    MaxPoolGrad,
    MaxPoolIndex,
    MovingAverage,
    NormFactor,
    Pad,
    PutRows,
    RandomDrop,
    RandomKey,
    Reciprocal,
    Reduce,
    ScatterAdd,
    Slice,
    SlideRows,
    Softmax,
    SoftmaxGrad,
    Store,
    StoreRounded,
    TakeRows,
    Trace,
    Transpose,
    Update,
    Zeros,
)
from gradlet.targets.cores import InstructionSet, Target

USUAL_STEPS = (AddOnto, Clamp, GateBy)
_DESCENT = (AddOnto, StoreRounded)


@dataclass(frozen=True)
class Entry:
    ops: list[type[Op]]
    chooser: Callable[[Node, Any, InstructionSet], Kernel | None]
    """Given a node and its op, it offers a kernel or declines."""
    steps: tuple[type[Step], ...] = ()
    """It is asked only about nodes whose epilogue has some of these, in this order."""
    quantized: bool = False
    """Whether it is asked about nodes with quantised tensors too."""

    def offer(self, node: Node, target: Target) -> Kernel | None:
        if type(node.op) not in self.ops or (not self.quantized and any(x.quant for x in (*node.reads, *node.outputs))):
            return None
        found = [type(step) for step in node.epilogue]
        is_in_order = found == [kind for kind in self.steps if kind in found]
        return self.chooser(node, node.op, target.isa) if is_in_order else None


KERNELS = [
    Entry([Dense, Conv], layers.tiled, USUAL_STEPS, quantized=True),
    Entry([Depthwise], depthwise.paired, USUAL_STEPS, quantized=True),
    Entry([Depthwise], depthwise.direct, USUAL_STEPS, quantized=True),
    Entry([Conv, Depthwise], plain.conv, USUAL_STEPS, quantized=True),
    Entry([Dense, MatMul], plain.matmul, USUAL_STEPS, quantized=True),
    Entry([MaxPool, MaxPoolIndex, AveragePool], reductions.pool, USUAL_STEPS, quantized=True),
    Entry([Reduce], reductions.reduce, USUAL_STEPS, quantized=True),
    Entry([Softmax], reductions.softmax, USUAL_STEPS, quantized=True),
    Entry([Convert], masks.narrow, (SaveMask, Clamp), quantized=True),
    Entry([Map, Clip, Convert], pointwise.table, USUAL_STEPS, quantized=True),
    Entry([Map], pointwise.add, USUAL_STEPS, quantized=True),
    Entry([Map], pointwise.binary, USUAL_STEPS, quantized=True),
    Entry([Convert], pointwise.quantize, quantized=True),
    Entry([Convert], pointwise.per_channel, quantized=True),
    Entry([DenseInputGrad, ConvTranspose], gradients.input_grad, USUAL_STEPS, quantized=True),
    Entry([DenseWeightGrad, ConvWeightGrad], gradients.weight_grad, _DESCENT, quantized=True),
    Entry([DepthwiseInputGrad], depthwise_gradients.input_grad, USUAL_STEPS, quantized=True),
    Entry([DepthwiseWeightGrad], depthwise_gradients.weight_grad, _DESCENT, quantized=True),
    Entry([Dense], vectors.dot, USUAL_STEPS),
    Entry([DenseWeightGrad], vectors.outer, USUAL_STEPS),
    Entry([Dense, DenseInputGrad, DenseWeightGrad], products.dense, USUAL_STEPS),
    Entry([MatMul], products.matmul, USUAL_STEPS),
    Entry([Reduce], products.sum_of_rows, USUAL_STEPS),
    Entry([Conv, Depthwise], convolutions.conv, USUAL_STEPS),
    Entry([ConvTranspose, DepthwiseInputGrad], convolutions.input_grad, USUAL_STEPS),
    Entry([ConvWeightGrad, DepthwiseWeightGrad], convolutions.weight_grad, USUAL_STEPS),
    Entry([AveragePool, AveragePoolGrad], convolutions.average_pool, USUAL_STEPS),
    Entry([MaxPool, MaxPoolIndex], pools.max_pool, USUAL_STEPS),
    Entry([MaxPoolGrad], pools.max_pool_grad, USUAL_STEPS),
    Entry([MaxPool, MaxPoolIndex, AveragePool, AveragePoolGrad], pools.plain_pool, USUAL_STEPS),
    Entry([Map, Clip, Gate, Convert, Broadcast], lanewise.lanewise, USUAL_STEPS),
    Entry([Map, Clip, Gate, Convert, Cast, Broadcast, Zeros], elementwise.elementwise, USUAL_STEPS, quantized=True),
    Entry([Mask], masks.mask, quantized=True),
    Entry([Reduce], reduce.reduce, USUAL_STEPS),
    Entry([ArgMax], reduce.argmax),
    Entry([Softmax, SoftmaxGrad], reduce.softmax),
    Entry([Store], movement.store, quantized=True),
    Entry([Transpose, Slice], movement.rearrange, quantized=True),
    Entry([Pad], movement.pad, quantized=True),
    Entry([Concat], movement.concat, quantized=True),
    Entry([Gather], movement.gather, quantized=True),
    Entry([ScatterAdd], movement.scatter_add, (AddOnto,)),
    Entry([Blank], rows.blank, quantized=True),
    Entry([TakeRows, SlideRows, PutRows], rows.move_rows, quantized=True),
    Entry([Loss, LossGrad], learning.loss),
    Entry([RandomKey], learning.random_key),
    Entry([RandomDrop], learning.dropout),
    Entry([Check], learning.check),
    Entry([Count], learning.count),
    Entry([Trace], learning.trace, quantized=True),
    Entry([Coefficients], optimizers.coefficients),
    Entry([Reciprocal], optimizers.reciprocal),
    Entry([NormFactor], optimizers.norm_factor),
    Entry([ClipGradient], optimizers.clip_gradient),
    Entry([MovingAverage], optimizers.moving_average),
    Entry([Update], optimizers.update, (StoreRounded,), quantized=True),
]
TEMPLATE_FOLDERS: list[Path] = []
"""Where templates are looked for after templates/kernels/."""


def find_kernel(node: Node, target: Target) -> Kernel | None:
    return next(filter(None, (entry.offer(node, target) for entry in KERNELS)), None)
