"""A front end's tables, how its frames fill the model's input, and NumPy's run of it."""

from dataclasses import dataclass

import numpy as np

from gradlet.errors import GradletError
from gradlet.ir import Array, Model, Tensor
from gradlet.ops import carried_values
from gradlet.recipe.front_end import FrontEnd
from gradlet.reference.micro_features import MicroFeatures


@dataclass(frozen=True, eq=False)
class Signals:
    settings: FrontEnd
    input: Tensor
    frames: int
    """That one input holds."""
    columns: int
    """If not 0, the input is the transpose of rows of this many values."""
    stride: int
    """The frames from one input to the next. A model that keeps state gets each frame once."""

    @staticmethod
    def of(settings: FrontEnd, model: Model) -> "Signals":
        x, *others = model.graph.inputs
        if others or not x.is_real:
            raise GradletError("front_end needs a model with one input, of real values; prepare the inputs yourself")
        frame, shape = (settings.features, settings.channels), [extent for extent in x.shape if extent > 1]
        frames = 1 if settings.kind == "window" else max(x.size // (frame[0] * frame[1]), 1)
        natural = [extent for extent in (frames, *frame) if extent > 1]
        stride = frames if carried_values(model.graph) else 1
        if shape in (natural, [frames * frame[0] * frame[1]], [frames, frame[0] * frame[1]]):
            return Signals(settings, x, frames, 0, stride)
        if len(shape) == 2 and shape == natural[::-1]:
            return Signals(settings, x, frames, shape[0], stride)
        what = "windows" if settings.kind == "window" else "frames"
        raise GradletError(
            f"front_end gives {what} of shape {list(frame[: 1 + (frame[1] > 1)])}, which do not make up the model's "
            f"input of shape {list(x.shape)}; correct its window, bands, coefficients or channels"
        )

    @property
    def span(self) -> int:
        """The samples behind one input."""
        return self.settings.window + (self.frames - 1) * self.settings.hop

    @property
    def hop(self) -> int:
        """The samples from one input to the next."""
        return self.stride * self.settings.hop

    @property
    def taper(self) -> Array:
        """With the samples' scale in it. Hann's window is the periodic one."""
        size, is_hann = self.settings.window, self.settings.taper == "hann"
        return self.settings.scale * (np.hanning(size + 1)[:-1] if is_hann else np.ones(size))

    @property
    def filters(self) -> Array:
        """[bands, bins]. A spectrum's bands are equally wide means, and mel bands are HTK's triangles."""
        settings = self.settings
        hertz = np.arange(settings.fft // 2 + 1) * (settings.rate or 1) / settings.fft
        if settings.kind == "spectrum":
            inside = np.flatnonzero((hertz > settings.low) & (hertz <= settings.high))
            edges = np.arange(settings.bands + 1) * len(inside) // settings.bands + (inside[0] if len(inside) else 0)
            weights = (np.arange(len(hertz)) >= edges[:-1, None]) & (np.arange(len(hertz)) < edges[1:, None])
            weights = weights / np.maximum(weights.sum(1, keepdims=True), 1)
        else:
            mel, edges = _mel(hertz), np.linspace(_mel(settings.low), _mel(settings.high), settings.bands + 2)
            weights = np.maximum(1 - np.abs(mel - edges[1:-1, None]) / (edges[1] - edges[0]), 0) * (hertz > 0)
        if not weights.any(1).all():
            raise GradletError(f"front_end: some of the {settings.bands} bands hold no bin; use fewer, or a larger fft")
        return np.asarray(weights)

    @property
    def cosines(self) -> Array:
        """[coefficients, bands] of the DCT-II, scaled as TensorFlow's MFCC is."""
        bands, orders = self.settings.bands, np.arange(self.settings.coefficients)[:, None]
        return np.asarray(np.cos(np.pi * orders * (np.arange(bands) + 0.5) / bands) * (2 / bands) ** 0.5)

    def real_inputs(self, samples: Array) -> Array:
        """From [samples, channels]: one input for each hop, before any quantising."""
        settings = self.settings
        windows = np.lib.stride_tricks.sliding_window_view(samples.astype(float), settings.window, 0)[:: settings.hop]
        if settings.kind == "spectrum":
            windows = windows - windows.mean(2, keepdims=True)
        frames = windows * self.taper
        if settings.kind == "micro":
            frames = MicroFeatures(settings).frames(windows[:, 0])[:, None]
        elif settings.bands:
            spectra = np.abs(np.fft.rfft(frames, settings.fft)) ** settings.power
            frames = np.log(spectra @ self.filters.T + settings.floor)
            frames = frames @ self.cosines.T if settings.coefficients else frames
        rows = frames.transpose(0, 2, 1).reshape(len(frames), -1)
        inputs = np.array(
            [rows[start : start + self.frames] for start in range(0, len(rows) - self.frames + 1, self.stride)]
        )
        inputs = inputs.reshape(len(inputs), -1, self.columns or 1).transpose(0, 2, 1)
        return np.asarray(inputs.reshape(-1, *self.input.shape))


def _mel(hertz: Array | float) -> Array:
    return np.asarray(1127 * np.log1p(np.divide(hertz, 700)))
