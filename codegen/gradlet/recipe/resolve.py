"""Merging a recipe's sources: an option beats the recipe, which beats the model's training metadata."""

import codecs
import os
import tomllib
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from gradlet.errors import GradletError
from gradlet.ir import Model, ReadOptions, limits
from gradlet.ops import LOSSES, carried_values
from gradlet.recipe.front_end import read_front_end
from gradlet.recipe.methods import check_combination, check_stream, read_carry, read_path, read_pool, read_tap
from gradlet.recipe.optimizers import CLIP_KEYS, SHARED_KEYS, inherit, read_optimizer
from gradlet.recipe.settings import METHODS, PACKAGES, Group, LossSpec, Recipe, ReplaySettings
from gradlet.recipe.table import Table
from gradlet.recipe.values import name_from, read_input_values, read_name, read_shapes, read_size
from gradlet.targets.cores import TARGETS

Values = Mapping[str, Any]
_KEYS = tuple(field.name for field in fields(Recipe) if field.name not in CLIP_KEYS)
_LOSS_KEYS = tuple(field.name for field in fields(LossSpec))


def read_recipe(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
        is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = content.decode("utf-16" if is_wide else "utf-8-sig")
        values = tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except OSError as error:
        raise GradletError(f"cannot read the recipe {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise GradletError(f"the recipe {path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise GradletError(f"the recipe {path} is not valid TOML: {error}") from None
    replay = values.get("replay")
    if isinstance(replay, dict) and isinstance(replay.get("seeds"), str) and replay["seeds"]:
        replay["seeds"] = str(path.parent / replay["seeds"])
    if isinstance(values.get("factory"), str) and values["factory"]:
        values["factory"] = str(path.parent / values["factory"])
    return values


def read_options(recipe: Values, options: Values) -> ReadOptions:
    """The settings that are needed before the model can be read."""
    top = Table({**recipe, **options}, "", None)
    return ReadOptions(
        read_shapes(recipe.get("input_shape", {})) | read_shapes(options.get("input_shape", {})),
        read_input_values(recipe.get("input_value", {})) | read_input_values(options.get("input_value", {})),
        top.text("signature") if "signature" in top.values else None,
        skips_unsupported="tap" in top.values,
    )


def resolve(model: Model, stem: str, recipe: Values, options: Values) -> Recipe:
    """`options` has the recipe's keys and `lr`. There, as anywhere, `optimizer` and `loss` may be bare kinds."""
    if "lr" in recipe:
        raise GradletError("lr belongs in the [optimizer] table of a recipe; move it there")
    layers = [Table(model.defaults, "", _KEYS), Table(recipe, "", _KEYS), Table(options, "", (*_KEYS, "lr"))]
    top = Table({key: value for layer in layers for key, value in layer.values.items()}, "", None)
    optimizer = _merge_optimizers(layers)
    dropout = top.table("dropout", None)
    clip_norm, clip_value = (optimizer.number(k, positive=True) if k in optimizer.values else None for k in CLIP_KEYS)
    method = top.choice("method", METHODS, "gradient")
    if method == "one_pass":  # A file's training metadata are about gradients.
        layers = layers[1:]
        top = Table({key: value for layer in layers for key, value in layer.values.items()}, "", None)
    has_one_output = method == "one_pass" or not top.values.keys().isdisjoint(("tap", "pool", "values"))
    merged = Recipe(
        name=read_name(top, name_from(stem)),
        target=top.choice("target", TARGETS, "portable"),
        train=top.text("train", "none" if method == "one_pass" else "all"),
        freeze=top.text("freeze", "none"),
        tie=top.text("tie", "none"),
        untie=top.text("untie", "none"),
        add_bias=top.text("add_bias") if "add_bias" in top.values else None,
        keep_zeros=top.flag("keep_zeros"),
        classes=top.optional_integer("classes", most=1 << 16),
        values=top.optional_integer("values", most=1 << 16),
        tap=read_tap(top),
        pool=read_pool(top),
        method=method,
        epochs=top.integer("epochs", 1 if method == "one_pass" else 10),
        factory=read_path(top, "factory"),
        novelty=top.number("novelty", positive=True, below=1) if "novelty" in top.values else None,
        calibrate=top.choice("calibrate", ("standardize", "align")) if "calibrate" in top.values else None,
        spare_classes=top.optional_integer("spare_classes", most=1 << 12),
        batch_size=top.integer("batch_size", 8, most=1 << 24),
        ram=read_size(top, "ram"),
        seed=top.integer("seed", 0, least=0, most=2**32 - 1),
        input_shape=model.options.input_shapes,
        input_value=model.options.input_values,
        signature=model.options.signature,
        carry=read_carry(top.values.get("carry")),
        unroll=top.integer("unroll", 1, most=limits.MAX_TRIPS),
        gradients=top.choice("gradients", ("applied", "exposed"), "applied"),
        batch_norm=top.choice("batch_norm", ("frozen", "batch"), "frozen"),
        dropout={str(selection): dropout.number(selection, below=1) for selection in dropout.values},
        slice_cycles=top.optional_integer("slice_cycles"),
        publish=top.flag("publish"),
        package=top.choices("package", PACKAGES),
        self_test=top.flag("self_test"),
        cache_features=top.flag("cache_features"),
        keep_if_better=top.choice("keep_if_better", ("loss", "accuracy")) if "keep_if_better" in top.values else None,
        replay=_read_replay(layers),
        front_end=read_front_end(layers),
        loss=_merge_losses(layers, [0] if has_one_output else _real_outputs(model)),
        optimizer=read_optimizer(optimizer),
        clip_norm=clip_norm,
        clip_value=clip_value,
        group=tuple(
            Group(group.text("match"), read_optimizer(inherit(optimizer.values, group)))
            for group in top.tables("group", ("match", *SHARED_KEYS))
        ),
    )
    check_stream(merged, keeps_state=bool(carried_values(model.graph)))
    return check_combination(merged)


def _read_replay(layers: list[Table]) -> ReplaySettings | None:
    keys = [field.name for field in fields(ReplaySettings)]
    given = [layer.table("replay", keys) for layer in layers if "replay" in layer.values]
    if not given:
        return None
    merged = {key: value for table in given for key, value in table.values.items()}
    if isinstance(merged.get("seeds"), os.PathLike):
        merged["seeds"] = os.fspath(merged["seeds"])
    table = Table(merged, "replay", keys)
    if merged.get("bits", 32) not in (8, 32):
        table.refuse("bits", "8 or 32")
    if ("seeds" in merged or "seeds_per_class" in merged) and not merged.get("seeds"):
        table.refuse("seeds", "the path of a data file")
    return ReplaySettings(
        table.integer("capacity", most=1 << 20),
        table.integer("bits", 32),
        table.text("seeds") if "seeds" in merged else None,
        table.integer("seeds_per_class", 20, most=1 << 16),
        table.choice("keep", ("features", "inputs"), "features"),
    )


def _merge_optimizers(layers: list[Table]) -> Table:
    merged: Values = {}
    for position, layer in enumerate(layers):
        own = layer.values.get("optimizer", {})
        own = {"kind": own} if isinstance(own, str) else own
        own = dict(Table(own, "optimizer", (*SHARED_KEYS, *CLIP_KEYS)).values)
        if "lr" in layer.values:
            own["lr"] = layer.values["lr"]
        if "kind" not in own:
            # A recipe may set momentum and leave `--optimizer sgd` to the command line.
            later = [each.values.get("optimizer") for each in layers[position + 1 :]]
            if own and (kinds := [kind for kind in later if isinstance(kind, str)]):
                own["kind"] = kinds[-1]
        table = inherit(merged, Table(own, "optimizer", None))
        merged = table.values
    return table


def _real_outputs(model: Model) -> list[int]:
    """Those that can have a loss, as a classifier's label cannot."""
    return [position for position, output in enumerate(model.graph.outputs) if output.is_real] or [0]


def _merge_losses(layers: list[Table], outputs: list[int]) -> tuple[LossSpec, ...]:
    losses: list[LossSpec] = []
    for layer in layers:
        value = layer.values.get("loss")
        kinds = [value] if isinstance(value, str) else value
        if isinstance(kinds, list | tuple) and kinds and all(isinstance(kind, str) for kind in kinds):
            losses = losses or [LossSpec(output=index) for index in outputs]
            if len(kinds) not in (1, len(losses)):
                raise GradletError(f"loss is given {len(kinds)} times; give it once, or once for each of {len(losses)}")
            checked = [Table({"loss": kind}, "", None).choice("loss", LOSSES) for kind in kinds]
            losses = [replace(loss, kind=checked[index % len(checked)]) for index, loss in enumerate(losses)]
        elif value is not None:
            tables = layer.tables("loss", _LOSS_KEYS)
            losses = [
                _read_loss(table, outputs[k if len(tables) == len(outputs) else 0]) for k, table in enumerate(tables)
            ]
    return tuple(losses)


def _read_loss(table: Table, default_output: int) -> LossSpec:
    kind = table.choice("kind", LOSSES) if "kind" in table.values else None
    if kind not in (None, "huber"):
        table.only([key for key in _LOSS_KEYS if key != "delta"], str(kind))
    output = table.values.get("output")
    return LossSpec(
        kind,
        output if isinstance(output, str) else table.integer("output", default_output, least=0),
        table.choice("reduction", ("mean", "sum"), "mean"),
        table.number("weight", 1.0),
        table.number("delta", 1.0, positive=True),
    )
