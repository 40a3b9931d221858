"""The value of `--clock`."""

import re
from decimal import Decimal

from gradlet.errors import GradletError

_UNITS = {"": 1, "hz": 1, "khz": 10**3, "mhz": 10**6, "ghz": 10**9}
_SLOWEST, _FASTEST = 10**3, 10**10


def read_clock(text: str) -> int:
    """In hertz. A bare 64 is more likely to mean megahertz, so it is refused as too slow."""
    match = re.fullmatch(r"\s*([0-9][0-9_]{0,20}(?:\.[0-9]+)?)\s*([a-z]*)\s*", text.lower())
    hertz = Decimal(match[1].replace("_", "")) * _UNITS.get(match[2], 0) if match else 0
    if not _SLOWEST <= hertz <= _FASTEST:
        raise GradletError(f"--clock must be a frequency from 1kHz to 10GHz, such as 64MHz or 32.768kHz, not {text!r}")
    return round(hertz)
