"""ONNX's own backend node tests, for every op in the registry.

A case either gives the expected values or is refused. refused_cases.txt lists the refusals.
"""

import os
import warnings
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.errors import GradletError
from gradlet.formats.onnx.operators import OPERATORS
from gradlet.formats.onnx.schemas import OLDEST_OPSET, kind_of
from gradlet.ir.check import check
from gradlet.passes.layout import settle_layout
from gradlet.tools.library import Library, Status
from support.onnx_files import read, run_graph

# The inputs that stay inputs; the others become initializers. Only the first is data unless the op is named here.
ALL_DATA = """Add And Concat Div Einsum Equal Gather GatherElements GatherND Greater GreaterOrEqual Less LessOrEqual
    MatMul Max Mean Min Mod Mul Or Pow Sub Sum Where Xor"""
DATA_SLOTS = {
    **dict.fromkeys(ALL_DATA.split(), range(99)),
    **dict.fromkeys(["ConstantOfShape", "If", "Range", "MelWeightMatrix"], ()),
    **dict.fromkeys(["BlackmanWindow", "HammingWindow", "HannWindow"], ()),
    **dict.fromkeys(["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"], (0, 1)),
    "Attention": (0, 1, 2),
    "Loop": range(2, 99),
    "Scan": range(99),
}
# These expect one draw of NumPy's generator. A prediction drops nothing, so it must equal the input.
RANDOM_CASES = {"test_training_dropout", "test_training_dropout_default"}
USUAL_TYPES = {"float32", "float64", "bool", "int8", "uint8", "int32", "int64"}


def run(model, inputs, folder):
    """The outputs of a model for one sample: from NumPy, or with GRADLET_NODE_CASES=c from the generated C."""
    if os.environ.get("GRADLET_NODE_CASES") == "c" and inputs:
        return run_generated_c(model, inputs, folder)
    return run_graph(settle_layout(check(read(model).graph)), inputs)


def run_generated_c(model, inputs, folder):
    onnx.save(model, folder / "case.onnx")
    manifest = gradlet.compile(folder / "case.onnx", folder / "out", train="none")
    library = Library(open_folder(folder / "out"))
    given = [np.array(x, port["dtype"], order="C") for x, port in zip(inputs, manifest["inputs"], strict=True)]
    outputs = [np.full(port["shape"], 77, port["dtype"]) for port in manifest["outputs"]]
    assert library.call("predict", library.state, library.arena, *given, *outputs) == Status.OK
    return outputs


@cache
def cases_by_op():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    found = {}
    for case in cases:
        if len(case.model.graph.node) == 1 and "_expanded" not in case.name:
            found.setdefault(kind_of(case.model.graph.node[0]), []).append(case)
    return found


@cache
def listed_refusals():
    lines = Path(__file__).with_name("refused_cases.txt").read_text().splitlines()
    return dict(line.split(maxsplit=1) for line in lines if line and not line.startswith("#"))


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def bound(case, inputs):
    """The case's model with its non-data inputs as initializers, and the inputs that are left."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    node = model.graph.node[0]
    # A case names the opset that last changed its op, which for a few is older than any that is read.
    if not model.opset_import[0].domain:
        model.opset_import[0].version = max(model.opset_import[0].version, OLDEST_OPSET)
    data = {name for slot, name in enumerate(node.input) if slot in DATA_SLOTS.get(node.op_type, (0,))}
    named = dict(zip((entry.name for entry in model.graph.input), inputs, strict=True))
    model.graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in named.items() if name not in data)
    return model, [value for name, value in named.items() if name in data]


def compare(case, found, expected):
    assert len(found) == len(expected), case.name
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape, case.name
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs, err_msg=case.name, strict=True)
        else:
            np.testing.assert_allclose(ours, theirs, rtol=case.rtol, atol=max(case.atol, 1e-6), err_msg=case.name)


def usable_cases(op):
    """Cases on float32, float64 and the usual integers. Narrower floats are widened, so their rounding differs."""
    for case in cases_by_op().get(op, []):
        if all(entry.type.HasField("tensor_type") for entry in (*case.model.graph.input, *case.model.graph.output)):
            inputs, expected = ([as_array(value) for value in values] for values in case.data_sets[0])
            if {array.dtype.name for array in inputs + expected} <= USUAL_TYPES:
                yield case, inputs, expected


@pytest.mark.parametrize("op", sorted(OPERATORS))
def test_cases_pass_or_are_listed_as_refused(op, tmp_path):
    cases = list(usable_cases(op))
    assert cases or not onnx.defs.has(op)
    for case, inputs, expected in cases:
        reasons = [reason for pattern, reason in listed_refusals().items() if fnmatchcase(case.name, pattern)]
        if case.name in RANDOM_CASES:
            compare(case, run(*bound(case, inputs), tmp_path), inputs[:1])
        elif reasons:
            with pytest.raises(GradletError, match=reasons[0]):
                run(*bound(case, inputs), tmp_path)
        else:
            compare(case, run(*bound(case, inputs), tmp_path), expected)
