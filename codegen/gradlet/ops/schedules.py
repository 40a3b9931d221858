"""Learning-rate schedules."""

import math
from dataclasses import dataclass
from typing import Any

SCHEDULE_KEYS = {
    "constant": ("start", "warmup"),
    "polynomial": ("start", "end", "steps", "power", "cycle", "warmup"),
    "cosine": ("start", "end", "steps", "warmup"),
    "exponential": ("start", "factor", "steps", "warmup"),
    "step": ("start", "factor", "steps", "warmup"),
}


@dataclass(frozen=True)
class Schedule:
    kind: str
    start: float
    end: float = 0.0
    steps: int = 1
    power: float = 1.0
    factor: float = 1.0
    cycle: bool = False
    warmup: int = 0

    def as_table(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("kind", *SCHEDULE_KEYS[self.kind])}

    def rate_at(self, step: int) -> float:
        start, end, steps = self.start, self.end, self.steps
        if step < self.warmup:
            return start * step / self.warmup
        if self.cycle:
            steps *= max(math.ceil(step / steps), 1)
        progress = min(step, steps) / steps
        match self.kind:
            case "polynomial":
                return float((start - end) * (1 - progress) ** self.power + end)
            case "cosine":
                return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2
            case "exponential":
                return float(start * self.factor ** (step / steps))
            case "step":
                return start * self.factor ** (step // steps)
        return start
