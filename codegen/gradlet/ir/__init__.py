"""The intermediate representation that every stage reads and writes."""

# ruff: noqa: F401
from gradlet.ir.analyses import ALIGNMENT, ViewRoots, constants, downstream, inlined, upstream, view_offset
from gradlet.ir.builder import Builder, check_size
from gradlet.ir.epilogue import AddOnto, Clamp, Epilogue, GateBy, SaveMask, Step, inside
from gradlet.ir.frozen import Frozen
from gradlet.ir.graph import Graph, Loop, Node, Phase, Source
from gradlet.ir.model import Model
from gradlet.ir.op import Backward, InvalidGraph, NoGradient, Op, Reach, Scalar, Unary, require
from gradlet.ir.reading import ReadOptions
from gradlet.ir.tensor import (
    Arithmetic,
    Array,
    Bounds,
    Order,
    Origin,
    Quantization,
    Shape,
    Site,
    Tensor,
    constant,
    placeholder,
    rounded_up,
)
