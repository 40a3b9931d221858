"""Reads TFLite and Circle files."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from gradlet.formats.inputs import Declared, fix_input_shapes, with_input_value
from gradlet.formats.refusals import unsupported_ops
from gradlet.formats.tflite import loops, metadata, signatures
from gradlet.formats.tflite.digests import op_digests
from gradlet.formats.tflite.file import callees
from gradlet.formats.tflite.operators import OPERATORS
from gradlet.formats.tflite.partial import read_partly
from gradlet.formats.tflite.scope import Scope, check_computable
from gradlet.formats.tflite.subgraph import Document, Operator, Subgraph
from gradlet.formats.tflite.tensors import extents
from gradlet.ir import Builder, Model, ReadOptions, Tensor, check_size, require

_Setting = TypeVar("_Setting")


def read_tflite(content: bytes, options: ReadOptions) -> Model:
    file, signature = signatures.open_signature(content, options.signature)
    main = Document(file).subgraph(0)
    require(main.inputs and main.outputs, "the graph has no inputs or no outputs")
    unsupported = {op: [(main.source(op), kind) for kind in _unsupported(main.document, op)] for op in main.operators}
    if any(unsupported.values()) and not options.skips_unsupported:
        raise unsupported_ops(finding for findings in unsupported.values() for finding in findings)
    inputs = dict(zip(main.inputs, _inputs(main, options), strict=True))
    if options.skips_unsupported:
        refused = {op.index: str(unsupported_ops(findings)) for op, findings in unsupported.items() if findings}
        scope, outputs, unread = read_partly(main, inputs, refused)
    else:
        scope, outputs, unread = Scope(main, Builder(), OPERATORS, dict(inputs)), list(main.outputs), {}
        scope.run(main.operators)
    results = [scope.result(tensor) for tensor in outputs]
    computed = {tensor: x for tensor, x in scope.values.items() if isinstance(x, Tensor) and not main.is_list(tensor)}
    return Model(
        graph=scope.builder.graph([x for x in inputs.values() if x.data is None], results),
        ops=tuple(map(main.source, main.operators)),
        output_names=tuple(map(main.name, outputs)),
        named={main.name(tensor): x for tensor, x in computed.items() if x.data is None},
        fingerprint=signatures.fingerprint(file, file.main),
        defaults={} if file.main else _defaults(main, scope.builder),
        op_digests=op_digests(main.document, {tensor: x.data for tensor, x in inputs.items() if x.data is not None}),
        constant_inputs=tuple(position for position, x in enumerate(inputs.values()) if x.data is not None),
        unread=unread,
        options=replace(options, signature=signature),
        notes=tuple(_on_signature(main, signature) if options.signature is None else ()),
    )


def _on_signature(main: Subgraph, taken: str | None) -> Iterator[str]:
    if taken is not None:
        others = " or ".join(name for name in signatures.signatures(main.document.file) if name != taken)
        yield f"this is the file's signature {taken!r}; for another, give --signature {others}"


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
    names, aliases = dict(zip(main.inputs, declared, strict=True)), signatures.input_aliases(main.document.file)

    def by_tensor_name(given: Mapping[str, _Setting]) -> dict[str, _Setting]:
        return {key if key in declared else names.get(aliases.get(key, -1), key): each for key, each in given.items()}

    options = ReadOptions(by_tensor_name(options.input_shapes), by_tensor_name(options.input_values))
    fixed = zip(main.inputs, fix_input_shapes(declared, options).items(), strict=True)
    inputs = [replace(main.declared(tensor), name=name, shape=shape) for tensor, (name, shape) in fixed]
    for x in inputs:
        check_size(x)
        check_computable(x)
        require(x.size, f"input {x.name!r} has the empty shape {list(x.shape)}")
    require(len(options.input_values) < len(inputs), "--input-value takes every input; leave one for the samples")
    return [with_input_value(x, options) for x in inputs]


def _unsupported(document: Document, operator: Operator) -> Iterator[str]:
    """The kinds of the op, or of those in its subgraphs, that cannot be read."""
    if operator.kind not in OPERATORS:
        yield operator.kind
    pending, seen = [operator], {0}
    while pending:
        for index in sorted(set(callees(pending.pop().options).values()) - seen):
            seen.add(index)
            inner = document.subgraph(index).operators
            document.spend(len(inner))
            pending += inner
            for kind in (each.kind for each in inner):
                changes_state = kind == "ASSIGN_VARIABLE" and operator.kind != "CALL_ONCE"
                if changes_state or (kind not in OPERATORS and kind not in loops.INSIDE_ONLY):
                    yield kind
