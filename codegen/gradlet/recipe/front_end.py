"""`[front_end]`: how raw samples become the model's input."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from gradlet.errors import GradletError
from gradlet.recipe.table import Table

_COMMON = ("kind", "window", "hop", "channels", "sample_type", "scale", "rate")
_SPECTRAL = (*_COMMON, "fft", "taper", "power", "bands", "low", "high", "floor")
KINDS = {"window": _COMMON, "spectrum": _SPECTRAL, "log_mel": _SPECTRAL, "mfcc": (*_SPECTRAL, "coefficients")}
KINDS["micro"] = (*_COMMON, "fft", "bands", "low", "high")
PRESETS = {
    "mlperf_kws": {"kind": "mfcc", "rate": 16000, "window": 480, "hop": 320, "bands": 40, "low": 20, "high": 4000}
    | {"coefficients": 10, "power": 1},
    "micro_wake_word": {
        "kind": "micro",
        "rate": 16000,
        "window": 480,
        "hop": 160,
        "bands": 40,
        "low": 125,
        "high": 7500,
    },
}
_LONGEST = 1 << 14


@dataclass(frozen=True)
class FrontEnd:
    kind: str
    window: int
    hop: int
    channels: int
    sample_type: str
    scale: float
    """What a sample is multiplied by."""
    rate: float | None
    fft: int = 0
    taper: str = "none"
    power: int = 2
    bands: int = 0
    low: float = 0.0
    high: float = 0.0
    """In hertz, or without a rate in cycles a sample."""
    floor: float = 0.0
    coefficients: int = 0

    @property
    def features(self) -> int:
        """Of one frame and channel."""
        return self.coefficients or self.bands or self.window

    def as_table(self) -> dict[str, Any]:
        # Frequencies mean nothing without a rate.
        keys = set(KINDS[self.kind]) - (set() if self.rate else {"rate", "low", "high"})
        return {key: value for key, value in asdict(self).items() if key in keys}


def read_front_end(layers: Sequence[Table]) -> FrontEnd | None:
    given = [layer.table("front_end", ("preset", *KINDS["mfcc"])) for layer in layers if "front_end" in layer.values]
    if not given:
        return None
    values = {key: value for table in given for key, value in table.values.items()}
    preset = PRESETS[Table(values, "front_end", None).choice("preset", PRESETS)] if "preset" in values else {}
    table = Table({key: value for key, value in (preset | values).items() if key != "preset"}, "front_end", None)
    kind = table.choice("kind", KINDS)
    table.only(KINDS[kind], kind)
    is_audio = kind in ("log_mel", "mfcc", "micro")
    window = table.integer("window", least=1 if kind == "window" else 8, most=_LONGEST)
    sample_type = table.choice("sample_type", ("int16", "float32"), "int16" if is_audio else "float32")
    rate = (
        table.number("rate", positive=True)
        if is_audio or not table.values.keys().isdisjoint(("rate", "low", "high"))
        else None
    )
    scale = table.number("scale", 2**-15 if is_audio and sample_type == "int16" else 1.0, positive=True)
    common = (
        kind,
        window,
        table.integer("hop", window),
        table.integer("channels", 1, most=256),
        sample_type,
        scale,
        rate,
    )
    if kind == "window":
        return FrontEnd(*common)
    fft, nyquist = table.integer("fft", 1 << (window - 1).bit_length(), window, _LONGEST), (rate or 1) / 2
    if fft & (fft - 1):
        table.refuse("fft", "a power of two")
    if kind == "micro" and (fft not in (128, 512, 2048) or common[3:6] != (1, "int16", 2**-15)):
        raise GradletError('front_end: "micro" takes one channel of unscaled int16, and an fft of 128, 512 or 2048')
    bands, low, high = table.integer("bands", most=fft // 2), table.number("low", 0.0), table.number("high", nyquist)
    if not low < high <= nyquist:
        raise GradletError(
            f"front_end needs low < high <= {nyquist:g}, which is half the rate; they are {low:g} and {high:g}"
        )
    return FrontEnd(
        *common,
        fft,
        table.choice("taper", ("hann", "none"), "hann"),
        table.integer("power", 2, most=2),
        bands,
        low,
        high,
        table.number("floor", 1e-6 if is_audio else 1e-12, positive=True),
        table.integer("coefficients", most=bands) if kind == "mfcc" else 0,
    )
