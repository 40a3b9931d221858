"""Reading the [optimizer] and [[group]] tables."""

from collections.abc import Mapping
from typing import Any

from gradlet.errors import GradletError
from gradlet.ops import OPTIMIZER_KEYS, SCHEDULE_KEYS, Optimizer, Schedule
from gradlet.recipe.table import Table

CLIP_KEYS = ("clip_norm", "clip_value")
SHARED_KEYS = ("kind", *dict.fromkeys(key for keys in OPTIMIZER_KEYS.values() for key in keys))
_ALL_SCHEDULE_KEYS = ("kind", *dict.fromkeys(key for keys in SCHEDULE_KEYS.values() for key in keys))


def inherit(base: Mapping[str, Any], table: Table) -> Table:
    """`table`, plus those keys of `base` that mean something for its kind."""
    kind = table.choice("kind", OPTIMIZER_KEYS, base.get("kind", "adam"))
    meaningful = (*OPTIMIZER_KEYS[kind], *CLIP_KEYS)
    table.only(("kind", "match", *meaningful), kind)
    merged = {key: value for key, value in base.items() if key in meaningful} | dict(table.values) | {"kind": kind}
    return Table(merged, table.prefix[:-1], None)


def read_optimizer(table: Table) -> Optimizer:
    kind = table.text("kind")
    epsilon_mode = table.choice("epsilon_mode", ("pytorch", "keras"), "pytorch")
    usual_epsilon = 1e-6 if kind == "lamb" else {"keras": 1e-7, "pytorch": 1e-8}[epsilon_mode]
    optimizer = Optimizer(
        kind,
        _read_schedule(table, 0.01 if kind == "sgd" else 0.001),
        weight_decay=table.number("weight_decay", 0.01 if kind == "adamw" else 0.0),
        momentum=table.number("momentum", 0.0, below=1),
        nesterov=table.flag("nesterov"),
        beta1=table.number("beta1", 0.9, below=1),
        beta2=table.number("beta2", 0.999, below=1),
        epsilon=table.number("epsilon", usual_epsilon, positive=True),
        epsilon_mode=epsilon_mode,
    )
    if optimizer.nesterov and not optimizer.momentum:
        raise GradletError(f"{table.prefix}nesterov needs momentum; set {table.prefix}momentum = 0.9, for example")
    return optimizer


def _read_schedule(optimizer: Table, default: float) -> Schedule:
    if not isinstance(optimizer.values.get("lr"), Mapping):
        return Schedule("constant", optimizer.number("lr", default))
    table = optimizer.table("lr", _ALL_SCHEDULE_KEYS)
    kind = table.choice("kind", SCHEDULE_KEYS, "constant")
    keys = SCHEDULE_KEYS[kind]
    table.only(("kind", *keys), f"a {kind} schedule")
    return Schedule(
        kind,
        table.number("start"),
        end=table.number("end", 0.0),
        steps=table.integer("steps", None if "steps" in keys else 1),
        power=table.number("power", 1.0, positive=True),
        factor=table.number("factor", None if "factor" in keys else 1.0, positive=True),
        cycle=table.flag("cycle"),
        warmup=table.integer("warmup", 0, least=0),
    )
