"""Front ends: against TensorFlow and plain formulas, in pieces of any size, and on each core."""

import json

import numpy as np
import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.reference.signals import Signals
from gradlet.tools.library import Status
from gradlet.tools.players import qemu_player
from gradlet.tools.verify import TRACING, verify
from support import needs
from support.compiled import design_of, run, trainer_for
from support.tflite_files import Net

KWS = {"preset": "mlperf_kws"}
SPECTRUM = {"kind": "spectrum", "window": 50, "hop": 20, "channels": 3, "bands": 4}


def taking(folder, *shape, int8=False):
    net = Net(int8=int8)
    return net.save(folder / "m.tflite", net.tanh(net.input((1, *shape))))


@pytest.fixture(scope="module")
def kws(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("kws")
    return trainer_for(taking(scratch, 49, 10, 1), scratch / "c", train="none", front_end=KWS, target="cortex-m4")


def test_the_preset_gives_tensorflows_mfcc(kws):
    reference = np.load(needs.corpus("../frontier/mfcc.npz"))
    inputs = kws.prepare(reference["pcm"])
    windows = np.lib.stride_tricks.sliding_window_view(reference["frames"], 49, 0).transpose(0, 2, 1)
    np.testing.assert_allclose(inputs[..., 0], windows, atol=1e-4)
    assert np.array_equal(kws.prepare(reference["pcm"] / 32768), inputs)


@pytest.mark.parametrize("size", [1, 7, 320, 481, 5000])
def test_pieces_of_any_size_give_the_same_bits(kws, size):
    samples, library = np.random.default_rng(0).integers(-9000, 9000, 17_000).astype(np.int16), kws._library
    front_end, taken = np.ones(kws.manifest["front_end"]["bytes"] // 4, np.uint32), np.zeros(1, np.uint32)
    library.call("front_end_reset", front_end, returns="void")
    found, x = [], np.empty((49, 10, 1), np.float32)
    for piece in np.split(samples, range(size, len(samples), size)):
        while library.call("front_end_feed", front_end, piece, len(piece), taken, x) == Status.OK:
            found.append(x.copy())
            piece = piece[taken[0] :] if taken[0] < len(piece) else samples[:0]
    assert len(found) == 4 and np.array_equal(found, kws.prepare(samples))


def test_a_frame_of_the_preset_takes_under_40_000_cycles(kws, capsys):
    needs.qemu()
    calls = json.loads(run(capsys, "profile", kws._folder.path, "--json")[1])["calls"]
    assert 20_000 < calls["front end, a hop"]["cycles"] < 40_000


def test_windows_follow_the_models_layout_and_type(tmp_path):
    settings = {"kind": "window", "window": 4, "hop": 6, "channels": 3, "sample_type": "int16", "scale": 0.01}
    trainer = trainer_for(taking(tmp_path, 3, 4, int8=True), tmp_path / "c", train="none", front_end=settings)
    counts, (port,) = np.arange(-24, 27).reshape(17, 3) * 9, trainer.manifest["inputs"]
    expected = (
        np.array([counts[start : start + 4].T for start in (0, 6, 12)]) * 0.01 / port["scale"] + port["zero_point"]
    )
    assert trainer.prepare(counts).dtype == np.int8 and np.abs(trainer.prepare(counts) - expected).max() <= 0.5001


def test_fractions_are_not_rounded_to_counts_in_silence(tmp_path):
    settings = {"kind": "window", "window": 4, "hop": 4, "channels": 1, "sample_type": "int16", "scale": 1}
    trainer = trainer_for(taking(tmp_path, 4), tmp_path / "c", train="none", front_end=settings)
    assert trainer.prepare([1.0, -2.0, 300.0, 0.0]).ravel().tolist() == [1, -2, 300, 0]
    with pytest.raises(gradlet.GradletError, match="has fractions"):
        trainer.prepare([0.25, -0.5, 0.1, 0.0])


def test_a_spectrum_puts_a_tone_in_its_band_whatever_the_offset(tmp_path):
    trainer = trainer_for(taking(tmp_path, 4, 3), tmp_path / "c", train="none", front_end=SPECTRUM)
    tones = np.sin(2 * np.pi * np.arange(70)[:, None] * [0.06, 0.31, 0.44]) + np.random.default_rng(0).normal(
        0, 0.1, (70, 3)
    )
    assert trainer.prepare(tones).argmax(1).tolist() == [[0, 2, 3]] * 2
    np.testing.assert_allclose(trainer.prepare(tones + 1000), trainer.prepare(tones), atol=0.01)
    tones[60, 1] = np.nan
    for signal, message in (
        (tones, "sample 60 of the signal"),
        (tones[:49], "one input takes 50"),
        (tones.T, "samples, 3"),
    ):
        with pytest.raises(gradlet.GradletError, match=message):
            trainer.prepare(signal)


@pytest.mark.parametrize(
    ("core", "shape", "int8", "settings"),
    [
        ("m4", (3, 5), True, KWS | {"coefficients": 5, "bands": 13, "hop": 100}),
        ("m55", (2, 12), False, SPECTRUM),
        ("m0plus", (6, 2), False, {"kind": "log_mel", "rate": 8000, "window": 120, "hop": 150, "bands": 6}),
    ],
)
def test_verify_passes_on_each_core(tmp_path, core, shape, int8, settings):
    needs.qemu()
    gradlet.compile(
        taking(tmp_path, *shape, int8=int8), tmp_path / "c", train="none", front_end=settings, target=f"cortex-{core}"
    )
    with qemu_player(folder := open_folder(tmp_path / "c"), TRACING) as play:
        verdict = verify(folder, play)
    assert not verdict.failures and ("outputs", "front end") in verdict.proven


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (KWS, r"frames of shape \[10\], which do not make up the model's input of shape \[1, 7, 3\]"),
        ({"preset": "mlperf"}, "preset must be one of"),
        ({"kind": "window", "window": 7, "bands": 3}, "bands has no meaning for window"),
        (SPECTRUM | {"fft": 100}, "a power of two"),
        (SPECTRUM | {"rate": 100, "high": 60}, "half the rate"),
        ({"kind": "log_mel", "rate": 8000, "window": 16, "bands": 7}, "hold no bin"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, settings, message):
    with pytest.raises(gradlet.GradletError, match=message):
        gradlet.compile(taking(tmp_path, 7, 3), tmp_path / "c", train="none", front_end=settings)


@pytest.mark.parametrize("settings", [{}, {"window": 101, "hop": 101, "rate": 8000, "high": 3800, "bands": 8}], ids=str)
def test_the_micro_front_end_is_numpys_at_every_level(tmp_path, settings):
    front_end = {"preset": "micro_wake_word"} | settings
    model, rng = taking(tmp_path, settings.get("bands", 40)), np.random.default_rng(0)
    trainer = trainer_for(model, tmp_path / "c", train="none", front_end=front_end)
    levels = np.repeat([0, 1, 30, 1e5, 1000, 0, 3], 1600)
    sound = (rng.normal(size=len(levels)) * levels).clip(-32768, 32767).astype(np.int16)
    job = design_of(model, train="none", front_end=front_end).job
    expected = Signals.of(job.recipe.front_end, job.model).real_inputs(sound[:, None])
    assert expected.max() > 20 and np.array_equal(trainer.prepare(sound), expected[:, 0])
