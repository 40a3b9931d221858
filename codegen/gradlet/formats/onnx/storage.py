"""How an ONNX file stores things: parsing, element types, constants and external data."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path, PurePosixPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

from gradlet.errors import GradletError
from gradlet.formats.digests import digest
from gradlet.ir import Array, Tensor, check_size, limits, require

ML_DOMAIN = "ai.onnx.ml"
REAL_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
_PLAIN_TYPES = ("BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64")
_DAMAGED = "it is damaged, or not an ONNX, TFLite or Circle model; export or download it again"


def parse(content: bytes) -> ModelProto:
    try:
        model = onnx.load_model_from_string(content)
    except (DecodeError, UnicodeDecodeError):
        raise GradletError(_DAMAGED) from None
    # Protobuf hands over text that is not UTF-8 as bytes.
    if not model.graph.output or not all(isinstance(name, str) for name in _names(model)):
        raise GradletError(_DAMAGED)
    require(len(model.graph.node) <= limits.MAX_NODES, f"the graph has more than {limits.MAX_NODES:,} nodes")
    return model


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH]


def dtype_of(element_type: int) -> str:
    if element_type in REAL_TYPES:
        return "float32"
    known = element_type in TensorProto.DataType.values()
    name: str = TensorProto.DataType.Name(element_type) if known else str(element_type)
    require(name in _PLAIN_TYPES, f"the element type {name} is not supported; export it as float32")
    return name.lower()


def decode(proto: TensorProto, name: str) -> Tensor:
    with np.errstate(all="ignore"):
        data = stored_array(proto).astype(dtype_of(proto.data_type), copy=False)
    return Tensor(name, data.shape, data.dtype.name, data=data)


def constant_of(node: NodeProto) -> TensorProto:
    """The value of a Constant node, whichever attribute holds it."""
    require(len(node.attribute) == 1, "a Constant must have one value")
    attribute = node.attribute[0]
    proto: TensorProto = attribute.t
    if attribute.type == AttributeProto.TENSOR:
        return proto
    floats, integers = (AttributeProto.FLOAT, AttributeProto.FLOATS), (AttributeProto.INT, AttributeProto.INTS)
    require(attribute.type in floats + integers, f"a Constant with {attribute.name} is not supported")
    dtype = np.float32 if attribute.type in floats else np.int64
    return numpy_helper.from_array(np.array(onnx.helper.get_attribute_value(attribute), dtype))


def canonical_bytes(proto: TensorProto) -> bytes:
    """A constant's type, shape and little-endian elements, however the file encodes them."""
    if proto.data_type == TensorProto.STRING:
        return digest(list(proto.dims), *proto.string_data)
    array = stored_array(proto)
    header = np.array([proto.data_type, array.ndim, *array.shape], "<i8").tobytes()
    return header + np.ascontiguousarray(array).view(f"u{array.itemsize}").astype(f"<u{array.itemsize}").tobytes()


def fingerprint(model: ModelProto, needed: Iterable[NodeProto]) -> bytes:
    """`needed` are the nodes that lead to an output."""
    total = hashlib.sha256()
    for proto in _constants(model):
        total.update(canonical_bytes(proto))
    for attribute in (each for node in needed if node.domain == ML_DOMAIN for each in node.attribute):
        total.update(np.array(attribute.floats, "<f4").tobytes())
    return total.digest()


def weight_attributes(node: NodeProto) -> list[AttributeProto]:
    is_linear = node.domain == ML_DOMAIN and node.op_type in ("LinearClassifier", "LinearRegressor")
    return [each for each in node.attribute if is_linear and each.name in ("coefficients", "intercepts")]


def load_external_data(model: ModelProto, folder: Path) -> tuple[str, ...]:
    """Moves external tensors into the model, and returns the files that held them."""
    files: dict[str, None] = {}
    budget = limits.MAX_FILE_BYTES
    for proto in _constants(model):
        if proto.data_location != TensorProto.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in proto.external_data}
        location = _location(entries.get("location"), folder)
        size = math.prod(_checked_shape(proto)) * onnx.helper.tensor_dtype_to_np_dtype(proto.data_type).itemsize
        budget -= size
        require(budget >= 0, f"its external data is larger than the limit of {limits.MAX_FILE_BYTES >> 20} MiB")
        try:
            with (folder / location).open("rb") as file:
                file.seek(int(entries.get("offset", 0)))
                proto.raw_data = file.read(size)
            whole = len(proto.raw_data) == size == int(entries.get("length", size))
        except (OSError, ValueError, OverflowError):
            whole = False
        require(whole, f"{location} does not hold tensor {proto.name!r}; export or download both files again")
        proto.data_location = TensorProto.DEFAULT
        del proto.external_data[:]
        files[location] = None
    return tuple(files)


def _location(text: object, folder: Path) -> str:
    if not isinstance(text, str) or not text or not text.isprintable():
        raise GradletError(_DAMAGED)
    relative = PurePosixPath(text.replace("\\", "/"))
    outside = f"its external data {text!r} lies outside the model's folder; save the model with its data beside it"
    require(not relative.is_absolute() and ".." not in relative.parts, outside)
    try:
        path = (folder / relative).resolve()
        require(path.is_relative_to(folder.resolve()), outside)
        start = b""
        if found := path.is_file():
            with path.open("rb") as file:
                start = file.read(32)
    except (OSError, RuntimeError):
        found = False
    require(found, f"its weights are in {text!r}, which cannot be read; put that file beside the model")
    require(not start.startswith(b"version https://git-lfs"), f"{text} is a Git LFS pointer; run `git lfs pull`")
    return str(relative)


def _checked_shape(proto: TensorProto) -> tuple[int, ...]:
    tensor = Tensor(proto.name, tuple(proto.dims), dtype_of(proto.data_type))
    check_size(tensor)
    return tensor.shape


def stored_array(proto: TensorProto) -> Array:
    shape = _checked_shape(proto)
    try:
        require(proto.data_location != TensorProto.EXTERNAL, "only initializers and Constants may be external")
        array = numpy_helper.to_array(proto)
    except (ValueError, TypeError):
        raise GradletError(f"constant {proto.name!r} does not fill its shape {list(shape)}; export it again") from None
    return array.view(np.uint8) != 0 if array.dtype == bool else array


def walk(holder: GraphProto | FunctionProto | NodeProto) -> Iterator[GraphProto | FunctionProto | NodeProto]:
    """It, and then every graph and node within it, depth first. The fingerprint depends on this order."""
    yield holder
    for part in subgraphs(holder) if isinstance(holder, NodeProto) else holder.node:
        yield from walk(part)


def nodes_within(holder: GraphProto | NodeProto) -> list[NodeProto]:
    return [part for part in walk(holder) if isinstance(part, NodeProto) and part is not holder]


def _constants(model: ModelProto) -> Iterator[TensorProto]:
    for part in chain(*map(walk, (model.graph, *model.functions))):
        if isinstance(part, GraphProto):
            require(not part.sparse_initializer, "sparse initializers are not supported; save them dense")
            yield from part.initializer
        elif isinstance(part, NodeProto) and part.op_type == "Constant":
            is_parameter = any(attribute.ref_attr_name for attribute in part.attribute)
            if not is_parameter:
                yield constant_of(part)


def _names(model: ModelProto) -> Iterator[object]:
    for part in chain(*map(walk, (model.graph, *model.functions))):
        if isinstance(part, FunctionProto):
            yield from (part.name, part.domain, *part.input, *part.output)
        elif isinstance(part, GraphProto):
            for entries in (part.input, part.output, part.initializer):
                yield from (entry.name for entry in entries)
        else:
            yield from (part.name, part.op_type, part.domain, *part.input, *part.output)
            yield from (attribute.name for attribute in part.attribute)
