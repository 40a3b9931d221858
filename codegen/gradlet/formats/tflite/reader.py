"""Reads TFLite and Circle files."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gradlet.errors import GradletError
from gradlet.formats.inputs import Declared, fix_input_shapes
from gradlet.formats.tflite import loops, metadata
from gradlet.formats.tflite.digests import op_digests
from gradlet.formats.tflite.file import parse
from gradlet.formats.tflite.operators import OPERATORS
from gradlet.formats.tflite.scope import Scope, check_computable
from gradlet.formats.tflite.subgraph import Document, Operator, Subgraph
from gradlet.formats.tflite.tensors import extents
from gradlet.ir import Builder, Model, ReadOptions, Tensor, check_size, require

_SHOWN_PER_KIND = 8
_SUBGRAPH_FIELDS = ("condSubgraphIndex", "bodySubgraphIndex", "decompositionSubgraphIndex", "initSubgraphIndex")


def read_tflite(content: bytes, options: ReadOptions) -> Model:
    file = parse(content)
    main = Document(file).subgraph(0)
    require(main.inputs and main.outputs, "the graph has no inputs or no outputs")
    _refuse_unsupported(main)
    inputs = _inputs(main, options)
    scope = Scope(main, Builder(), OPERATORS, dict(zip(main.inputs, inputs, strict=True)))
    scope.run(main.operators)
    outputs = [scope.result(tensor) for tensor in main.outputs]
    return Model(
        graph=scope.builder.graph(inputs, outputs),
        ops=tuple(map(main.source, main.operators)),
        output_names=tuple(map(main.name, main.outputs)),
        named={main.name(tensor): x for tensor, x in scope.values.items() if isinstance(x, Tensor) and x.data is None},
        fingerprint=file.fingerprint(),
        defaults=_defaults(main, scope.builder),
        op_digests=op_digests(main.document),
        options=options,
    )


def _defaults(main: Subgraph, builder: Builder) -> dict[str, Any]:
    content = main.document.file.metadata(metadata.NAME)
    if content is None:
        return {}
    weighted = {node.source.index for node in builder.nodes if node.source and any(x.origin for x in node.inputs)}
    return metadata.training_defaults(content, len(main.operators), weighted, len(main.outputs))


def _inputs(main: Subgraph, options: ReadOptions) -> list[Tensor]:
    declared: dict[str, Declared] = {}
    for tensor in main.inputs:
        name = main.name(tensor)
        while name in declared:
            name += f"_{tensor}"
        shape = extents(main.tensors[tensor].shapeSignature, name) or main.declared(tensor).shape
        declared[name] = [None if extent == -1 else extent for extent in shape]
    fixed = zip(main.inputs, fix_input_shapes(declared, options).items(), strict=True)
    inputs = [replace(main.declared(tensor), name=name, shape=shape) for tensor, (name, shape) in fixed]
    for x in inputs:
        check_size(x)
        check_computable(x)
        require(x.size, f"input {x.name!r} has the empty shape {list(x.shape)}")
    return inputs


def _refuse_unsupported(main: Subgraph) -> None:
    places: defaultdict[str, list[str]] = defaultdict(list)
    for operator in main.operators:
        place = f"op {operator.index} {main.source(operator).name!r}"
        if operator.kind not in OPERATORS:
            places[operator.kind].append(place)
        for kind in dict.fromkeys(_kinds_inside(main.document, operator)):
            if kind not in OPERATORS and kind not in loops.INSIDE_ONLY:
                places[kind].append(f"inside {place}")
    if not places:
        return
    lines = []
    for kind, found in places.items():
        more = f" and {len(found) - _SHOWN_PER_KIND} more" if len(found) > _SHOWN_PER_KIND else ""
        lines.append(f"  {kind}: {', '.join(found[:_SHOWN_PER_KIND])}{more}")
    remedy = "export the model without them, or cut it before them and do that work in the firmware"
    if any("FlexTensorList" in kind for kind in places):
        remedy = "for a recurrent layer, export with a fixed batch size and length, and without SELECT_TF_OPS"
    raise GradletError("\n".join([f"these ops are not supported; {remedy}:", *lines]))


def _kinds_inside(document: Document, operator: Operator) -> Iterator[str]:
    pending, seen = [operator], {0}
    while pending:
        options = pending.pop().options
        for index in sorted({getattr(options, field, 0) for field in _SUBGRAPH_FIELDS} - seen):
            seen.add(index)
            inner = document.subgraph(index).operators
            document.spend(len(inner))
            pending += inner
            yield from (each.kind for each in inner)
