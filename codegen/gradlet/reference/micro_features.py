"""TFLite Micro's audio front end, which is all in integers: its tables, and NumPy's run of it.

A frame goes through a window, a 16-bit transform, mel bands, noise removal, a gain set by the noise, and a logarithm.
runtime_c/gradlet_micro_features.h does the same, and the constants are those of microWakeWord.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gradlet.errors import GradletError
from gradlet.ir import Array
from gradlet.recipe.front_end import FrontEnd

FEATURE_SCALE = 1 / 25.6
"""From the integer result to what the models were trained on."""
_SMOOTHING, _LEAST_SIGNAL = (int(0.025 * 2**14), int(0.06 * 2**14)), int(0.05 * 2**14)
_GAIN_BITS, _GAIN_OFFSET, _GAIN_STRENGTH = 21, 80, 0.95


@dataclass(frozen=True, eq=False)
class MicroFeatures:
    settings: FrontEnd

    @property
    def correction(self) -> int:
        """The bits by which the transform and the bands' weights have shrunk a band."""
        return self.settings.fft.bit_length() - 7

    @cached_property
    def tables(self) -> dict[str, Array]:
        size, half = self.settings.window, self.settings.fft // 2
        # Each step in float32, as the original has it: one count in the window shows in the quiet bands.
        angles = np.float32(2 * np.pi / size) * (np.arange(size, dtype=np.float32) + 0.5)
        taper = 0.5 - 0.5 * np.cos(angles, dtype=float).astype(np.float32)
        digits = (half.bit_length() - 1) // 2
        places = [sum((n >> 2 * d & 3) << 2 * (digits - 1 - d) for d in range(digits)) for n in range(half)]
        steps = np.arange(130) / 128
        return {
            "taper": _rounded(taper * 4096),
            "places": np.array(places, np.uint16),
            "turns": _turns(np.arange(3 * half // 4) / half),
            "splits": _turns((np.arange(half // 2 + 1) / half + 0.5) / 2),
            **self._bands(),
            "gains": self._gains(),
            "logs": _rounded(65536 * (np.log2(1 + steps) - steps).clip(0)),
        }

    def frames(self, windows: Array) -> Array:
        """[frames, bands] from [frames, window], as real values. The noise is estimated from the first frame on."""
        noise, frames = np.zeros(self.settings.bands, np.int64), []
        smoothing = np.resize(_SMOOTHING, len(noise))
        for window in windows.astype(np.int64):
            bands = self._magnitudes(window)
            scaled = bands << 10 & 0xFFFFFFFF
            noise = (scaled * smoothing + noise * (2**14 - smoothing)) >> 14
            signal = np.maximum((scaled - np.minimum(noise, scaled)) >> 10, bands * _LEAST_SIGNAL >> 14)
            ratios = signal * [self._gain(each) for each in noise.tolist()] >> (_GAIN_BITS - self.correction - 12)
            shrunk = np.where(ratios < 2 << 12, ratios * ratios >> 20, (ratios >> 6) - 64)
            frames.append([self._log(each << self.correction) for each in shrunk.tolist()])
        return np.asarray(np.array(frames) * FEATURE_SCALE)

    def _bands(self) -> dict[str, Array]:
        """A bin between two centres is shared by those two bands. `edges` has the first bin past each centre."""
        settings = self.settings
        hertz = np.float32((settings.rate or 0) / settings.fft)
        low, high = _mel(settings.low), _mel(settings.high)
        centres = low + (high - low) / np.float32(settings.bands + 1) * np.arange(settings.bands + 2, dtype=np.float32)
        mels = _mel(np.arange(settings.fft // 2 + 1, dtype=np.float32) * hertz)
        first = int(1.5 + settings.low / hertz)
        edges = np.maximum([first, *np.searchsorted(mels, centres[1:], "right")], first)
        if edges[-1] > settings.fft // 2:
            raise GradletError("front_end.high must lie below half the rate for this kind; lower it")
        above = np.repeat(np.arange(1, len(edges)), np.diff(edges))
        falling = (centres[above] - mels[first : edges[-1]]) / (centres[above] - centres[above - 1])
        weights = _rounded(4096 * np.stack([falling, 1 - falling], 1))
        return {"edges": edges.astype(np.uint16), "weights": weights}

    def _gains(self) -> Array:
        """The gains at 0, 1 and 2, and then a parabola for each octave of the noise."""

        def gain(noise: int) -> int:
            level = np.float32(noise) / np.float32(2 ** (10 - self.correction)) + np.float32(_GAIN_OFFSET)
            return int(
                min(2**_GAIN_BITS * float(np.float32(float(level) ** float(np.float32(-_GAIN_STRENGTH)))), 32767) + 0.5
            )

        rows = [(gain(0), gain(1), gain(2))]
        for start in (1 << bit for bit in range(1, 32)):
            first, middle, last = gain(start), gain(start * 3 // 2), gain(min(2 * start, 2**32 - 1))
            slope = 4 * (middle - first) - (last - first)
            rows.append((first, slope, last - first - slope))
        return np.array(rows, np.int16)

    def _gain(self, noise: int) -> int:
        if noise <= 2:
            return int(self.tables["gains"][0, noise])
        first, slope, curve = self.tables["gains"][noise.bit_length() - 1].tolist()
        part = (noise << 11 >> noise.bit_length()) & 0x3FF
        return int(first + ((((curve * part >> 5) + slope * 32) * part + 2**14) >> 15))

    def _log(self, x: int) -> int:
        if x <= 1:
            return 0
        whole = x.bit_length() - 1
        part = (x << 16 >> whole) & 0xFFFF
        before, after = self.tables["logs"][part >> 9 :][:2].tolist()
        binary = (whole << 16) + part + before + ((after - before) * (part & 511) >> 16)
        return int(min((((45426 * binary + 2**15) >> 16) * 64 + 2**15) >> 16, 65535))

    def _magnitudes(self, window: Array) -> Array:
        tables, half = self.tables, self.settings.fft // 2
        tapered = window * tables["taper"] >> 12
        shift = 15 - int(_wrapped(np.abs(tapered)).max(initial=0)).bit_length()
        points = self._transform(_wrapped(np.pad(tapered, (0, 2 * half - len(tapered))) << shift).reshape(-1, 2))
        bins = np.arange(tables["edges"][0], tables["edges"][-1])
        near = np.minimum(bins, half - bins)
        own, mirrored = _shrunk(points[near], 2), _shrunk(_wrapped(points[half - near] * (1, -1)), 2)
        total, turned = _wrapped(own + mirrored), _times(_wrapped(own - mirrored), tables["splits"][near])
        values = np.where((bins < half // 2)[:, None], total + turned, (total - turned) * (1, -1)) >> 1
        shares = (_wrapped(values) ** 2).sum(1, keepdims=True) * tables["weights"]
        sums = np.diff(np.cumsum(np.pad(shares, [(1, 0), (0, 0)]), 0)[tables["edges"] - tables["edges"][0]], axis=0)
        energies = sums[1:, 0] + sums[:-1, 1]
        roots = np.rint(np.sqrt(energies)).astype(np.int64)
        return np.asarray(np.where(energies < 2**32, np.minimum(roots, 65535), roots) >> shift)

    def _transform(self, points: Array) -> Array:
        """Of [n, 2], by radix 4. Each stage divides by 4, so that 16 bits are enough."""
        if len(points) == 1:
            return points
        steps = np.arange(len(points) // 4) * (self.settings.fft // 2 // len(points))
        a, *others = (_shrunk(self._transform(points[k::4]), 4) for k in range(4))
        b, c, d = (_times(part, self.tables["turns"][k * steps]) for k, part in enumerate(others, 1))
        across = (b - d)[:, ::-1] * (1, -1)
        return _wrapped(np.concatenate([a + c + b + d, a - c + across, a + c - b - d, a - c - across]))


def _mel(hertz: Array | float) -> Array:
    return np.asarray(1127 * np.log1p(np.asarray(hertz, np.float32) / 700, dtype=float).astype(np.float32))


def _rounded(values: Array) -> Array:
    return np.asarray(np.floor(values + 0.5), np.int16)


def _turns(shares: Array) -> Array:
    return _rounded(32767 * np.stack([np.cos(2 * np.pi * shares), -np.sin(2 * np.pi * shares)], 1))


def _wrapped(values: Array) -> Array:
    return values.astype(np.int16).astype(np.int64)


def _shrunk(values: Array, divisor: int) -> Array:
    return np.asarray((values * (32767 // divisor) + 2**14) >> 15)


def _times(a: Array, b: Array) -> Array:
    product = np.stack([a[:, 0] * b[:, 0] - a[:, 1] * b[:, 1], a[:, 0] * b[:, 1] + a[:, 1] * b[:, 0]], 1)
    return _wrapped((product + 2**14) >> 15)
