"""manifest.json: what a build system or a script needs to know about a folder."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from gradlet.emit.unit import Unit
from gradlet.folder import FORMAT
from gradlet.ir import Tensor
from gradlet.memory.plan import Plan
from gradlet.port import Port
from gradlet.training.design import Design
from gradlet.version import __version__


def manifest_of(unit: Unit) -> dict[str, Any]:
    choice = unit.design.choice
    return {
        "format": FORMAT,
        "version": __version__,
        "name": unit.name,
        "target": unit.target.name,
        "cflags": list(unit.target.cflags),
        **interface_of(unit.design),
        "targets": _entries([term.target for term in choice.terms if term.target]),
        "losses": [{"name": term.name, "kind": term.spec.kind} for term in choice.terms],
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
    model = design.choice.model
    return {
        "inputs": _entries(input_ports(design)),
        "outputs": _entries(list(map(_port, model.output_names, model.graph.outputs))),
    }


def input_ports(design: Design) -> tuple[Port, ...]:
    return tuple(_port(tensor.name, tensor) for tensor in design.choice.model.graph.inputs)


def memory_of(plan: Plan) -> dict[str, int]:
    return {key: getattr(plan, key) for key in ("state_bytes", "arena_bytes", "stack_bytes", "lower_bound_bytes")}


def _port(name: str, tensor: Tensor) -> Port:
    if tensor.quant:
        return Port(name, tensor.shape, tensor.dtype, tensor.quant.scales[0], tensor.quant.zero_points[0])
    return Port(name, tensor.shape, tensor.dtype)


def _entries(ports: Sequence[Port]) -> list[dict[str, Any]]:
    return [{key: value for key, value in asdict(port).items() if value is not None} for port in ports]
