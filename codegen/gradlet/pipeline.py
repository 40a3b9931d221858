"""The compiler's stages, in order. Each takes the typed result of those before it; docs/architecture.md draws them.

read → select → simplify → differentiate → fuse → lower → schedule → place → link → emit
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

from gradlet.artifact.folder import write_folder
from gradlet.emit.folder import render_folder
from gradlet.formats import read_model
from gradlet.ir import Graph, Model, Tensor
from gradlet.ir.check import check
from gradlet.kernels.legalize import Lowered, legalize
from gradlet.link.extensions import overheads
from gradlet.link.extensions.time_slices import fits_slices, should_pause
from gradlet.link.linker import link_module
from gradlet.link.module import Module
from gradlet.memory.plan import Plan, TooLittleRam, plan_memory
from gradlet.passes.activations import fuse_biases
from gradlet.passes.cells import fuse_cells, single_cells
from gradlet.passes.constant_channels import drop_constant_channels
from gradlet.passes.density import mark_densities
from gradlet.passes.epilogues import fuse_epilogues
from gradlet.passes.joins import join_pads
from gradlet.passes.layout import settle_layout
from gradlet.passes.open_loop import is_recurrence
from gradlet.passes.recurrences import mark_projections, shorten_recurrences
from gradlet.passes.saved import save_less
from gradlet.recipe.methods import read_carry
from gradlet.recipe.resolve import read_options, resolve
from gradlet.recipe.settings import Recipe
from gradlet.schedule.scheduler import Scheduler
from gradlet.select.job import Job, select_job
from gradlet.select.variables import Variable, lift
from gradlet.targets.cores import TARGETS, Target
from gradlet.train.programs import Design, build_programs
from gradlet.train.state import plan_state
from gradlet.train.statistics import plan_statistics


class Recurrence(Enum):
    """The ways to run recurrent layers, from the quickest to the smallest. All give the same bits."""

    SAVED = auto()
    RECOMPUTED = auto()
    UNFUSED = auto()


def compile_model(path: Path, recipe: Mapping[str, Any], options: Mapping[str, Any], out: Path) -> Module:
    compiled = design(select(*read(path, recipe, options)))
    module = link(compiled, place(compiled), path)
    write_folder(out, emit(module))
    return module


def read(path: Path, recipe: Mapping[str, Any], options: Mapping[str, Any]) -> tuple[Model, Recipe]:
    """The file as a graph of primitives, and the settings with every default filled in."""
    model = read_model(path, read_options(recipe, options), read_carry(options.get("carry", recipe.get("carry"))))
    return model, resolve(model, path.stem, recipe, options)


def select(model: Model, recipe: Recipe) -> Job:
    """What learns, by which loss and which optimizer."""
    return select_job(model, recipe)


def simplify(job: Job) -> tuple[Graph, list[Variable]]:
    """The graph without needless transposes and separate bias adds, and with its variables as inputs."""
    graph = check(settle_layout(check(job.graph)))
    network, variables = lift(check(fuse_biases(graph)), job.variables)
    return check(network), variables


def differentiate(job: Job, network: Graph, variables: Sequence[Variable]) -> Design:
    """The state, and a program for each thing that the C can be asked to do. NumPy can run these."""
    state = plan_state(variables, job.recipe, plan_statistics(job))
    return Design(job, state, *build_programs(job, network, state))


def design(job: Job) -> Design:
    """The two stages above, which are all that the NumPy reference needs."""
    return differentiate(job, *simplify(job))


def fuse(graph: Graph, target: Target, recurrence: Recurrence) -> tuple[Graph, dict[Tensor, Tensor]]:
    """A program that keeps masks in place of activations, and whose small steps are epilogues or cells."""
    graph, stand_ins = save_less(graph)
    if recurrence is not Recurrence.UNFUSED and _recurs(graph):
        graph = join_pads(graph)
    graph = mark_projections(fuse_epilogues(mark_densities(graph)))
    if recurrence is Recurrence.SAVED:
        graph = shorten_recurrences(graph)
    if recurrence is Recurrence.UNFUSED:
        return check(single_cells(graph)), stand_ins
    # On a scalar FPU, a loop with two activations would not fit a flash cache.
    return check(fuse_cells(graph, one_activation_each=target.isa.float_lanes == 1)), stand_ins


def _recurs(graph: Graph) -> bool:
    return any(map(is_recurrence, graph.walk()))


def lower(graph: Graph, target: Target) -> Lowered:
    """A kernel for each node."""
    return legalize(graph, target)


def schedule(
    design: Design,
    program: str,
    recurrence: Recurrence = Recurrence.UNFUSED,
    is_frugal: bool = False,
    pauses: bool = False,
) -> Scheduler:
    """One program, fused, lowered and put in order. The scheduler can then trade work for room."""
    target = TARGETS[design.recipe.target]
    target = replace(target, isa=replace(target.isa, is_frugal=is_frugal, pauses=pauses))
    graph = drop_constant_channels(design.programs[program].graph, design.state.tensors())
    graph, stand_ins = fuse(graph, target, recurrence)
    return Scheduler(lower(graph, target), stand_ins, design.state, target)


def place(design: Design) -> Plan:
    """An address for every buffer. Under `ram`, it asks the schedulers for lower peaks until all fits.

    The last resort, also for short time slices, is slower kernels that give the same bits. After that, a solver
    loses the few words in which it pauses between time slices.
    """
    has_choice = any(_recurs(program.graph) for program in design.programs.values())
    ways = [(recurrence, False) for recurrence in (Recurrence if has_choice else [Recurrence.UNFUSED])]
    ways.append((Recurrence.UNFUSED, True))
    refusals = []
    for pauses, (recurrence, is_frugal) in itertools.product((True, False) if should_pause(design) else (False,), ways):
        schedulers = {program: schedule(design, program, recurrence, is_frugal, pauses) for program in design.programs}
        kernels = schedulers["train"].lowered.kernels.values() if "train" in schedulers else ()
        if not is_frugal and not fits_slices(design, kernels):
            continue
        try:
            return plan_memory(schedulers, design.state, overheads(design), design.recipe.ram)
        except TooLittleRam as refusal:
            refusals.append(refusal)
    raise min(refusals, key=lambda refusal: refusal.smallest)


def link(design: Design, plan: Plan, path: Path) -> Module:
    """Names for everything, and the data of the optional parts. Nothing is left to decide after this."""
    return link_module(design, plan, path)


def emit(module: Module) -> dict[str, bytes]:
    """Every file of the output folder."""
    return render_folder(module)
