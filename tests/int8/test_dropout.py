import numpy as np
import pytest

from support import needs
from support.compiled import failures_of, trainer_for


@pytest.mark.parametrize(("op", "rate"), [(0, 0.3), (1, 0.0), (9, 0.3)])
def test_dropout_ahead_of_a_reshape_leaves_predictions_as_they_were(op, rate, tmp_path):
    model = needs.corpus("exports/keras_int8_conv1d_har.tflite")
    plain = trainer_for(model, tmp_path / "plain", train="none")
    dropping = trainer_for(model, tmp_path / "out", dropout={str(op): rate})
    x = np.random.default_rng(0).normal(size=(5, *plain.manifest["inputs"][0]["shape"])).astype(np.float32)
    assert np.array_equal(dropping.predict(x), plain.predict(x))
    assert failures_of(tmp_path / "out") == []
