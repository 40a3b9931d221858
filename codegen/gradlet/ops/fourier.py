"""Spectra inside a model: overlapping frames of a signal, and their Fourier transforms."""

from collections.abc import Sequence

import numpy as np

from gradlet.ir import Array, Backward, Node, Op, Reach, Shape, Tensor, constant, require
from gradlet.ops.elementwise import Map
from gradlet.ops.movement import Gather, Pad, Reshape, ScatterAdd, Transpose


class Frames(Op):
    """[..., samples] to [..., frames, size], with a frame every `step` samples. What fills no frame is left out."""

    size: int
    step: int
    moves_data = True

    def shape(self, *inputs: Tensor) -> Shape:
        shape = inputs[0].shape
        fits = shape and 0 < self.size <= shape[-1] and self.step > 0
        require(fits, f"cannot cut frames of {self.size} every {self.step} from {list(shape)}")
        return (*shape[:-1], (shape[-1] - self.size) // self.step + 1, self.size)

    def evaluate(self, *inputs: Array) -> Array:
        return np.lib.stride_tricks.sliding_window_view(inputs[0], self.size, -1)[..., :: self.step, :].copy()

    def gradient(self, back: Backward, index: int) -> Tensor:
        x = back.inputs[0]
        places = constant(self.evaluate(np.arange(x.shape[-1], dtype=np.int32)))
        return back.emit(ScatterAdd(x.rank - 1, x.shape), back.grad, places)

    def reach(self, node: Node, axis: int) -> Sequence[Reach | None]:
        return [Reach(axis, self.size, self.step)] if axis == node.output.rank - 2 else []


class RealFft(Op):
    """[..., n] to [..., n // 2 + 1, 2]: NumPy's `rfft`, as real and imaginary parts."""

    def shape(self, *inputs: Tensor) -> Shape:
        x = inputs[0]
        require(x.is_real and x.rank and x.shape[-1], "a Fourier transform needs an axis of real values")
        return (*x.shape[:-1], x.shape[-1] // 2 + 1, 2)

    def evaluate(self, *inputs: Array) -> Array:
        bins = np.fft.rfft(inputs[0])
        return np.stack([bins.real, bins.imag], -1)

    def gradient(self, back: Backward, index: int) -> Tensor:
        """The real parts' cosine transform plus the imaginary parts' sine transform, which is odd about n / 2."""
        x, emit = back.inputs[0], back.emit
        size, bins = x.shape[-1], back.grad.shape[-2]
        parts = emit(Transpose((0, 2, 1)), emit(Reshape((x.size // size, bins, 2)), back.grad))
        padded = emit(Pad(tuple(map(range, parts.shape)), (*parts.shape[:2], size)), parts)
        both = emit(Reshape((x.size // size, 4 * bins)), emit(RealFft(), padded))
        times = np.arange(size, dtype=np.int32)
        mirrored = np.minimum(times, size - times)
        cosines = emit(Gather(1), both, constant(2 * mirrored))
        sines = emit(Gather(1), both, constant(2 * (bins + mirrored) + 1))
        signed = emit(Map("mul"), sines, constant(np.where(times < bins, 1.0, -1.0)))
        return emit(Reshape(x.shape), emit(Map("add"), cosines, signed))

    def macs(self, node: Node) -> int:
        size = node.inputs[0].shape[-1]
        return node.output.size * (size.bit_length() if is_fast_length(size) else size)

    def reach(self, node: Node, axis: int) -> Sequence[Reach | None]:
        return [Reach(axis)] if axis < node.output.rank - 2 else []


def is_fast_length(size: int) -> bool:
    """Whether `gradlet_fft` takes it. Any other length costs size squared."""
    return 4 <= size <= 1 << 16 and size.bit_count() == 1


def turns(size: int, count: int) -> Array:
    """The cosine and sine of -2 pi k / size, for the first `count` k."""
    roots = np.exp(-2j * np.pi * np.arange(count) / size)
    return np.stack([roots.real, roots.imag], 1)


def bin_places(size: int, bins: range) -> Array:
    """Where `gradlet_fft` leaves each bin and its mirror image."""
    half, bits = size // 2, size.bit_length() - 2
    places = [2 * int(f"{k % half:0{bits}b}"[::-1], 2) for k in range(half + 1)]
    return np.array([(places[k], places[half - k]) for k in bins], np.uint16)
