"""Filling in the manifest."""

from collections.abc import Sequence

from gradlet.artifact.folder import SOURCE
from gradlet.artifact.manifest import FOLDER_FORMAT, Manifest, Memory, ParameterEntry, Port
from gradlet.ir import Model, Tensor
from gradlet.memory.plan import Plan
from gradlet.targets.cores import TARGETS
from gradlet.train.programs import Design
from gradlet.version import __version__


def manifest_of(design: Design, plan: Plan, parameters: Sequence[ParameterEntry]) -> Manifest:
    """Without what the extensions add."""
    job, target = design.job, TARGETS[design.recipe.target]
    inputs, outputs = ports_of(job.model)
    return Manifest(
        format=FOLDER_FORMAT,
        version=__version__,
        name=design.recipe.name,
        target=target.name,
        cflags=list(target.cflags),
        inputs=[port.as_entry() for port in inputs],
        outputs=[port.as_entry() for port in outputs],
        targets=[term.target.as_entry() for term in job.terms if term.target],
        losses=[{"name": term.name, "kind": str(term.spec.kind)} for term in job.terms],
        parameters=parameters,
        dropout={str(op): rate for op, rate in job.dropout.items()},
        memory=memory_of(plan),
        model=f"{SOURCE}/model{job.model.suffix}",
        files=[],
    )


def ports_of(model: Model) -> tuple[list[Port], list[Port]]:
    """Its inputs and its outputs."""
    inputs = [port_of(tensor.name, tensor) for tensor in model.graph.inputs]
    return inputs, list(map(port_of, model.output_names, model.graph.outputs))


def memory_of(plan: Plan) -> Memory:
    return Memory(
        state_bytes=plan.state_bytes,
        arena_bytes=plan.arena_bytes,
        stack_bytes=plan.stack_bytes,
        lower_bound_bytes=plan.lower_bound_bytes,
    )


def port_of(name: str, tensor: Tensor) -> Port:
    return Port(name, tensor.shape, tensor.dtype, *(tensor.encoding or ()))
