"""Class names stay with the checkpoint, and cost a device nothing."""

import shutil

import numpy as np
import pytest

import gradlet
from gradlet.artifact.records import find_records
from gradlet.tools.checkpoints import call_on_region
from gradlet.tools.library import Status
from support import needs
from support.compiled import run
from support.learning import quick_trainer
from support.tflite_files import Net

NAMES = np.array(["jump", "rest", "wälk"])
Y = np.arange(60) % 3
X = (np.random.default_rng(0).normal(size=(60, 4)) / 4 + 2 * np.eye(3, 4)[Y]).astype(np.float32)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    root, net = tmp_path_factory.mktemp("names"), Net()
    model = net.save(root / "m.tflite", net.softmax(net.dense(net.input((1, 4)), 3)))
    trainer = quick_trainer(model, root / "c", lr=0.1, replay={"capacity": 9}, spare_classes=1)
    trainer.fit(X, NAMES[Y])
    trainer.save(root / "named.bin")
    return root, trainer


def names_in(path):
    (record,) = find_records(path.read_bytes())
    return bytes(record.behind[12:]).partition(b"COLS")[0].decode()


def test_a_table_that_lacks_a_class_keeps_the_numbers(work, tmp_path, capsys):
    root, trainer = work
    copy = shutil.copy(root / "named.bin", tmp_path / "copy.bin")
    rows = (",".join([*map(str, x), name]) for x, name in zip(X[Y > 0], NAMES[Y[Y > 0]], strict=True))
    (tmp_path / "day2.csv").write_text("\n".join(["a,b,c,d,label", *rows]), "utf-8")
    status, printed, error = run(capsys, "train", root / "c", "--data", tmp_path / "day2.csv", "--checkpoint", copy)
    assert status == 0 and "warning" not in error and "1 = rest, 2 = wälk" in printed
    trainer.load(copy)
    assert trainer.evaluate(X[Y > 0], Y[Y > 0]).accuracy == 1 and names_in(copy) == names_in(root / "named.bin")

    trainer.reset()
    trainer.save(copy)
    error = run(capsys, "train", root / "c", "--data", tmp_path / "day2.csv", "--checkpoint", copy)[2]
    assert "holds no class names" in error


def test_column_names_travel_too(work, tmp_path, capsys):
    root, trainer = work
    losses = []
    for order in ([0, 1, 2, 3], [2, 0, 3, 1]):
        checkpoint = shutil.copy(root / "named.bin", tmp_path / "copy.bin")
        for columns in ([0, 1, 2, 3], order):
            rows = (",".join([*map(str, x[columns]), name]) for x, name in zip(X, NAMES[Y], strict=True))
            header = ",".join([*np.array(list("abcd"))[columns], "label"])
            (tmp_path / "day.csv").write_text("\n".join([header, *rows]), "utf-8")
            arguments = "--data", tmp_path / "day.csv", "--checkpoint", checkpoint, "--epochs", 1
            assert run(capsys, "train", root / "c", *arguments)[0] == 0
            trainer.load(checkpoint)
            trainer.save(checkpoint)
        losses.append(trainer.evaluate(X, Y).loss)
    assert losses[0] == losses[1]


def test_seeds_that_name_only_some_classes_are_refused(work, tmp_path):
    np.savez(tmp_path / "seeds.npz", x=X[Y > 0], y=NAMES[Y[Y > 0]])
    with pytest.raises(gradlet.GradletError, match="names 2 of the 3 classes"):
        gradlet.compile(work[0] / "m.tflite", tmp_path / "c", replay={"capacity": 3, "seeds": tmp_path / "seeds.npz"})


def test_python_keeps_them_until_a_reset_or_another_checkpoint(work, tmp_path):
    root, trainer = work
    trainer.reset()
    trainer.save(plain := tmp_path / "plain.bin")
    assert plain.stat().st_size == trainer.manifest["checkpoint"]["bytes"]
    trainer.load(root / "named.bin")
    trainer.save(again := tmp_path / "again.bin")
    assert again.read_bytes() == (root / "named.bin").read_bytes()

    x, names = X[Y == 2], NAMES[Y[Y == 2]]
    trainer.fit(trainer.extract(x), names, epochs=1)
    trainer.replay.add(x[:2], names[:2])
    assert trainer.evaluate(x, names).accuracy == 1 and trainer.replay.counts() == [0, 0, 2, 0]
    trainer.fit(X, Y, epochs=1)
    trainer.save(again, weights_only=True)
    assert names_in(again) == '["jump", "rest", "w\\u00e4lk"]'
    trainer.load(plain)
    trainer.save(again)
    assert again.read_bytes() == plain.read_bytes()


def test_a_spare_class_takes_a_new_name_and_loses_it_when_removed(work, tmp_path):
    root, trainer = work
    trainer.load(root / "named.bin")
    label = trainer.add_class(-X[:4])
    trainer.train(-X[:4], ["clap"] * 4)
    trainer.save(path := tmp_path / "added.bin")
    assert label == 3 and names_in(path).endswith('lk", "clap"]')
    trainer.remove_class(label)
    trainer.save(path)
    assert names_in(path) == names_in(root / "named.bin")


def test_damaged_names_are_refused(work, tmp_path):
    root, trainer = work
    content, size = (root / "named.bin").read_bytes(), trainer.manifest["checkpoint"]["bytes"]
    for damaged in (*(content[:end] for end in range(size + 1, len(content))), content.replace(b"jump", b"bump")):
        (tmp_path / "damaged.bin").write_bytes(damaged)
        with pytest.raises(gradlet.GradletError, match=f"names are damaged.* {size:,} bytes"):
            trainer.load(tmp_path / "damaged.bin")


def test_the_first_releases_c_loads_the_file_from_the_smallest_region_and_saves_on(tmp_path):
    shutil.unpack_archive(needs.ROOT / "tests/compatibility/release_1/float.zip", tmp_path)
    trainer, results = gradlet.load(tmp_path / "c"), np.load(tmp_path / "results.npz")
    trainer.fit(results["x"], np.where(results["y"] > 0, "yes", "no"), epochs=1)
    trainer.save(path := tmp_path / "named.bin")
    assert names_in(path) == '["no", "yes"]'
    size, step = trainer.manifest["checkpoint"]["bytes"], trainer.step
    region = bytearray(path.read_bytes().ljust(2 * size, b"\xff"))
    for function in ("load", "save", "save", "load"):
        if function == "load":
            trainer.reset()
        assert call_on_region(trainer._library, function, region, size) == Status.OK and trainer.step == step
