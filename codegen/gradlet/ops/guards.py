"""Judging whether a sample is too large to learn from. train/glitches.py has the reasons and the numbers."""

import numpy as np

from gradlet.ir import Array, Frozen, Scalar
from gradlet.ops.effects import Guard

BLANK = 2.0**-40


class Tolerance(Frozen):
    """What a gradient is multiplied by, to be compared with the largest magnitude in a tensor of the state."""

    gain: float
    floor: float = 1.0
    """A demand up to this is always met."""
    early_steps: int = 0
    """For this many updates the state does not yet show the data's scale."""
    early_gain: float = 1.0
    """A further factor during those."""
    follows_rate: bool = False
    """The caller's factor on the rate counts too, where that is below 1."""
    is_squared: bool = False


class Demand(Scalar):
    """(loss, step, factor on the rate, and perhaps x): the magnitude that the state must hold for this sample to fit.

    It estimates a layer's largest gradient as its largest input, or the bias's 1, times the slope of the loss.
    """

    tolerance: Tolerance
    steepest: float | None
    """The slope is the loss, up to this. Without it, the slope is the root of the loss."""
    mildest: float = 0.0
    """A loss below this has no slope."""
    early_slope: float = 1.0
    """During the early steps the slope counts up to 1, and beyond that by this factor."""

    def evaluate(self, *inputs: Array) -> Array:
        (loss, step, scale, *layer_inputs), tolerance = inputs, self.tolerance
        slope = np.minimum(np.abs(loss), self.steepest) if self.steepest else np.sqrt(np.abs(loss))
        slope = slope * (np.abs(loss) >= self.mildest)
        if step.item() < tolerance.early_steps:
            slope = slope if self.early_slope == 1 else np.minimum(slope, 1) + slope * self.early_slope
            slope = slope * tolerance.early_gain
        demand = max([1, *(np.abs(x).max() for x in layer_inputs)]) * slope * tolerance.gain
        if tolerance.follows_rate:
            demand = demand * np.minimum(scale, 1)
        return np.reshape(demand**2 if tolerance.is_squared else demand, 1)


class CheckDemand(Guard):
    """(demand, record): a demand above `floor` must be met by the magnitude of some element of the record."""

    floor: float = 1.0
    if_blank: float = 0.0
    """What a record counts as while all its elements are below BLANK."""

    def refuses(self, *inputs: Array) -> bool:
        demand, record = inputs
        largest = np.abs(record).max()
        return not demand.item() <= max(self.floor, self.if_blank if largest < BLANK else largest)
