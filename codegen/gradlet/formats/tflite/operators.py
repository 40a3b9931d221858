"""The registry: each supported builtin op, by the schema's name for it, and its translator."""

from gradlet.formats.tflite import (
    blocks,
    composites,
    elementwise,
    indexing,
    layers,
    loops,
    movement,
    recurrent,
    reductions,
    variables,
)
from gradlet.formats.tflite.scope import Translator

_FAMILIES = (blocks, composites, elementwise, indexing, layers, loops, movement, recurrent, reductions, variables)
OPERATORS: dict[str, Translator] = {kind: each for family in _FAMILIES for kind, each in family.OPERATORS.items()}
