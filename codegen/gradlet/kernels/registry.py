"""The list of all kernels. A node gets the first one that is offered for it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradlet import ops
from gradlet.ir import AddOnto, Clamp, GateBy, Node, Op, SaveMask, Step
from gradlet.kernels.f32 import cell, convolutions, lanewise, lines, pools, products, rowwise, sparse, vectors
from gradlet.kernels.generic import (
    elementwise,
    fourier,
    guards,
    learning,
    masks,
    movement,
    optimizers,
    reduce,
    rows,
    statistics,
)
from gradlet.kernels.int8 import (
    depthwise,
    depthwise_gradients,
    gradients,
    layers,
    packed_ops,
    plain,
    pointwise,
    reductions,
)
from gradlet.kernels.int16 import curves, short_layers
from gradlet.kernels.kernel import Kernel
from gradlet.targets.cores import InstructionSet, Target

USUAL_STEPS = (AddOnto, Clamp, GateBy)
_DESCENT = (AddOnto, ops.StoreRounded)


@dataclass(frozen=True)
class Entry:
    kinds: list[type[Op]]
    chooser: Callable[[Node, Any, InstructionSet], Kernel | None]
    """Given a node and its op, it offers a kernel or declines."""
    steps: tuple[type[Step], ...] = ()
    """It is asked only about nodes whose epilogue has some of these, in this order."""
    quantized: bool = False
    """Whether it is asked about nodes with quantised tensors too."""

    def offer(self, node: Node, target: Target) -> Kernel | None:
        if type(node.op) not in self.kinds or (
            not self.quantized and any(x.quant for x in (*node.reads, *node.outputs))
        ):
            return None
        found = [type(step) for step in node.epilogue]
        is_in_order = found == [kind for kind in self.steps if kind in found]
        return self.chooser(node, node.op, target.isa) if is_in_order else None


KERNELS = [
    Entry([ops.Convert], packed_ops.pack),
    Entry([ops.Gate], packed_ops.gate),
    Entry([ops.Reduce], packed_ops.sum_of_rows, USUAL_STEPS),
    Entry([ops.AveragePoolGrad, ops.Broadcast], packed_ops.spread, (GateBy,)),
    Entry([ops.Dense, ops.Conv], layers.tiled, USUAL_STEPS, quantized=True),
    Entry([ops.Depthwise], depthwise.lined, USUAL_STEPS, quantized=True),
    Entry([ops.Depthwise], depthwise.paired, USUAL_STEPS, quantized=True),
    Entry([ops.Depthwise], depthwise.direct, USUAL_STEPS, quantized=True),
    Entry([ops.Dense, ops.Conv], short_layers.tiled, USUAL_STEPS, quantized=True),
    Entry([ops.Depthwise], short_layers.depthwise, USUAL_STEPS, quantized=True),
    Entry([ops.Conv, ops.Depthwise], plain.conv, USUAL_STEPS, quantized=True),
    Entry([ops.Dense, ops.MatMul], plain.matmul, USUAL_STEPS, quantized=True),
    Entry([ops.MaxPool, ops.MaxPoolIndex, ops.AveragePool], reductions.pool, USUAL_STEPS, quantized=True),
    Entry([ops.Reduce], reductions.reduce, USUAL_STEPS, quantized=True),
    Entry([ops.Reduce], reductions.mean, quantized=True),
    Entry([ops.Softmax], reductions.softmax, USUAL_STEPS, quantized=True),
    Entry([ops.Softmax], curves.softmax, USUAL_STEPS, quantized=True),
    Entry([ops.Convert], masks.narrow, (SaveMask, Clamp), quantized=True),
    Entry([ops.Map, ops.Clip, ops.Convert], pointwise.table, USUAL_STEPS, quantized=True),
    Entry([ops.Map], pointwise.add, USUAL_STEPS, quantized=True),
    Entry([ops.Map], pointwise.binary, USUAL_STEPS, quantized=True),
    Entry([ops.Map, ops.Clip, ops.Convert], curves.curve, (Clamp,), quantized=True),
    Entry([ops.Convert], pointwise.quantize, quantized=True),
    Entry([ops.Convert], pointwise.per_channel, quantized=True),
    Entry([ops.DenseInputGrad, ops.ConvTranspose], gradients.input_grad, USUAL_STEPS, quantized=True),
    Entry([ops.DenseWeightGrad, ops.ConvWeightGrad], gradients.weight_grad, _DESCENT, quantized=True),
    Entry([ops.DepthwiseInputGrad], depthwise_gradients.input_grad, USUAL_STEPS, quantized=True),
    Entry([ops.DepthwiseInputGrad], gradients.input_grad, USUAL_STEPS, quantized=True),
    Entry([ops.DepthwiseWeightGrad], depthwise_gradients.weight_grad, _DESCENT, quantized=True),
    Entry([ops.Dense, ops.DenseRow, ops.DenseInputGrad], vectors.matvec, USUAL_STEPS),
    Entry([ops.Dense], vectors.dot, USUAL_STEPS),
    Entry([ops.DenseWeightGrad], vectors.outer, USUAL_STEPS),
    Entry([ops.Dense, ops.DenseRow, ops.DenseInputGrad, ops.DenseWeightGrad], products.dense, USUAL_STEPS),
    Entry([ops.MatMul], products.matmul, USUAL_STEPS),
    Entry([ops.DenseBiasGrad], products.bias_grad),
    Entry([ops.Reduce], products.sum_of_rows, USUAL_STEPS),
    Entry([ops.Depthwise, ops.DepthwiseInputGrad, ops.DepthwiseWeightGrad], lines.depthwise, USUAL_STEPS),
    Entry([ops.Conv, ops.Depthwise], convolutions.conv, USUAL_STEPS),
    Entry([ops.ConvTranspose, ops.DepthwiseInputGrad], convolutions.input_grad, USUAL_STEPS),
    Entry([ops.ConvWeightGrad], sparse.weight_grad, (AddOnto,)),
    Entry([ops.ConvWeightGrad, ops.DepthwiseWeightGrad], convolutions.weight_grad, USUAL_STEPS),
    Entry([ops.AveragePool, ops.AveragePoolGrad], convolutions.average_pool, USUAL_STEPS),
    Entry([ops.MaxPool, ops.MaxPoolIndex], pools.max_pool, USUAL_STEPS),
    Entry([ops.MaxPoolGrad], pools.max_pool_grad, USUAL_STEPS),
    Entry([ops.MaxPool, ops.MaxPoolIndex, ops.AveragePool, ops.AveragePoolGrad], pools.plain_pool, USUAL_STEPS),
    Entry([ops.Cell], cell.cell, (AddOnto,)),
    Entry([ops.Map, ops.Clip, ops.Gate, ops.Convert, ops.Broadcast], lanewise.lanewise, USUAL_STEPS),
    Entry([ops.Pad], lanewise.pad_onto, (AddOnto,)),
    Entry([ops.Reduce], rowwise.row_sum, USUAL_STEPS),
    Entry([ops.Softmax, ops.SoftmaxGrad], rowwise.softmax),
    Entry([ops.Standardize, ops.StandardizeGrad], rowwise.standardize, (AddOnto,)),
    Entry(
        [ops.Map, ops.Clip, ops.Gate, ops.GateOutward, ops.Convert, ops.Cast, ops.Broadcast, ops.Zeros],
        elementwise.elementwise,
        USUAL_STEPS,
        quantized=True,
    ),
    Entry([ops.Mask], masks.mask, quantized=True),
    Entry([ops.Reduce], reduce.reduce, USUAL_STEPS),
    Entry([ops.RealFft], fourier.real_fft),
    Entry([ops.ArgMax], reduce.argmax),
    Entry([ops.Store], movement.store, quantized=True),
    Entry([ops.Transpose, ops.Slice, ops.Frames], movement.rearrange, quantized=True),
    Entry([ops.Pad], movement.pad, quantized=True),
    Entry([ops.Concat], movement.concat, quantized=True),
    Entry([ops.Gather], movement.gather, quantized=True),
    Entry([ops.ScatterAdd], movement.scatter_add, (AddOnto,)),
    Entry([ops.Blank], rows.blank, quantized=True),
    Entry([ops.TakeRows, ops.SlideRows, ops.PutRows], rows.move_rows, quantized=True),
    Entry([ops.Loss, ops.LossGrad], learning.loss),
    Entry([ops.RandomKey], learning.random_key),
    Entry([ops.RandomDrop], learning.dropout),
    Entry([ops.Check], learning.check),
    Entry([ops.Demand], guards.demand),
    Entry([ops.CheckDemand], guards.check_demand),
    Entry([ops.Count], learning.count),
    Entry([ops.CountStep], learning.count_step),
    Entry([ops.Trace], learning.trace, quantized=True),
    Entry([ops.Coefficients], optimizers.coefficients),
    Entry([ops.Reciprocal], optimizers.reciprocal),
    Entry([ops.NormFactor], optimizers.norm_factor),
    Entry([ops.ClipGradient], optimizers.clip_gradient),
    Entry([ops.ClearPruned], optimizers.clear_pruned),
    Entry([ops.MovingAverage], optimizers.moving_average),
    Entry([ops.Update], optimizers.update, (ops.StoreRounded,), quantized=True),
    Entry([ops.SampleKey], statistics.sample_key),
    Entry([ops.KeepSample], statistics.keep_sample),
    Entry([ops.AddToGroups], statistics.add_to_groups),
    Entry([ops.FitGroups], statistics.fit_groups),
    Entry([ops.AddToFactor], statistics.add_to_factor),
    Entry([ops.FitLeastSquares], statistics.fit_least_squares),
    Entry([ops.NoteScore], statistics.note_score),
    Entry([ops.SetThreshold], statistics.set_threshold),
]
TEMPLATE_FOLDERS: list[Path] = []
"""Where templates are looked for after templates/kernels/."""


def find_kernel(node: Node, target: Target) -> Kernel | None:
    return next(filter(None, (entry.offer(node, target) for entry in KERNELS)), None)
