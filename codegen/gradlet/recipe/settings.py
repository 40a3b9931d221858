"""A recipe with every default filled in."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from gradlet.ir import Shape
from gradlet.ops import Optimizer
from gradlet.recipe.front_end import FrontEnd

SEEDS_FILE = "replay.npz"
"""Beside an output folder's recipe: the samples that its replay memory is seeded with."""
FACTORY_FILE = "factory.npz"
"""Beside it too: the statistics of the factory's samples."""
METHODS = ("gradient", "one_pass")
PACKAGES = ("arduino", "zephyr")


@dataclass(frozen=True)
class Group:
    match: str
    optimizer: Optimizer


@dataclass(frozen=True)
class LossSpec:
    kind: str | None = None
    """None until the model's last op has decided it."""
    output: int | str = 0
    reduction: str = "mean"
    weight: float = 1.0
    delta: float = 1.0

    def as_table(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "delta" or self.kind == "huber"}


@dataclass(frozen=True)
class ReplaySettings:
    capacity: int
    bits: int
    seeds: str | None
    seeds_per_class: int
    keep: str
    """What a sample is stored as: `features`, or the model's raw `inputs`."""

    def as_table(self) -> dict[str, Any]:
        seeding = {"seeds": SEEDS_FILE, "seeds_per_class": self.seeds_per_class} if self.seeds else {}
        return {"capacity": self.capacity, "bits": self.bits, "keep": self.keep} | seeding


@dataclass(frozen=True)
class Recipe:
    name: str
    target: str
    train: str
    freeze: str
    tie: str
    untie: str
    add_bias: str | None
    keep_zeros: bool
    classes: int | None
    values: int | None
    tap: str | None
    pool: tuple[int, ...] | None
    method: str
    epochs: int
    factory: str | None
    novelty: float | None
    calibrate: str | None
    spare_classes: int | None
    batch_size: int
    ram: int | None
    seed: int
    input_shape: Mapping[str, Shape]
    input_value: Mapping[str, tuple[float, ...]]
    signature: str | None
    carry: str | Mapping[str, str] | None
    unroll: int
    gradients: str
    batch_norm: str
    dropout: Mapping[str, float]
    slice_cycles: int | None
    publish: bool
    package: tuple[str, ...]
    self_test: bool
    cache_features: bool
    keep_if_better: str | None
    replay: ReplaySettings | None
    front_end: FrontEnd | None
    loss: tuple[LossSpec, ...]
    """Empty where the user named none."""
    optimizer: Optimizer
    clip_norm: float | None
    clip_value: float | None
    group: tuple[Group, ...]

    @property
    def is_one_pass(self) -> bool:
        return self.method == "one_pass"

    @property
    def summary(self) -> str:
        """How it learns, in a few words."""
        losses = " + ".join(str(loss.kind) for loss in self.loss)
        return "in one pass" if self.is_one_pass else f"{losses}, {self.optimizer.kind}, batch {self.batch_size}"

    @property
    def feature_key(self) -> str | None:
        """The first key that asks for calls on cached features, if any does."""
        keys = ("cache_features", "replay", "spare_classes", "keep_if_better")
        return next((key for key in keys if getattr(self, key)), None)

    def as_table(self) -> dict[str, Any]:
        """The recipe file that means exactly this, whatever the defaults of the release that reads it."""
        table = {field.name: getattr(self, field.name) for field in fields(self)}
        clips = {key: value for key in ("clip_norm", "clip_value") if (value := table.pop(key))}
        table["input_shape"] = {name: list(shape) for name, shape in self.input_shape.items()}
        table["input_value"] = {name: list(values) for name, values in self.input_value.items()}
        table["unroll"] = self.unroll if self.unroll > 1 else None
        table["pool"] = None if self.pool is None else list(self.pool) or "none"
        table["factory"] = self.factory and FACTORY_FILE
        table["replay"] = self.replay and self.replay.as_table()
        table["front_end"] = self.front_end and self.front_end.as_table()
        table["loss"] = [loss.as_table() for loss in self.loss]
        table["optimizer"] = self.optimizer.as_table() | clips
        table["group"] = [{"match": group.match} | group.optimizer.as_table() for group in self.group]
        return {key: value for key, value in table.items() if value not in (None, {}, [], ())}
