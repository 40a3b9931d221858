"""`Model.op_digests` of a TFLite or Circle file. Devices keep them in flash, so their definition never changes."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from gradlet.formats.digests import digest
from gradlet.formats.tflite import sparse
from gradlet.formats.tflite.file import callees
from gradlet.formats.tflite.subgraph import ABSENT, Document, Operator, Subgraph
from gradlet.formats.tflite.tensors import extents
from gradlet.ir import Array, Shape, require

_MAX_DEPTH = 16


def op_digests(document: Document, input_values: Mapping[int, Array]) -> tuple[bytes, ...]:
    @cache
    def of_buffer(index: int) -> bytes:
        return digest(document.file.buffer(index))

    @cache
    def of_subgraph(index: int, depth: int) -> tuple[tuple[bytes, ...], bytes]:
        """The digests of its ops, and of the whole."""
        require(depth <= _MAX_DEPTH, "its subgraphs call each other in a cycle, or absurdly deep")
        graph = document.subgraph(index)
        values = {tensor: digest("input", k, _type(graph, tensor)) for k, tensor in enumerate(graph.inputs)}
        if index == 0:
            values |= {tensor: digest(values[tensor], data.tobytes()) for tensor, data in input_values.items()}
        values[ABSENT] = b""

        def value(tensor: int) -> bytes:
            if tensor not in values:
                kind, shape = _type(graph, tensor), _shape(graph, tensor)
                values[tensor] = digest("constant", kind, shape, of_buffer(graph.tensors[tensor].buffer))
                if sparsity := graph.tensors[tensor].sparsity:
                    where = sparse.positions(sparsity, graph.declared(tensor))
                    document.spend(nbytes=where.size)
                    values[tensor] = digest(values[tensor], where.astype("<i8").tobytes())
            return values[tensor]

        ops = []
        for operator in graph.operators:
            options = [
                digest(name, of_subgraph(setting, depth + 1)[1] if name.endswith("subgraphindex") else setting)
                for name, setting in _options(graph, operator)
            ]
            if operator.kind == "VAR_HANDLE":
                options += map(of_buffer, _first_values(graph, operator))
            types = [_type(graph, tensor) for tensor in operator.outputs + operator.intermediates]
            ops.append(digest(operator.kind, digest(*options), digest(*map(value, operator.inputs)), digest(*types)))
            values.update({tensor: digest("output", k, ops[-1]) for k, tensor in enumerate(operator.outputs)})
        return tuple(ops), digest(*map(value, graph.outputs))

    return of_subgraph(0, 0)[0]


def _first_values(graph: Subgraph, handle: Operator) -> Iterator[int]:
    """The buffers that initialise a variable, if the main graph only reads it."""
    document, variable = graph.document, graph.variable(handle.outputs[0]) if handle.outputs else None
    main = document.subgraph(0)
    for once in [] if variable in main.assignments else main.initialisers:
        document.spend(1)
        for start in map(document.subgraph, callees(once.options).values()):
            stored = start.assignments[variable].inputs[1:] if variable in start.assignments else ()
            yield from (start.tensors[start.unpacked_from(tensor)].buffer for tensor in stored)


def _options(graph: Subgraph, operator: Operator) -> list[tuple[str, Any]]:
    """Those that differ from the schema's default. Text is left out: it only ever names something."""
    given = vars(operator.options) if operator.options else {}
    defaults = vars(type(operator.options)()) if operator.options else {}
    found = {
        name.lower(): setting
        for name, setting in given.items()
        if not isinstance(setting, bytes) and not np.array_equal(setting, defaults[name])
    }
    if operator.kind == "RESHAPE" and operator.outputs:
        # Old files give the new shape nowhere else.
        found["outputshape"] = _shape(graph, operator.outputs[0])
    if operator.kind.startswith("CUSTOM") and operator.custom_options is not None:
        found["custom"] = operator.custom_options
    graph.document.spend(nbytes=sum(map(np.size, found.values())))
    return sorted(found.items())


def _shape(graph: Subgraph, tensor: int) -> Shape:
    return extents(graph.tensors[tensor].shape, graph.name(tensor))


def _type(graph: Subgraph, tensor: int) -> bytes:
    table = graph.tensors[tensor]
    quant = table.quantization
    if quant is None or quant.scale is None or not len(quant.scale):
        return digest(table.type)
    zero_points = () if quant.zeroPoint is None else quant.zeroPoint
    graph.document.spend(nbytes=len(quant.scale) + len(zero_points))
    return digest(table.type, quant.scale, zero_points, quant.quantizedDimension)
