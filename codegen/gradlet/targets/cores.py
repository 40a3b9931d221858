"""The cores that gradlet tunes for. The C of any target also builds, untuned, for any other core and for the PC."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    name: str
    fpu: bool
    dsp: bool = False
    """SMLAD and its kin."""
    helium: bool = False
    cflags: tuple[str, ...] = ("-O2", "-ffp-contract=off")
    """The advised GCC optimisation flags, without CPU flags."""


TARGETS = {
    target.name: target
    for target in (
        Target("portable", fpu=True),
        Target("cortex-m0plus", fpu=False),
        Target("cortex-m3", fpu=False),
        Target("cortex-m4", fpu=True, dsp=True),
        Target("cortex-m7", fpu=True, dsp=True),
        Target("cortex-m33", fpu=True, dsp=True),
        Target("cortex-m55", fpu=True, dsp=True, helium=True),
        Target("cortex-m85", fpu=True, dsp=True, helium=True),
    )
}
