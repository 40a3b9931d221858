"""manifest.json: what a build system or a script needs to know about a folder."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from gradlet.artifact.folder import FORMAT
from gradlet.artifact.port import Port
from gradlet.ir import Tensor
from gradlet.link.module import Module
from gradlet.memory.plan import Plan
from gradlet.train.design import Design
from gradlet.version import __version__


def manifest_of(unit: Module) -> dict[str, Any]:
    job = unit.design.job
    return {
        "format": FORMAT,
        "version": __version__,
        "name": unit.name,
        "target": unit.target.name,
        "cflags": list(unit.target.cflags),
        **interface_of(unit.design),
        "targets": _entries([term.target for term in job.terms if term.target]),
        "losses": [{"name": term.name, "kind": term.spec.kind} for term in job.terms],
        "parameters": [
            {
                "name": entry.slots.variable.name,
                "shape": list(entry.slots.variable.shape),
                "offset": entry.offset,
                "size": entry.slots.variable.tensor.size,
                "trained": entry.slots.variable.optimizer is not None,
            }
            for entry in unit.entries
        ],
        "memory": memory_of(unit.plan),
    }


def interface_of(design: Design) -> dict[str, Any]:
    model = design.job.model
    return {
        "inputs": _entries(input_ports(design)),
        "outputs": _entries(list(map(_port, model.output_names, model.graph.outputs))),
    }


def input_ports(design: Design) -> tuple[Port, ...]:
    return tuple(_port(tensor.name, tensor) for tensor in design.job.model.graph.inputs)


def memory_of(plan: Plan) -> dict[str, int]:
    return {key: getattr(plan, key) for key in ("state_bytes", "arena_bytes", "stack_bytes", "lower_bound_bytes")}


def _port(name: str, tensor: Tensor) -> Port:
    if tensor.quant:
        return Port(name, tensor.shape, tensor.dtype, tensor.quant.scales[0], tensor.quant.zero_points[0])
    return Port(name, tensor.shape, tensor.dtype)


def _entries(ports: Sequence[Port]) -> list[dict[str, Any]]:
    return [{key: value for key, value in asdict(port).items() if value is not None} for port in ports]
