"""The registry: every ONNX op type that can be read, and its translator."""

from gradlet.formats.onnx import (
    constants,
    control,
    elementwise,
    fused,
    indexing,
    linear,
    ml,
    movement,
    normalization,
    qoperator,
    quantize,
    recurrent,
    reductions,
    resize,
    signals,
    windows,
)
from gradlet.formats.onnx.call import Translator

_DEFINED_BY_FUNCTION = (
    "Attention",
    "CenterCropPad",
    "GeGLU",
    "MeanVarianceNormalization",
    "NegativeLogLikelihoodLoss",
    "RotaryEmbedding",
    "Shrink",
    "SoftmaxCrossEntropyLoss",
    "SwiGLU",
)

OPERATORS: dict[str, Translator] = {
    **constants.OPERATORS,
    **control.OPERATORS,
    **elementwise.OPERATORS,
    **fused.OPERATORS,
    **indexing.OPERATORS,
    **linear.OPERATORS,
    **ml.OPERATORS,
    **movement.OPERATORS,
    **normalization.OPERATORS,
    **qoperator.OPERATORS,
    **quantize.OPERATORS,
    **recurrent.OPERATORS,
    **reductions.OPERATORS,
    **resize.OPERATORS,
    **signals.OPERATORS,
    **windows.OPERATORS,
    **dict.fromkeys(_DEFINED_BY_FUNCTION, lambda call: call.context.expand(call)),
}

TAKE_QUANTIZED = frozenset(
    {"Cast", "DequantizeLinear", "Identity", "Shape", "Size", "Gather", "MaxPool", *movement.OPERATORS}
    - {"Concat", "Pad"}
    | {"com.microsoft.DequantizeLinear", *qoperator.OPERATORS}
)
"""The ops that mean the same on stored integers as on the real values behind them, or that are given their scales."""
ON_STORED_VALUES = frozenset({"ArgMax", "Pad", "Resize"})
"""Those that run on the real values, and encode their result as their input is."""
