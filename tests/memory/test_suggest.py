import json

import pytest

from gradlet import GradletError, pipeline
from gradlet.api import read_job
from gradlet.tools.suggest import suggest
from support import needs
from support.compiled import design_of, run
from support.plans import chain, funnel
from support.tflite_files import Net


def suggested(model, **options):
    """The selection and its variables, once sure that it compiles within the limit."""
    selection = suggest(*read_job(model, None, options))
    design = design_of(model, **options | {"train": selection, "freeze": "none"})
    assert pipeline.place(design).ram_bytes <= options["ram"]
    return selection, design.job.variables


def count(variables):
    return sum(variable.tensor.size for variable in variables)


@pytest.mark.parametrize("int8", [False, True])
def test_more_ram_trains_more(tmp_path, int8):
    model = chain(tmp_path / "model.tflite", 4, int8, channels=24)
    found = [suggested(model, ram=ram) for ram in (15_000, 35_000, 200_000)]
    assert 0 < count(found[0][1]) < count(found[1][1]) < count(found[2][1])
    assert found[2][0] == "all"


def test_an_optimizer_without_state_trains_more(tmp_path):
    model = chain(tmp_path / "model.tflite", 4, channels=24)
    assert count(suggested(model, ram=30_000, optimizer="sgd", batch_size=1)[1]) > count(
        suggested(model, ram=30_000)[1]
    )


def test_a_layer_that_is_too_large_is_sliced(tmp_path):
    net = Net()
    model = net.save(tmp_path / "model.tflite", net.softmax(net.dense(net.input((1, 512)), 10)))
    assert suggested(model, ram=30_000)[0] == "0:bias,0:in[0:160]"


def test_it_leaves_out_what_is_frozen_and_what_no_gradient_reaches(tmp_path):
    net = Net()
    x = net.op("FLOOR", [net.dense(net.input((1, 8)), 8)])
    model = net.save(tmp_path / "model.tflite", net.softmax(net.dense(net.dense(net.dense(x, 8), 8), 3)))
    assert suggested(model, ram=100_000)[0] == "2-4"
    assert suggested(model, ram=100_000, freeze="3")[0] == "2,4"


def test_too_little_for_anything_names_a_size_that_works(tmp_path):
    model = funnel(tmp_path / "model.tflite")
    with pytest.raises(GradletError, match=r"use --ram (\d+)") as refusal:
        suggested(model, ram=600)
    assert suggested(model, ram=int(str(refusal.value).split()[-3]))


def test_the_keyword_spotter_gets_its_head_and_every_bias_in_128_kib(capsys):
    model = needs.corpus("public/mlperf_kws_fp32_reconverted.tflite")
    status, out, _ = run(capsys, "inspect", model, "--classes", 10, "--ram", "128KiB", "--suggest", "--json")
    assert status == 0
    variables = design_of(model, classes=10, train=json.loads(out)["suggested"]).job.variables
    assert sum(variable.parameter.role == "bias" for variable in variables) == 10
    assert count(variables) > 1226
