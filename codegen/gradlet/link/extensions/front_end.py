"""From raw samples to the model's input."""

from typing import Self

import numpy as np

from gradlet.artifact.manifest import FrontEndEntry, Manifest
from gradlet.ir import Array, constant, rounded_up
from gradlet.link.constants import Constants
from gradlet.link.module import Core, Extension
from gradlet.memory.plan import Overheads
from gradlet.ops.fourier import bin_places, turns
from gradlet.reference.micro_features import FEATURE_SCALE, MicroFeatures
from gradlet.reference.signals import Signals
from gradlet.train.programs import Design

_COUNTER_BYTES = 16


class FrontEnd(Extension):
    template = "front_end"
    headers = ("gradlet_spectra.h", "gradlet_micro_features.h")
    signals: Signals
    tables: dict[str, str]
    """The symbol of each."""
    bins: range
    """Those that some band takes in."""
    nbytes: int
    micro_scale: float = FEATURE_SCALE

    @staticmethod
    def needs(design: Design) -> Overheads | None:
        return Overheads() if design.recipe.front_end else None

    @classmethod
    def link(cls, design: Design, core: Core, constants: Constants) -> Self:
        settings = design.recipe.front_end
        assert settings
        signals = Signals.of(settings, design.job.model)
        bins, arrays, work = range(0), dict[str, Array](), 0
        if settings.kind == "micro":
            arrays, work = MicroFeatures(settings).tables, 2 * settings.fft + 8 * settings.bands
        elif settings.bands:
            used = np.flatnonzero(signals.filters.any(0))
            bins = range(int(used[0]), int(used[-1]) + 1)
            arrays, work = _tables(signals, bins), 4 * (settings.fft + len(bins))
        tables = {name: constants.symbol(constant(table, name), f"front_end_{name}") for name, table in arrays.items()}
        window = rounded_up(settings.window * settings.channels * np.dtype(settings.sample_type).itemsize, 4)
        work += rounded_up(signals.input.nbytes, 4) if settings.bands else 0
        return cls(signals, tables, bins, _COUNTER_BYTES + window + work)

    def describe(self, manifest: Manifest, sources: dict[str, bytes]) -> None:
        manifest["front_end"] = FrontEndEntry(bytes=self.nbytes, samples=self.signals.span, hop=self.signals.hop)


def _tables(signals: Signals, bins: range) -> dict[str, Array]:
    settings, filters = signals.settings, signals.filters
    spans = [np.flatnonzero(row)[[0, -1]] + (0, 1) for row in filters]
    tables = {
        # Halved, since the step from a complex transform to a real one doubles every bin.
        "taper": signals.taper / 2,
        "turns": turns(settings.fft, 3 * settings.fft // 4),
        "places": bin_places(settings.fft, bins),
        "spans": np.array([(start - bins.start, stop - start) for start, stop in spans], np.uint16),
        "weights": np.concatenate([row[start:stop] for row, (start, stop) in zip(filters, spans, strict=True)]),
    }
    return tables | ({"cosines": signals.cosines[:, : (settings.bands + 1) // 2]} if settings.coefficients else {})
