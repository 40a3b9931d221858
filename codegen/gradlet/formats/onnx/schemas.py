"""Checking nodes against the standard's schemas, so that translators meet only what the standard allows."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from onnx import FunctionProto, ModelProto, NodeProto, OperatorSetIdProto, TypeProto, defs, helper

from gradlet.formats.onnx import contrib
from gradlet.formats.onnx.storage import ML_DOMAIN
from gradlet.ir import InvalidGraph, Tensor, require

STANDARD_DOMAINS = ("", "ai.onnx")
OLDEST_OPSET = 7
_FIRST_WITH_16_BITS = 21
NEWEST_KNOWN_VERSION = 29
"""An op that was redefined later than this may have attributes that its translator would miss."""


def standard_opset(imports: Iterable[OperatorSetIdProto]) -> int | None:
    return next((entry.version for entry in imports if entry.domain in STANDARD_DOMAINS), None)


def opset_of(model: ModelProto) -> int:
    """skl2onnx names the oldest opset that has a file's standard ops, if there are any."""
    opset = standard_opset(model.opset_import)
    if (opset or 0) < OLDEST_OPSET and all(n.domain == ML_DOMAIN or n.op_type == "Identity" for n in model.graph.node):
        opset = OLDEST_OPSET if any(node.domain == ML_DOMAIN for node in model.graph.node) else opset
    return check_opset(opset)


def kind_of(node: NodeProto) -> str:
    """Its key in the registry."""
    return str(node.op_type) if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


def check_opset(opset: int | None) -> int:
    if opset is None:
        raise InvalidGraph("it names no standard opset, so it is cut short or has no standard ops; export it again")
    newest = defs.onnx_opset_version()
    remedy = "export it with one of those" + (", or upgrade the onnx package" if opset > newest else "")
    require(OLDEST_OPSET <= opset <= newest, f"its opset {opset} is outside {OLDEST_OPSET} to {newest}; {remedy}")
    return opset


@cache
def schema_of(op_type: str, opset: int) -> defs.OpSchema:
    if op_type.startswith(f"{ML_DOMAIN}."):
        return defs.get_schema(op_type.removeprefix(f"{ML_DOMAIN}."), 1, ML_DOMAIN)
    try:
        schema = defs.get_schema(op_type, opset)
    except defs.SchemaError:
        raise InvalidGraph(f"opset {opset} has no {op_type}; export the model again") from None
    newer = f"{op_type} as of opset {schema.since_version} is not supported; export with opset {NEWEST_KNOWN_VERSION}"
    require(schema.since_version <= NEWEST_KNOWN_VERSION, newer)
    return schema


def check_node(node: NodeProto, opset: int, inputs: Sequence[Tensor | None]) -> int:
    """Returns the opset that last changed its op."""
    kind = kind_of(node)
    if kind in contrib.SIGNATURES:
        contrib.check_node(node, kind)
        return 1
    schema = schema_of(node.op_type, _FIRST_WITH_16_BITS) if kind in contrib.AS_STANDARD else schema_of(kind, opset)
    require(schema.min_input <= len(inputs) <= schema.max_input, f"it cannot have {len(inputs)} inputs")
    require(schema.min_output <= len(node.output) <= schema.max_output, f"it cannot have {len(node.output)} outputs")
    declared, given = schema.attributes, {attribute.name: attribute for attribute in node.attribute}
    for name, attribute in given.items():
        require(name in declared, f"it has the unknown attribute {name!r}")
        fits = attribute.type == declared[name].type.value and not attribute.ref_attr_name  # type: ignore[attr-defined]
        require(fits, f"its attribute {name!r} has the wrong type")
    for name, formal in declared.items():
        require(name in given or not formal.required, f"its attribute {name!r} is missing")
    formals = schema.inputs
    bound: dict[str, str] = {}
    for slot, tensor in enumerate(inputs):
        parameter = formals[min(slot, len(formals) - 1)]
        if tensor is None:
            require(parameter.option == defs.OpSchema.FormalParameterOption.Optional, f"its input {slot} is missing")
        elif not tensor.quant and parameter.is_homogeneous:
            allowed = f"tensor({tensor.dtype.replace('float32', 'float')})" in parameter.types
            consistent = bound.setdefault(parameter.type_str, tensor.dtype) == tensor.dtype
            require(allowed and consistent, f"its input {slot} cannot be {tensor.dtype}")
    return int(schema.since_version)


def defining_function(node: NodeProto, opset: int, inputs: Sequence[Tensor | None]) -> FunctionProto:
    """The standard's definition of an op in terms of others, with the op's default attributes."""
    schema = schema_of(node.op_type, opset)
    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions  # type: ignore[attr-defined]
    require(versions, f"it has no definition in opset {opset}; export with a newer one")
    version = max((each for each in versions if each <= opset), default=min(versions))
    if schema.has_context_dependent_function:  # type: ignore[attr-defined]
        types = [_type_of(tensor).SerializeToString() for tensor in inputs]
        body = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)  # type: ignore[attr-defined]
    else:
        body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    function: FunctionProto = FunctionProto.FromString(body)
    require(function.node, "the standard does not define it for these inputs and attributes")
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    return function


def _type_of(tensor: Tensor | None) -> TypeProto:
    if tensor is None:
        return TypeProto()
    dtype = np.dtype("float32" if tensor.is_real else tensor.dtype)
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), tensor.shape)
