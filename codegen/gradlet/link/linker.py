"""From a design and its plan to the finished module."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import tomli_w

from gradlet.artifact.folder import RECIPE, SOURCE
from gradlet.artifact.manifest import ParameterEntry
from gradlet.errors import GradletError
from gradlet.ir import Tensor, constant, limits
from gradlet.link.constants import Constants, Names
from gradlet.link.extensions import extensions_of, overheads
from gradlet.link.functions import Functions
from gradlet.link.manifest import manifest_of, memory_of
from gradlet.link.module import FLUSH_STAGES, Core, Module, StateEntry
from gradlet.link.report import report_of
from gradlet.link.routines import RoutineLinker
from gradlet.memory.plan import Plan
from gradlet.recipe.settings import FACTORY_FILE
from gradlet.recipe.values import check_file_name
from gradlet.select.recorded import record
from gradlet.select.variables import strides_of
from gradlet.train.programs import Design
from gradlet.train.state import Slots


def link_core(design: Design, plan: Plan) -> tuple[Core, Functions, Constants]:
    """The state and the routines, with the kernels and the constants that they need."""
    recipe, state = design.recipe, design.state
    functions, constants = Functions(recipe.name), Constants(recipe.name)
    parameters = record(design.job.model.graph, design.job.variables)
    stems = _member_names(parameters)
    members = {tensor: f"&state->{tensor.name}" for tensor in state.counters}
    members |= {tensor: f"state->{name}" for name, tensor in state.statistics.items()}
    for slots, stem in zip(state.slots, stems, strict=True):
        members |= {tensor: f"state->{name}" for name, tensor in _members(slots, stem).items()}
    # Time slices run these in one C function, so they share a scope.
    scopes = defaultdict(Names, dict.fromkeys(("train", *FLUSH_STAGES), Names()))
    routines = {
        name: RoutineLinker(plan.routines[name], scopes[name], members, functions, constants).link(program.arguments)
        for name, program in design.programs.items()
    }
    # After the routines, so that first values which a kernel also reads do not count as unread.
    entries = tuple(_entry(*each, constants) for each in zip(state.slots, parameters, stems, strict=True))
    extra = overheads(design)
    core = Core(
        recipe, memory_of(plan), extra.state_words, extra.least_arena_bytes, entries, state.statistics, routines
    )
    return core, functions, constants


def link_module(design: Design, plan: Plan, path: Path) -> Module:
    """`path` is the model's file, beside which any companions lie."""
    recipe = design.recipe
    check_file_name(recipe.name)
    core, functions, constants = link_core(design, plan)
    extensions = tuple(kind.link(design, core, constants) for kind in extensions_of(design))
    manifest = manifest_of(design, plan, [entry.parameter for entry in core.entries])
    sources = {manifest["model"]: design.job.model.content}
    sources[RECIPE] = tomli_w.dumps(recipe.as_table()).encode(errors="replace")
    if factory := design.job.edited.factory:
        sources[f"{SOURCE}/{FACTORY_FILE}"] = factory.file
    for extension in extensions:
        extension.describe(manifest, sources)
    for name in design.job.model.companions:
        if (copy := f"{SOURCE}/{Path(name).as_posix()}") in sources:
            raise GradletError(f"{path}: its external data is named {name!r}, which gradlet needs; rename it")
        sources[copy] = (path.parent / name).read_bytes()
    report = report_of(design, plan, constants.all, manifest)
    module = Module(
        **vars(core),
        functions=functions.all,
        constants=constants.all,
        extensions=extensions,
        manifest=manifest,
        sources=sources,
        report=replace(report, notes=[*report.notes, *(note for each in extensions for note in each.notes())]),
    )
    if module.constant_bytes > limits.MAX_CONSTANT_BYTES:
        limit = f"{limits.MAX_CONSTANT_BYTES >> 20} MiB"
        raise GradletError(f"{path}: its constants come to {module.constant_bytes:,} B, over the limit of {limit}")
    return module


def _member_names(parameters: Sequence[ParameterEntry]) -> list[str]:
    """They also name the header's public macros for each parameter's offset and size."""
    names = Names(separator="")
    return [names.fresh(_member_name(parameter)) for parameter in parameters]


def _member_name(parameter: ParameterEntry) -> str:
    if parameter["fresh"] and parameter["name"].startswith(("novelty/", "calibration/")):
        return parameter["name"].replace("/", "_")
    return f"op{parameter['op']}_{parameter['role']}"


def _members(slots: Slots, stem: str) -> dict[str, Tensor]:
    values, *others = slots.tensors
    return {stem: values} | {f"{stem}_{tensor.name}": tensor for tensor in others}


def _entry(slots: Slots, parameter: ParameterEntry, stem: str, constants: Constants) -> StateEntry:
    variable, tensor, quant = slots.variable, slots.variable.tensor, slots.variable.tensor.quant
    initial = axes = scales = None
    if any(variable.initial.tobytes()):
        initial = constants.symbol(replace(tensor, data=variable.initial), f"{stem}_initial", is_initial=True)
    strides = strides_of(variable.order)
    assert strides is not None
    if len(strides) > 1:
        axes = constants.symbol(constant(np.array([*strides, (0, 0)], np.uint32), "axes"), f"{stem}_axes")
    if quant:
        scales = constants.symbol(constant(quant.scales, "scales"), f"{stem}_scales")
    return StateEntry(
        parameter,
        stem,
        _members(slots, stem),
        moments=tuple(f"{stem}_{moment.name}" for moment in slots.moments),
        gradient=f"{stem}_{slots.accumulator.name}" if slots.accumulator else None,
        initial=initial,
        axes=axes,
        scales=scales,
        channels=len(quant.scales) if quant else 1,
        channel_stride=math.prod(tensor.shape[quant.axis + 1 :]) if quant and quant.axis is not None else 1,
        zero_point=quant.zero_points[0] if quant else 0,
    )
