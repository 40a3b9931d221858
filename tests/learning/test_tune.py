"""`gradlet tune`."""

import re
import tomllib
from xml.etree import ElementTree

import numpy as np
import pytest

from gradlet.tune.setup import plan_study
from gradlet.tune.study import draw_episodes
from support import onnx_files
from support.compiled import run, trainer_for
from support.lessons import accuracy, blobs, new_model


def test_each_simulated_user_keeps_to_one_group_and_is_tested_on_other_samples():
    labels, groups = np.arange(130) % 3, np.repeat(["a", "b", "few"], [60, 60, 10])
    episodes, notes = draw_episodes(labels, groups, 4, 0)
    assert notes == ["1 of the 3 groups have too few samples, and are left out"]
    assert {groups[each.learned[0]] for each in episodes} == {"a", "b"}
    for each in episodes:
        assert np.bincount(labels[each.learned]).tolist() == [4, 4, 4] and not set(each.learned) & set(each.tested)
        assert len({*groups[each.learned], *groups[each.tested]}) == 1


def test_it_finds_the_layer_that_still_tells_the_classes_apart(tmp_path, capsys):
    """The second layer lets one value through, so only a head ahead of it can do well within the limit."""
    model, (x, y) = new_model(tmp_path, "8-24-1-6"), blobs([0, 1, 2, 3] * 40, 1, spread=0.3)
    rows = (
        f"{'ab'[n // 80]},{','.join(map(str, row))},{label}\n" for n, (row, label) in enumerate(zip(x, y, strict=True))
    )
    (tmp_path / "d.csv").write_text("who,a,b,c,d,e,f,g,h,label\n" + "".join(rows))
    arguments = "--data", tmp_path / "d.csv", "--group", "who", "--ram", 5000, "--classes", 4
    out = tmp_path / "best.toml"
    status, printed, _ = run(capsys, "tune", model, *arguments, "-o", out)
    assert status == 0
    recipe = tomllib.loads(out.read_text())
    assert (recipe["method"], recipe["tap"], recipe["classes"], recipe["ram"]) == ("one_pass", "1", 4, 5000)
    assert re.search(r"accuracy % +forgetting +RAM B +k cycles", printed) and "sgd" in printed
    assert "one_pass, tap 1 (chosen)" in "".join(ElementTree.parse(tmp_path / "best.svg").getroot().itertext())
    trainer = trainer_for(model, tmp_path / "c", out)
    trainer.fit(x[:20], y[:20])
    shown = float(re.search(r"tap 1 +([\d.]+)", printed)[1])
    assert shown > 90 and abs(100 * accuracy(trainer, x[20:], y[20:]) - shown) < 6


def test_labels_that_the_model_knows_nothing_of_get_a_fresh_head(tmp_path):
    np.savez(tmp_path / "d", x=np.random.default_rng(0).normal(size=(200, 8)), y=np.arange(200) % 4)
    study, notes = plan_study(new_model(tmp_path, "8-6"), {}, {}, tmp_path / "d.npz", None, 5)
    assert study.options["classes"] == 4 and "gets a fresh head" in notes[-1]


def test_it_keeps_a_good_head_and_shows_what_is_forgotten(tmp_path, capsys):
    x, y = blobs([0, 1, 2, 3] * 50, 1, 40, 0.3)
    weight = np.linalg.lstsq(np.c_[x, np.ones(len(x))], 8 * np.eye(4)[y])[0]
    text = "(float[1,40] x) => (float[1,4] y) { y = Gemm(x, w, b) }"
    (tmp_path / "m.onnx").write_bytes(onnx_files.build(text, w=weight[:-1], b=weight[-1]).SerializeToString())
    for name, seed in (("factory", 2), ("data", 3)):
        np.savez(tmp_path / name, **dict(zip("xy", blobs([0, 1, 2, 3] * 20, seed, 40, 0.3), strict=True)))
    arguments = "--data", tmp_path / "data.npz", "--factory", tmp_path / "factory.npz", "--shots", 1
    status, printed, _ = run(capsys, "tune", tmp_path / "m.onnx", *arguments, "-o", tmp_path / "r.toml")
    recipe = tomllib.loads((tmp_path / "r.toml").read_text())
    assert status == 0 and (recipe["method"], recipe["factory"]) == ("gradient", "factory.npz")
    assert re.search(r"\n1  train last:1.* 100\.0 +0\.0 ", printed)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--group", "speaker"], "no array named 'speaker' to group by; it holds 'x', 'y'"),
        (["--group", "x"], "must hold one value for each of 16 samples"),
        ([], "make 6 of every class, but there are only 4; record more, or use --shots 3"),
        (["--shots", 0], "--shots must be 1 or more"),
        (["--shots", 2, "--ram", 100], "no candidate can learn from these samples within the limits: ram: 100 B"),
    ],
)
def test_bad_input_gets_a_message_and_no_recipe(tmp_path, capsys, arguments, message):
    np.savez(tmp_path / "d.npz", **dict(zip("xy", blobs([0, 1, 2, 3] * 4, 1), strict=True)))
    given = new_model(tmp_path, "8"), "--data", tmp_path / "d.npz", "--classes", 4, "-o", tmp_path / "r.toml"
    status, _, error = run(capsys, "tune", *given, *arguments)
    assert status == 2 and message in error and not (tmp_path / "r.toml").exists()
