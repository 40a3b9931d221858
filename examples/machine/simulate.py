"""Simulates a 3-axis accelerometer on a fan with two speeds, whose bearing starts to rattle after ten minutes.

    python -m examples.machine.simulate DIR

writes DIR/accelerometer.raw: 16-bit counts at 200 Hz.
"""

import sys
from pathlib import Path

import numpy as np

RATE, SECONDS, FAULT_AT, COUNTS_PER_G = 200, 660, 600, 4096


def main(folder: Path) -> None:
    rng, time = np.random.default_rng(0), np.arange(SECONDS * RATE) / RATE
    hertz = np.where(time // 30 % 2, 23.0, 14.0) + np.repeat(rng.normal(0, 0.1, SECONDS), RATE)
    angle = 2 * np.pi * np.cumsum(hertz)[:, None] / RATE + (0, 1.6, 0.5)
    turning = (hertz[:, None] / 100) * (np.sin(angle) + 0.3 * np.sin(2 * angle))
    rattle = 0.03 * np.sin(3.6 * angle) * (time[:, None] >= FAULT_AT)
    g = turning + rattle + rng.normal(0, 0.01, angle.shape) + (0, 0, 1)
    folder.mkdir(parents=True, exist_ok=True)
    np.rint(g * COUNTS_PER_G).astype("<i2").tofile(folder / "accelerometer.raw")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
