"""Reads an ONNX file into the IR."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from onnx import GraphProto, NodeProto, ValueInfoProto

from gradlet.errors import GradletError
from gradlet.formats.inputs import Declared, fix_input_shapes, with_input_value
from gradlet.formats.onnx import dynamic, schemas, storage
from gradlet.formats.onnx.collapse import collapse_quantization
from gradlet.formats.onnx.digests import op_digests
from gradlet.formats.onnx.estimators import as_estimator
from gradlet.formats.onnx.partial import Unread
from gradlet.formats.onnx.quantize import declared_quantization
from gradlet.formats.onnx.schedule import schedule
from gradlet.formats.onnx.scope import Scope, Translation
from gradlet.formats.refusals import unsupported_ops
from gradlet.ir import Builder, Graph, Model, ReadOptions, Source, Tensor, check_size, require

_REMEDIES = {
    "ai.onnx.ml.Tree": "trees have no gradients to train by; fit an MLP or a linear model",
    "ai.onnx.ml.SVM": "a kernel SVM keeps its samples, and has no weights to train; fit LinearSVC, LinearSVR or an MLP",
    "com.microsoft.nchwc.": "they are laid out for one PC's processor; optimise with ORT_ENABLE_EXTENDED or less",
    **dict.fromkeys(
        dynamic.OPERATORS, "they are read only in the main graph, as onnxruntime's quantize_dynamic joins them"
    ),
}


def read_onnx(content: bytes, folder: Path, options: ReadOptions) -> Model:
    """`folder` is where external data may lie."""
    model = storage.parse(content)
    opset = schemas.opset_of(model)
    nodes = model.graph.node
    output_names = [output.name for output in model.graph.output]
    sources = tuple(Source(index, node.op_type, _name_of(node)) for index, node in enumerate(nodes))
    companions = storage.load_external_data(model, folder)
    fingerprint = storage.fingerprint(model, [nodes[index] for index in sorted(schedule(nodes, output_names))])
    dynamic.make_float(model.graph)
    order = schedule(nodes, output_names)
    translation = Translation(model)
    unsupported = {index: translation.unsupported(nodes[index]) for index in sorted(order)}
    if not options.skips_unsupported:
        _refuse([(sources[index], kind) for index, kinds in unsupported.items() for kind in kinds])

    scope, unread = Scope(translation, Builder(), opset, ChainMap()), Unread(nodes)

    def translate(indices: Iterable[int]) -> None:
        for index in indices:
            try:
                if cause := unread.cause(index):
                    raise GradletError(cause)
                _refuse([(sources[index], kind) for kind in unsupported[index]])
                _translate(scope, nodes[index], sources[index])
            except GradletError as error:
                if not options.skips_unsupported:
                    raise
                unread.add(index, str(error))

    scope.define_initializers(model.graph)
    # Constants come first, since an input takes its quantisation from those that dequantise it.
    translate(index for index in order if nodes[index].op_type == "Constant")
    given = _inputs(model.graph, scope, options)
    translate(index for index in order if nodes[index].op_type != "Constant")
    ends = unread.outputs(output_names, scope)
    outputs = [_output(scope, name) for name in ends]

    inputs = [tensor for tensor in given if tensor.data is None]
    graph, stand_ins = collapse_quantization(scope.builder.graph(inputs, outputs).pruned())
    computed = {name: scope.values.get(name) for name in (*ends, *(n for k in order for n in nodes[k].output))}
    named = {name: stand_ins.get(t, t) for name, t in computed.items() if name and isinstance(t, Tensor)}
    named.update(zip(ends, graph.outputs, strict=True))
    graph, named = _with_names(graph, named)
    read = Model(
        graph,
        sources,
        (*output_names, *ends[len(output_names) :]),
        named,
        fingerprint,
        companions=companions,
        op_digests=op_digests(model, opset),
        constant_inputs=tuple(position for position, tensor in enumerate(given) if tensor.data is not None),
        unread=dict(sorted(unread.refusals.items())),
        options=options,
    )
    return as_estimator(read, model)


def _name_of(node: NodeProto) -> str:
    return node.name or next(iter(node.output), "")


def _refuse(findings: Sequence[tuple[Source, str]]) -> None:
    for start, remedy in _REMEDIES.items():
        if any(kind.startswith(start) for _, kind in findings):
            raise unsupported_ops(findings, remedy)
    if findings:
        raise unsupported_ops(findings)


def _translate(scope: Scope, node: NodeProto, source: Source) -> None:
    scope.builder.source = source
    scope.translation.enter(source.index, node)
    try:
        scope.translate(node)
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
        tensor = replace(tensor, quant=declared_quantization(tensor, graph, scope.values))
        inputs.append(with_input_value(tensor, options))
        scope.values[name] = inputs[-1]
    return inputs


def _declared_shape(entry: ValueInfoProto) -> Declared:
    require(entry.type.HasField("tensor_type"), f"input {entry.name!r} is not a tensor; export it as one")
    if not entry.type.tensor_type.HasField("shape"):
        return None
    dimensions = entry.type.tensor_type.shape.dim
    return [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in dimensions]


def _output(scope: Scope, name: str) -> Tensor:
    unknown = f"no supported op computes the output {name!r}; export the model without it"
    require(scope.values.get(name), unknown)
    return scope.result(name)


def _with_names(graph: Graph, named: Mapping[str, Tensor]) -> tuple[Graph, dict[str, Tensor]]:
    """Gives each computed tensor the first of its names, and forgets the names of tensors that are gone."""
    producers = graph.producers()
    renamed = {t: replace(t, name=name) for name, t in reversed(list(named.items())) if t in producers}
    graph = graph.reading(renamed)
    nodes = tuple(replace(node, outputs=tuple(renamed.get(t, t) for t in node.outputs)) for node in graph.nodes)
    return replace(graph, nodes=nodes), {name: renamed[tensor] for name, tensor in named.items() if tensor in renamed}
