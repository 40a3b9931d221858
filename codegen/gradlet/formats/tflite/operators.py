"""The registry: each supported builtin op, by the schema's name for it, and its translator."""

from gradlet.formats.tflite import elementwise, layers, movement, reductions
from gradlet.formats.tflite.scope import Translator

OPERATORS: dict[str, Translator] = {
    **elementwise.OPERATORS,
    **layers.OPERATORS,
    **movement.OPERATORS,
    **reductions.OPERATORS,
}
