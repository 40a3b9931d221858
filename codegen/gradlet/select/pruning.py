"""`keep_zeros`: which weights pruning has removed, and which biases only a converter added."""

import numpy as np

from gradlet.ir import Array
from gradlet.select.parameters import Parameter, is_fresh
from gradlet.select.variables import Variable

LEAST_SPARSITY = 0.2
_LEAST_EXCESS = 3
"""Rounding alone leaves about as many integers at 0 as at 1 or at -1. Pruning leaves far more."""
_TWO_BIASES = ("DynamicQuantizeLSTM", "GRU", "LSTM", "RNN")


def pruned_elements(parameter: Parameter) -> Array | None:
    """Where its zeros are, in the file's layout. None unless it is the weight of a layer that has been pruned."""
    tensor = parameter.tensor
    if parameter.role != "weight" or not any(node.op.is_layer for use in parameter.uses for node in use.node.walk()):
        return None
    values = np.asarray(tensor.data)
    is_zero: Array = tensor.decode(values) == 0
    if is_zero.all():
        return None
    size = is_zero.size
    if is_fresh(tensor):  # Spare classes are its last rows. They start as zeros, and must be free to learn.
        rows = np.nonzero(~is_zero)[0].max() + 1
        is_zero[rows:], size = False, is_zero[:rows].size
    if (zeros := np.count_nonzero(is_zero)) < LEAST_SPARSITY * size:
        return None
    if tensor.quant:
        ones = np.count_nonzero(np.abs(values.astype(int) - tensor.quant.zero_points[0]) == 1)
        if zeros < _LEAST_EXCESS * ones / 2:
            return None
    return is_zero


def second_bias(parameter: Parameter) -> Array | None:
    """ONNX gives each recurrent gate two biases, in one tensor. Where the second half is, if it is all zeros."""
    values, kind = np.asarray(parameter.tensor.data), parameter.uses[0].source.kind
    if parameter.role != "bias" or kind not in _TWO_BIASES or values.ndim != 2 or values.shape[1] % 2:
        return None
    first, second = np.split(values, 2, axis=1)
    # Keras's default GRU does have both, and both start as zeros.
    if second.any() or (kind == "GRU" and not first.any()):
        return None
    return np.broadcast_to(np.arange(values.shape[1]) >= first.shape[1], values.shape)


def pruned_bits(variable: Variable) -> Array | None:
    """Those of a variable, as the state holds it: a bit for each element, from the lowest of the first byte."""
    pruned = pruned_elements(variable.parameter)
    if pruned is None and (pruned := second_bias(variable.parameter)) is None:
        return None
    if cut := variable.slice:
        pruned = pruned.take(cut.indices, cut.axis)
    return np.packbits(variable.in_stored_layout(pruned).reshape(-1), bitorder="little")
