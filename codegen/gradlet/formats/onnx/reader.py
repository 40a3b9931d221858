"""Reads an ONNX file into the IR."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from onnx import GraphProto, NodeProto, ValueInfoProto

from gradlet.errors import GradletError
from gradlet.formats.inputs import Declared, fix_input_shapes
from gradlet.formats.onnx import schemas, storage
from gradlet.formats.onnx.collapse import collapse_quantization
from gradlet.formats.onnx.digests import op_digests
from gradlet.formats.onnx.quantize import declared_quantization
from gradlet.formats.onnx.schedule import schedule
from gradlet.formats.onnx.scope import Scope, Translation
from gradlet.ir import Builder, Graph, Model, ReadOptions, Source, Tensor, check_size, require

_MAX_LISTED = 40


def read_onnx(content: bytes, folder: Path, options: ReadOptions) -> Model:
    """`folder` is where external data may lie."""
    model = storage.parse(content)
    opset = schemas.check_opset(schemas.standard_opset(model.opset_import))
    nodes = list(model.graph.node)
    output_names = tuple(output.name for output in model.graph.output)
    sources = tuple(Source(index, node.op_type, _name_of(node)) for index, node in enumerate(nodes))
    order = schedule(nodes, output_names)
    translation = Translation(model)
    _refuse_unsupported([(sources[index], translation.unsupported(nodes[index])) for index in sorted(order)])
    companions = storage.load_external_data(model, folder)
    fingerprint = storage.fingerprint(model)

    scope = Scope(translation, Builder(), opset, ChainMap())
    scope.define_initializers(model.graph)
    # Constants come first, since an input takes its quantisation from those that dequantise it.
    _translate(scope, nodes, [sources[index] for index in order if nodes[index].op_type == "Constant"])
    inputs = _inputs(model.graph, scope, options)
    _translate(scope, nodes, [sources[index] for index in order if nodes[index].op_type != "Constant"])
    outputs = [_output(scope, declared) for declared in model.graph.output]

    graph, stand_ins = collapse_quantization(scope.builder.graph(inputs, outputs).pruned())
    computed = {name: scope.values.get(name) for name in (*output_names, *(n for k in order for n in nodes[k].output))}
    named = {name: stand_ins.get(t, t) for name, t in computed.items() if name and isinstance(t, Tensor)}
    named.update(zip(output_names, graph.outputs, strict=True))
    graph, named = _with_names(graph, named)
    digests = op_digests(model, opset)
    return Model(
        graph, sources, output_names, named, fingerprint, companions=companions, op_digests=digests, options=options
    )


def _name_of(node: NodeProto) -> str:
    return node.name or next(iter(node.output), "")


def _refuse_unsupported(findings: Sequence[tuple[Source, list[str]]]) -> None:
    places: dict[str, list[str]] = {}
    for source, kinds in findings:
        for kind in kinds:
            where = places.setdefault(kind, [])
            if len(where) <= _MAX_LISTED:
                where.append(f"op {source.index} {source.name!r}" if len(where) < _MAX_LISTED else "...")
    if places:
        listed = "; ".join(f"{kind} ({', '.join(where)})" for kind, where in places.items())
        quantized = any("QLinear" in kind or "Integer" in kind for kind in places)
        remedy = "quantise it statically in the QDQ format" if quantized else "export the model without them"
        raise GradletError(f"unsupported ops: {listed}; {remedy}")


def _translate(scope: Scope, nodes: Sequence[NodeProto], sources: Sequence[Source]) -> None:
    for source in sources:
        scope.builder.source = source
        scope.translation.enter(source.index, nodes[source.index])
        try:
            scope.translate(nodes[source.index])
        except GradletError as error:
            raise GradletError(f"{source} {source.name!r}: {error}") from error


def _inputs(graph: GraphProto, scope: Scope, options: ReadOptions) -> list[Tensor]:
    # Older files list their initializers among the inputs too.
    entries = {entry.name: entry for entry in graph.input if entry.name not in scope.values}
    shapes = fix_input_shapes({name: _declared_shape(entry) for name, entry in entries.items()}, options)
    inputs = []
    for name, entry in entries.items():
        tensor = Tensor(name, tuple(shapes[name]), storage.dtype_of(entry.type.tensor_type.elem_type))
        check_size(tensor)
        inputs.append(replace(tensor, quant=declared_quantization(tensor, graph, scope.values)))
        scope.values[name] = inputs[-1]
    return inputs


def _declared_shape(entry: ValueInfoProto) -> Declared:
    require(entry.type.HasField("tensor_type"), f"input {entry.name!r} is not a tensor; export it as one")
    if not entry.type.tensor_type.HasField("shape"):
        return None
    dimensions = entry.type.tensor_type.shape.dim
    return [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in dimensions]


def _output(scope: Scope, declared: ValueInfoProto) -> Tensor:
    unknown = f"no supported op computes the output {declared.name!r}; export the model without it"
    require(scope.values.get(declared.name), unknown)
    return scope.result(declared.name)


def _with_names(graph: Graph, named: Mapping[str, Tensor]) -> tuple[Graph, dict[str, Tensor]]:
    """Gives each computed tensor the first of its names, and forgets the names of tensors that are gone."""
    producers = graph.producers()
    renamed = {t: replace(t, name=name) for name, t in reversed(list(named.items())) if t in producers}
    graph = graph.reading(renamed)
    nodes = tuple(replace(node, outputs=tuple(renamed.get(t, t) for t in node.outputs)) for node in graph.nodes)
    return replace(graph, nodes=nodes), {name: renamed[tensor] for name, tensor in named.items() if tensor in renamed}
