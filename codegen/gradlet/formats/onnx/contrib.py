"""Checking the nodes of onnxruntime's own ops, whose schemas the onnx package lacks."""

from onnx import AttributeProto, NodeProto

from gradlet.ir import require

AS_STANDARD = {f"com.microsoft.{name}": name for name in ("DequantizeLinear", "QuantizeLinear")}
"""They bring 16 bits to opsets older than 21."""

_TYPES = {
    AttributeProto.FLOAT: (
        "activation_alpha activation_beta activation_gamma alpha beta epsilon mask_filter_value scale"
    ),
    AttributeProto.FLOATS: "activation_params",
    AttributeProto.INTS: "dilations kernel_shape pads qkv_hidden_sizes strides",
    AttributeProto.STRING: "activation auto_pad",
}
"""Every other attribute is an integer."""
_TYPE_OF = {name: kind for kind, names in _TYPES.items() for name in names.split()}
_ATTENTION = "mask_filter_value num_heads scale unidirectional"
_MICROSOFT = {
    "Attention": (6, f"{_ATTENTION} do_rotary past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim"),
    "BiasGelu": (2, ""),
    "DynamicQuantizeMatMul": (5, ""),
    "FastGelu": (2, ""),
    "FusedConv": (4, "activation activation_params auto_pad dilations group kernel_shape pads strides"),
    "FusedGemm": (3, "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"),
    "FusedMatMul": (2, "alpha transA transB transBatchA transBatchB"),
    "Gelu": (1, ""),
    "MultiHeadAttention": (8, _ATTENTION),
    "QGemm": (9, "alpha transA transB"),
    "QLinearAdd": (8, ""),
    "QLinearAveragePool": (5, "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"),
    "QLinearConcat": (1 << 16, "axis"),
    "QLinearGlobalAveragePool": (5, "channels_last"),
    "QLinearLeakyRelu": (5, "alpha"),
    "QLinearMul": (8, ""),
    "QLinearSigmoid": (5, ""),
    "QLinearSoftmax": (5, "axis opset"),
    "QLinearWhere": (9, ""),
    "QuickGelu": (1, "alpha"),
    "SkipLayerNormalization": (5, "epsilon"),
    "SkipSimplifiedLayerNormalization": (4, "epsilon"),
}
SIGNATURES = {f"com.microsoft.{name}": signature for name, signature in _MICROSOFT.items()}
"""The most inputs of each op, and its attributes."""
SIGNATURES["SimplifiedLayerNormalization"] = 2, "axis epsilon stash_type"


def check_node(node: NodeProto, kind: str) -> None:
    """The inputs' types are left to the standard ops that it is made of."""
    most, names = SIGNATURES[kind]
    require(node.input and node.input[0] and not any(node.input[most:]), "its inputs are not those that it takes")
    for attribute in node.attribute:
        require(attribute.name in names.split(), f"it has the unknown attribute {attribute.name!r}")
        fits = attribute.type == _TYPE_OF.get(attribute.name, AttributeProto.INT) and not attribute.ref_attr_name
        require(fits, f"its attribute {attribute.name!r} has the wrong type")
