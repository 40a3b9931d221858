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
)
from gradlet.formats.tflite.scope import Translator

OPERATORS: dict[str, Translator] = {
    **blocks.OPERATORS,
    **composites.OPERATORS,
    **elementwise.OPERATORS,
    **indexing.OPERATORS,
    **layers.OPERATORS,
    **loops.OPERATORS,
    **movement.OPERATORS,
    **recurrent.OPERATORS,
    **reductions.OPERATORS,
}
