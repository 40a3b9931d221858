"""The stages, in order."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gradlet.emit.features import overheads
from gradlet.emit.folder import render_folder
from gradlet.emit.unit import Unit
from gradlet.formats import read_model
from gradlet.ir import Model
from gradlet.ir.check import check
from gradlet.memory.plan import Plan, plan_memory
from gradlet.passes.activations import fuse_biases
from gradlet.passes.layout import settle_layout
from gradlet.recipe import Recipe, input_shapes, resolve
from gradlet.targets import TARGETS
from gradlet.training.choose import choose
from gradlet.training.design import Design
from gradlet.training.programs import build_programs
from gradlet.training.state import plan_state
from gradlet.training.variables import lift


def read(path: Path, recipe: Mapping[str, Any], options: Mapping[str, Any]) -> tuple[Model, Recipe]:
    model = read_model(path, input_shapes(recipe, options))
    return model, resolve(model, path.stem, recipe, options)


def design(model: Model, recipe: Recipe) -> Design:
    choice = choose(model, recipe)
    simplified = check(fuse_biases(check(settle_layout(check(choice.graph)))))
    network, variables = lift(simplified, choice.variables)
    state = plan_state(variables, choice.recipe)
    return Design(choice, network, state, build_programs(choice, check(network), state))


def plan(design: Design, reuse: bool = True) -> Plan:
    recipe = design.recipe
    return plan_memory(design.programs, design.state, TARGETS[recipe.target], overheads(design), recipe.ram, reuse)


def emit(unit: Unit, model_path: Path) -> dict[str, bytes]:
    return render_folder(unit, model_path)
