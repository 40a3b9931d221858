"""`calibrate`: an offset and a gain for each channel, on the way into a model and on the way out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradlet.errors import GradletError
from gradlet.ir import Builder, Graph, Model, Shape, Source, Tensor
from gradlet.ops import Convert
from gradlet.ops.compose import apply, to_float
from gradlet.select.added import Measured
from gradlet.select.channels import channel_axis_of
from gradlet.select.losses import LossTerm

SAMPLES = "calibration/samples"
"""How many samples the standardising rests on."""


@dataclass(frozen=True, eq=False)
class Scaling:
    """An input x becomes (x - offset) * gain. An output z becomes z / gain + offset."""

    stem: str
    position: int
    """Among the model's inputs or outputs."""
    shape: Shape
    """Of the offset and the gain: that of the tensor, with 1 for every axis but the channels'."""
    scaled: Tensor
    """What the layers read or give."""
    is_output: bool = False

    @property
    def offset(self) -> str:
        return f"calibration/{self.stem}_offset"

    @property
    def gain(self) -> str:
        return f"calibration/{self.stem}_gain"

    def add_variables(self, measured: Measured, source: Source) -> tuple[Tensor, Tensor]:
        offset = measured.add(source, self.offset, np.zeros(self.shape), "bias")
        return offset, measured.add(source, self.gain, np.ones(self.shape))


def _by_channel(shape: Shape, axis: int) -> Shape:
    return tuple(extent if each == axis else 1 for each, extent in enumerate(shape))


def with_scaled_inputs(model: Model, source: Source, measured: Measured) -> tuple[Model, list[Scaling]]:
    """A quantised input is quantised again in its own steps."""
    graph, builder, scalings = model.graph, Builder(source), []
    for position, x in enumerate(graph.inputs):
        if x.is_real:
            stem = f"input_{position}" if graph.inputs[1:] else "input"
            scaling = Scaling(stem, position, _by_channel(x.shape, channel_axis_of(graph, x)), x)
            offset, gain = scaling.add_variables(measured, source)
            scaled = apply(builder, "mul", apply(builder, "sub", to_float(builder, x), offset), gain)
            scalings.append(replace(scaling, scaled=builder.add(Convert(), scaled, like=x) if x.quant else scaled))
    if not scalings:
        raise GradletError("calibrate needs an input of real values, and this model has none; remove the key")
    rest = graph.reading({graph.inputs[each.position]: each.scaled for each in scalings})
    return replace(model, graph=replace(rest, nodes=(*builder.nodes, *rest.nodes))), scalings


def with_scaled_outputs(
    model: Model, terms: Sequence[LossTerm], inputs: Sequence[Scaling], source: Source, measured: Measured
) -> tuple[Model, list[Scaling]]:
    """Of the outputs that are regressed. They become floats, in the targets' own units."""
    graph, builder, scalings = model.graph, Builder(source), []
    others = {term.output for term in terms if term.kind.has_accuracy or not term.target}
    positions = {term.output for term in terms} - others
    outputs = list(graph.outputs)
    for position in sorted(each for each in positions if each is not None):
        z = outputs[position]
        like_input = (each.shape for each in inputs if each.scaled.shape == z.shape)
        shape = next(like_input, _by_channel(z.shape, channel_axis_of(graph, z)))
        scalings.append(Scaling(f"target_{position}" if outputs[1:] else "target", position, shape, z, True))
        offset, gain = scalings[-1].add_variables(measured, source)
        outputs[position] = apply(builder, "add", apply(builder, "div", to_float(builder, z), gain), offset)
    scaled = Graph(graph.inputs, tuple(outputs), (*graph.nodes, *builder.nodes))
    return replace(model, graph=scaled), scalings


def on_scaled_outputs(terms: Sequence[LossTerm], scalings: Sequence[Scaling]) -> tuple[LossTerm, ...]:
    """Their losses compare what the layers give with the standardised target."""
    by_output = {each.position: each.scaled for each in scalings if each.is_output}
    return tuple(
        replace(term, argument=by_output[term.output]) if term.output in by_output and term.output is not None else term
        for term in terms
    )
