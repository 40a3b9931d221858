"""Least squares in one pass, standardising, and `gradlet new`."""

import numpy as np
import pytest

import gradlet
from support.compiled import failures_of, run, trainer_for
from support.lessons import new_model, one_pass_trainer


def counts(count, seed=0):
    """A barometer's raw readings, two of which move almost as one, and the pressure in hPa."""
    rng = np.random.default_rng(seed)
    heat = rng.normal(8e6, 4e4, count)
    x = np.rint([rng.normal(5e6, 2e5, count), heat, heat / 2 + rng.normal(0, 100, count), np.full(count, 7)]).T
    return x, 300 + x @ [2e-4, -5e-5, 3e-5, 0] + rng.normal(0, 0.05, count)


def least_squares(x, y, fresh):
    centre = x.mean(0)
    return (fresh - centre) @ np.linalg.lstsq(x - centre, y - y.mean())[0] + y.mean()


def test_a_table_of_raw_counts_gives_numpys_least_squares(tmp_path, capsys):
    x, y = counts(300)
    np.savetxt(tmp_path / "log.csv", np.c_[x, y], "%.10g", ",", header="p,t,u,gain,target", comments="")
    (tmp_path / "r.toml").write_text('method = "one_pass"\ncalibrate = "standardize"')
    model, folder = new_model(tmp_path, "4"), tmp_path / "c"
    assert run(capsys, "compile", model, "-o", folder, "--values", 1, "--recipe", tmp_path / "r.toml")[0] == 0
    assert run(capsys, "train", folder, "--data", tmp_path / "log.csv", "--checkpoint", tmp_path / "k")[0] == 0
    trainer, fresh = gradlet.load(folder), counts(50, 1)[0]
    trainer.load(tmp_path / "k")
    np.testing.assert_allclose(trainer.predict(fresh)[:, 0], least_squares(x, y, fresh), atol=5e-4)

    trainer.reset()
    trainer.train(x[::-1], y[::-1])
    trainer.flush()
    np.testing.assert_allclose(trainer.predict(fresh)[:, 0], least_squares(x, y, fresh), atol=5e-4)
    trainer.reset()
    with pytest.raises(gradlet.GradletError, match="all alike"):
        trainer.fit(x[[0, 0, 0]], y[:3])


def test_two_points_give_their_line(tmp_path):
    trainer = one_pass_trainer(tmp_path, 1, values=2)
    trainer.fit([[100], [300]], [[0, 5], [50, 1]])
    np.testing.assert_allclose(trainer.predict([[200], [500]]), [[25, 3], [100, -3]], rtol=1e-5)


def test_fewer_samples_than_features_still_generalise(tmp_path):
    trainer, rng = one_pass_trainer(tmp_path, 40, values=1), np.random.default_rng(0)
    causes = rng.normal(size=(241, 3))
    x, y = causes @ rng.normal(size=(3, 40)) + rng.normal(0, 0.3, (241, 40)), causes[:, 0] + rng.normal(0, 0.1, 241)
    trainer.fit(x[:41], y[:41])
    assert trainer.evaluate(x[41:], y[41:]).mae < 0.15 < np.abs(least_squares(x[:41], y[:41], x[41:]) - y[41:]).mean()


def test_a_network_learns_from_raw_counts_once_they_are_standardised(tmp_path):
    model, (x, y), test = new_model(tmp_path, "4-16-1"), counts(400), counts(100, 1)
    trainer = trainer_for(model, tmp_path / "c", loss="mse", calibrate="standardize", lr=0.003, epochs=30)
    with pytest.raises(gradlet.GradletError, match="nothing is standardised yet"):
        trainer.train(x[0], y[0])
    trainer.observe(x[:200], y[:200])
    assert trainer.weights()["calibration/input_gain"].tolist() == [[1, 1, 1, 1]]
    trainer.flush()
    trainer.observe(x[200:])
    trainer.flush()
    weights = trainer.weights()
    np.testing.assert_allclose(weights["calibration/input_offset"][0], x.mean(0), rtol=1e-6)
    np.testing.assert_allclose(weights["calibration/input_gain"][0], [*1 / x.std(0)[:3], 1], rtol=1e-5)
    np.testing.assert_allclose(weights["calibration/target_gain"], 1 / y[:200].std(), rtol=1e-5)
    assert len(trainer.fit(x, y)) == 30 and trainer.evaluate(*test).mae < y.std() / 40
    assert "NET_4_16_1_EPOCHS 30" in (tmp_path / "c/net_4_16_1.h").read_text()
    assert not failures_of(tmp_path / "c")


def test_new_refuses_bad_widths_and_never_overwrites_a_model(tmp_path, capsys):
    out = tmp_path / "m.onnx"
    for widths in ("", "4-0", "4--2", "4x2", "9999999-9999999"):
        status, _, error = run(capsys, "new", "-o", out, "--", widths)
        assert status == 2 and ("widths must be" in error or "weights" in error)
    assert "end its name in .onnx" in run(capsys, "new", "4", "-o", tmp_path / "m.tflite")[2]
    assert run(capsys, "new", "4-2", "-o", out)[0] == run(capsys, "new", "4-3-2", "-o", out, "--seed", 5)[0] == 0
    trained = bytearray(out.read_bytes())
    trained[trained.rindex(b"dense_1/weight") + 20] ^= 1
    out.write_bytes(trained)
    assert "is not a fresh network" in run(capsys, "new", "4", "-o", out)[2] and out.read_bytes() == trained
