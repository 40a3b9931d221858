"""The heart of a layer norm or an RMS norm as one op, which a pass makes of the primitives that readers write."""

import numpy as np

from gradlet.ir import Array, Backward, Tensor, Unary


def _parts(x: Array, axes: int, epsilon: float, centers: bool) -> tuple[tuple[int, ...], Array, Array]:
    """The axes, the standardised values, and the factor that took them there."""
    last = tuple(range(-axes, 0))
    deviations = x - x.mean(last, keepdims=True) if centers else x
    factor = 1 / np.sqrt(np.square(deviations).mean(last, keepdims=True) + epsilon)
    return last, deviations * factor, factor


class Standardize(Unary):
    """To a mean square of 1 over the last `axes` axes, and if it `centers`, to a mean of 0."""

    axes: int
    epsilon: float
    centers: bool

    def evaluate(self, *inputs: Array) -> Array:
        return _parts(inputs[0], self.axes, self.epsilon, self.centers)[1]

    def gradient(self, back: Backward, index: int) -> Tensor:
        return back.emit(StandardizeGrad(self.axes, self.epsilon, self.centers), back.grad, back.inputs[0])


class StandardizeGrad(Unary):
    """(dy, x)"""

    axes: int
    epsilon: float
    centers: bool

    def evaluate(self, *inputs: Array) -> Array:
        dy, x = inputs
        last, y, factor = _parts(x, self.axes, self.epsilon, self.centers)
        shift = dy.mean(last, keepdims=True) if self.centers else 0
        return np.asarray(factor * (dy - shift - y * (dy * y).mean(last, keepdims=True)))
