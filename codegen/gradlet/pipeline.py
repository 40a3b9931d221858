"""The stages, in order."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gradlet.emit.folder import render_folder
from gradlet.formats import read_model
from gradlet.ir import Model
from gradlet.ir.check import check
from gradlet.link.extensions import overheads
from gradlet.link.module import Module
from gradlet.memory.plan import Plan, plan_memory
from gradlet.passes.activations import fuse_biases
from gradlet.passes.layout import settle_layout
from gradlet.recipe import Recipe, input_shapes, resolve
from gradlet.select.job import choose
from gradlet.select.variables import lift
from gradlet.targets.cores import TARGETS
from gradlet.train.design import Design
from gradlet.train.programs import build_programs
from gradlet.train.state import plan_state


def read(path: Path, recipe: Mapping[str, Any], options: Mapping[str, Any]) -> tuple[Model, Recipe]:
    model = read_model(path, input_shapes(recipe, options))
    return model, resolve(model, path.stem, recipe, options)


def design(model: Model, recipe: Recipe) -> Design:
    job = choose(model, recipe)
    simplified = check(fuse_biases(check(settle_layout(check(job.graph)))))
    network, variables = lift(simplified, job.variables)
    state = plan_state(variables, job.recipe)
    return Design(job, network, state, build_programs(job, check(network), state))


def plan(design: Design, reuse: bool = True) -> Plan:
    recipe = design.recipe
    return plan_memory(design.programs, design.state, TARGETS[recipe.target], overheads(design), recipe.ram, reuse)


def emit(unit: Module, model_path: Path) -> dict[str, bytes]:
    return render_folder(unit, model_path)
