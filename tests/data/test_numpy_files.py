import numpy as np
import pytest

from gradlet.artifact.manifest import Port
from gradlet.data import read_dataset
from gradlet.errors import GradletError

INPUTS = [Port("serving/in:0", (1, 2), "float32")]
TARGETS = [Port("label", (1,), "int32", classes=3)]
X, Y = np.array([[1.0, 2], [3, 4]]), np.array([2, 0])


def assert_read(path):
    data = read_dataset(path, INPUTS, TARGETS)
    assert (data.inputs[0][:, 0].tolist(), data.targets[0][:, 0].tolist()) == (X.tolist(), Y.tolist())


@pytest.mark.parametrize("keys", [("x", "y"), ("X", "y"), ("serving/in:0", "label")])
def test_npz(tmp_path, keys):
    np.savez(tmp_path / "d.npz", **dict(zip(keys, (X, Y), strict=True)), notes=np.array([{}]))
    assert_read(tmp_path / "d.npz")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [({"x": X}, "named 'y' or 'label', but holds 'x'"), ({"x": X.astype(object), "y": Y}, "'x' holds pickled")],
)
def test_bad_npz(tmp_path, arrays, message):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(GradletError, match=rf"d\.npz: .*{message}"):
        read_dataset(tmp_path / "d.npz", INPUTS, TARGETS)


def test_y_may_be_missing(tmp_path):
    np.savez(tmp_path / "d.npz", x=X)
    assert read_dataset(tmp_path / "d.npz", INPUTS, []).targets == ()
    rebuilt = read_dataset(tmp_path / "d.npz", INPUTS, [Port("out", (1, 2), "float32")])
    assert rebuilt.targets[0][:, 0].tolist() == X.tolist()


@pytest.mark.parametrize(
    "names", ["x y", "train_x train_y", "X_train y_train", "trainX trainY", "xtrain ytrain", "max_data max_labels"]
)
def test_npy_partner_is_found_from_either_file(tmp_path, names):
    np.save(tmp_path / "y_test", Y + 1)
    for name, array in zip(names.split(), (X, Y), strict=True):
        np.save(tmp_path / name, array)
    for name in names.split():
        assert_read(tmp_path / f"{name}.npy")


def test_npy_files_with_other_names_are_given_together(tmp_path):
    np.save(tmp_path / "a", X)
    np.save(tmp_path / "b", Y)
    assert_read(f"{tmp_path}/a.npy,{tmp_path}/b.npy")
    with pytest.raises(GradletError, match=r"X\.npy,Y\.npy"):
        read_dataset(tmp_path / "a.npy", INPUTS, TARGETS)


@pytest.mark.parametrize("name", ["d.npz", "d.npy", "d.csv"])
def test_missing_file(tmp_path, name):
    with pytest.raises(GradletError, match=f"{name}: cannot read the file"):
        read_dataset(tmp_path / name, INPUTS, TARGETS)


def test_damaged_npz_is_read_right_or_refused(tmp_path):
    path = tmp_path / "d.npz"
    np.savez_compressed(path, x=X, y=Y)
    content = path.read_bytes()
    for at in range(0, len(content), 5):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 0x41]) + content[at + 1 :]):
            path.write_bytes(damaged)
            try:
                assert_read(path)
            except GradletError as error:
                assert "d.npz" in str(error)
