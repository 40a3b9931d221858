"""The intermediate representation that every stage reads and writes."""

from gradlet.ir.builder import Builder
from gradlet.ir.graph import Backward, Bounds, Epilogue, Graph, InvalidGraph, Node, NoGradient, Op, Source, require
from gradlet.ir.model import Model
from gradlet.ir.tensor import Array, Origin, Quantization, Shape, Site, Tensor, constant

__all__ = [
    "Array",
    "Backward",
    "Bounds",
    "Builder",
    "Epilogue",
    "Graph",
    "InvalidGraph",
    "Model",
    "NoGradient",
    "Node",
    "Op",
    "Origin",
    "Quantization",
    "Shape",
    "Site",
    "Source",
    "Tensor",
    "constant",
    "require",
]
