"""The primitives, a module per family. Each op has a shape rule, a NumPy reference and a gradient rule."""

# ruff: noqa: F401
from gradlet.ops.carried import Recall, Remember, carried_values, with_slots_as_ports, without_idle_slots
from gradlet.ops.cell import CELL_FUNCTIONS, Cell, Formula, overwritten_rows
from gradlet.ops.conv import Conv, ConvTranspose, ConvWeightGrad, Depthwise, DepthwiseInputGrad, DepthwiseWeightGrad
from gradlet.ops.discriminant import Discriminant, FitGroups, Summary
from gradlet.ops.effects import Check, Count, CountStep, Guard, Store, Trace, Zeros, can_refuse
from gradlet.ops.elementwise import RELU, Cast, Clip, Convert, Gate, GateOutward, Map, Mask, broadcast_shape
from gradlet.ops.fourier import Frames, RealFft
from gradlet.ops.groups import AddToGroups, Groups, KeepSample, SampleKey
from gradlet.ops.guards import CheckDemand, Demand, Tolerance
from gradlet.ops.layer import Layer, LayerGrad, WeightGrad, check_layer
from gradlet.ops.least_squares import AddToFactor, FitLeastSquares
from gradlet.ops.linear import Dense, DenseBiasGrad, DenseInputGrad, DenseRow, DenseWeightGrad, MatMul
from gradlet.ops.losses import LOSSES, Loss, LossGrad, LossKind
from gradlet.ops.modes import BatchNorm, Dropout, has_dropout
from gradlet.ops.movement import Concat, Gather, Pad, Reshape, ScatterAdd, Slice, Transpose, inverse
from gradlet.ops.optimizers import (
    OPTIMIZER_KEYS,
    ClearPruned,
    ClipGradient,
    Coefficients,
    MovingAverage,
    NormFactor,
    Optimizer,
    Reciprocal,
    Update,
)
from gradlet.ops.pool import AveragePool, AveragePoolGrad, MaxPool, MaxPoolGrad, MaxPoolIndex, Pool
from gradlet.ops.random import RandomDrop, RandomKey, mix
from gradlet.ops.reduce import ArgMax, Broadcast, Reduce, Softmax, SoftmaxGrad, sum_to
from gradlet.ops.rounding import StoreRounded, is_byte_weight
from gradlet.ops.rows import Blank, PutRows, RowLoop, Rows, SlideRows, TakeRows, with_rows
from gradlet.ops.schedules import SCHEDULE_KEYS, Schedule
from gradlet.ops.standardize import Standardize, StandardizeGrad
from gradlet.ops.thresholds import NoteScore, SetThreshold
from gradlet.ops.window import NO_PADDING, Padding, Pair, Window, Windowed
