"""The registry: each supported builtin op, by the schema's name for it, and its translator."""

from gradlet.formats.tflite import (
    blocks,
    composites,
    control,
    elementwise,
    indexing,
    layers,
    lists,
    loops,
    movement,
    quantize,
    recurrent,
    reductions,
    signals,
    variables,
)
from gradlet.formats.tflite.scope import Translator

_FAMILIES = (
    *(blocks, composites, control, elementwise, indexing, layers, lists),
    *(loops, movement, quantize, recurrent, reductions, signals, variables),
)
OPERATORS: dict[str, Translator] = {kind: each for family in _FAMILIES for kind, each in family.OPERATORS.items()}
OPERATORS |= signals.ON_COMPLEX
