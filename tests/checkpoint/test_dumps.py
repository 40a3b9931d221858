"""Dumps of flash on the PC: after a revert, with shared erase units, and in Intel HEX."""

import json
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import gradlet
from gradlet.artifact import intel_hex
from gradlet.artifact.records import find_records
from gradlet.errors import GradletError
from gradlet.tools.checkpoints import call_on_region
from gradlet.tools.library import Status
from support import needs
from support.compiled import run
from support.fleets import vector_of

ERASE, BASE, FIRMWARE = 8192, 0x0800F000, b"\x00\x10\x00\x20 GRDL code" * 256


def on_region(trainer, function, region):
    """Its flash erases to zeros, and only a unit that is still blank can be started."""
    return call_on_region(trainer._library, function, region, ERASE)


def learn(trainer, data, region):
    trainer.train(data["x"][:2], data["y"][:2])
    assert on_region(trainer, "save", region) == Status.OK


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """Trainers of the first release's folder, of the same recipe today, and of a firmware that trains another set."""
    root = tmp_path_factory.mktemp("dumps")
    shutil.unpack_archive(needs.ROOT / "tests/compatibility/release_1/float.zip", root)
    gradlet.compile(root / "tied.onnx", root / "same", root / "recipe.toml", name="net")
    gradlet.compile(root / "tied.onnx", root / "newer", train="last:1", batch_size=2, name="net")
    data = dict(np.load(root / "results.npz"))
    np.savez(root / "data.npz", x=data["x"], y=data["y"])
    return root, data, *(gradlet.load(root / name) for name in ("c", "same", "newer"))


@pytest.fixture(scope="module")
def reverted(work):
    """A dump of firmware and region, with two saves of one firmware and three of the next; and the former's weights."""
    root, data, _, same, newer = work
    region = bytearray(3 * ERASE)
    for trainer, saves in ((same, 2), (newer, 3)):
        trainer.reset()
        for _ in range(saves):
            learn(trainer, data, region)
    assert on_region(newer, "save_weights", region) == Status.OK
    (root / "dump.bin").write_bytes(FIRMWARE + region + (root / "replay.bin").read_bytes())
    needs.tool("objcopy")
    convert = ["objcopy", "-I", "binary", "-O", "ihex", f"--change-addresses={BASE}", "dump.bin", "dump.hex"]
    subprocess.run(convert, cwd=root, check=True)
    return vector_of(same)


@pytest.mark.parametrize("name", ["dump.bin", "dump.hex"])
def test_a_revert_gets_its_own_checkpoint_back(work, reverted, tmp_path, capsys, name):
    root, _, _, same, newer = work
    same.reset()
    assert same.load(root / name) and same.step == 2 and np.array_equal(vector_of(same), reverted)
    assert newer.load(root / name) is False
    status, out, _ = run(capsys, "export", root / "same", "--checkpoint", root / name, "-o", tmp_path / "m.onnx")
    assert status == 0 and "at step 2" in out


def test_the_first_release_sees_the_first_record_of_a_unit_and_its_saves_count(work, tmp_path):
    _, data, first, same, _ = work
    region = bytearray(3 * ERASE)
    first.reset()
    learn(first, data, region)
    assert on_region(same, "load", region) == Status.OK
    for _ in range(4):
        learn(same, data, region)
    assert not any(region[2 * ERASE :]) and same.step == 5
    assert on_region(first, "load", region) == Status.OK and first.step == 2
    learn(first, data, region)
    assert on_region(same, "load", region) == Status.OK and np.array_equal(vector_of(same), vector_of(first))
    (tmp_path / "dump").write_bytes(region)
    assert same.load(tmp_path / "dump") and same.step == 3
    learn(same, data, region)
    same.reset()
    assert on_region(same, "load", region) == Status.OK and same.step == 4


def listed(capsys, path):
    status, out, error = run(capsys, "inspect", path, "--json")
    assert status == 0, error
    return json.loads(out)["records"]


def test_inspect_lists_the_records(work, reverted, capsys):
    root, _, _, same, newer = work
    old, new = (trainer.manifest["checkpoint"]["identity"] for trainer in (same, newer))
    raw, from_hex = listed(capsys, root / "dump.bin"), listed(capsys, root / "dump.hex")
    assert [(each["kind"], each["identity"], each["step"]) for each in raw[:-1]] == [
        ("weights", new, None),
        *(("checkpoint", new, step) for step in (3, 2, 1)),
        *(("checkpoint", old, step) for step in (2, 1)),
    ]
    assert raw[-1]["kind"] == "replay" and not any(each["damage"] for each in raw)
    assert (raw[-2]["offset"], raw[-2]["bytes"]) == (len(FIRMWARE), same.manifest["checkpoint"]["bytes"])
    assert from_hex == [each | {"address": BASE + each["offset"]} for each in raw]
    status, out, _ = run(capsys, "inspect", root / "dump.hex")
    assert status == 0 and re.search(rf"{BASE + len(FIRMWARE):#010x} +2 +checkpoint +{old} +1 +644\n", out)
    status, _, error = run(capsys, "inspect", root / "dump.bin", "--train", "all")
    assert status == 2 and "--train is for a model" in error


def test_inspect_names_the_damage(work, reverted, tmp_path, capsys):
    dump = bytearray((work[0] / "dump.bin").read_bytes())
    newest, second, *_ = find_records(bytes(dump))
    dump[newest.offset + 100] ^= 1
    dump[second.offset + 9] ^= 1
    (tmp_path / "dump").write_bytes(dump[:-5])
    damage = [each["damage"] for each in listed(capsys, tmp_path / "dump")]
    assert damage == ["wrong checksum", *[None] * 4, "cut short", "broken header"]
    (tmp_path / "dump").write_bytes((work[0] / "checkpoint.bin").read_bytes() + b"NAME\x09")
    assert [each["damage"] for each in listed(capsys, tmp_path / "dump")] == ["broken names"]
    (tmp_path / "dump").write_bytes(b"\xff" * 4096)
    assert run(capsys, "inspect", tmp_path / "dump")[:2] == (0, "no records, in 4,096 B\n")
    shutil.copy(work[0] / "tied.onnx", tmp_path / "model.bin")
    assert "trains" in run(capsys, "inspect", tmp_path / "model.bin")[1]


def test_no_epochs_score_a_dump_and_write_nothing(work, reverted, capsys):
    root, data, _, same, _ = work
    before = {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in (root, *root.iterdir())}
    score = ["train", root / "same", "--data", root / "data.npz", "--epochs", 0, "--checkpoint"]
    status, out, error = run(capsys, *score, root / "dump.hex")
    same.load(root / "dump.bin")
    assert status == 0 and f"training loss {same.evaluate(data['x'], data['y']).loss:.4f}" in out, error
    assert "at step 2" in out and "epoch" not in out.replace(str(root), "")
    status, _, error = run(capsys, *score, root / "missing.bin")
    assert status == 2 and "cannot read" in error
    assert before == {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in (root, *root.iterdir())}


def test_intel_hex_stays_intel_hex_at_the_regions_address(work, reverted, tmp_path, capsys):
    root, _, _, same, newer = work
    path = shutil.copy(root / "dump.hex", tmp_path)
    assert run(capsys, "train", root / "same", "--data", root / "data.npz", "--epochs", 2, "--checkpoint", path)[0] == 0
    (record,) = listed(capsys, path)
    assert (record["address"], record["sequence"]) == (BASE + len(FIRMWARE), 1) and record["step"] > 2
    subprocess.run(["objcopy", "-I", "ihex", "-O", "binary", path, tmp_path / "raw"], check=True)
    assert same.load(tmp_path / "raw") and same.step == record["step"]
    text = (tmp_path / "dump.hex").read_bytes()
    for save in (newer.save, same.replay.save):
        with pytest.raises(GradletError, match="is Intel HEX"):
            save(path)
    assert (tmp_path / "dump.hex").read_bytes() == text


def test_intel_hex_never_gets_the_address_of_a_neighbouring_region(work, reverted, tmp_path):
    root, _, _, same, _ = work
    dump = bytearray((root / "dump.bin").read_bytes())
    dump[len(FIRMWARE) + 9] ^= 1
    neighbour = (root / "replay.bin").read_bytes()
    (tmp_path / "dump").write_bytes(intel_hex.encode(neighbour + dump, BASE))
    assert same.load(tmp_path / "dump") and same.step == 2
    with pytest.raises(GradletError, match="does not show where"):
        same.save(tmp_path / "dump")


def test_a_replay_memorys_file_is_number_one(work, tmp_path):
    work[3].replay.save(tmp_path / "replay.bin")
    (record,) = find_records((tmp_path / "replay.bin").read_bytes())
    assert record.sequence == 1


def test_a_newer_format_hides_no_older_record(work, tmp_path):
    root, data, _, same, _ = work
    (record,) = find_records((root / "checkpoint.bin").read_bytes())
    (tmp_path / "dump").write_bytes(record.packed() + replace(record, format=2, sequence=2).packed())
    assert same.load(tmp_path / "dump") and same.step == data["step"]


def test_hex_may_have_gaps_far_memories_and_any_order():
    parts = [(0x90000000, b"far"), (0xFFF8, bytes(range(40))), (0x10030, b"near"), (0x10000, bytes([8, 9]))]
    image = intel_hex.decode(b"".join(intel_hex.encode(data, address) for address, data in parts), 100)
    assert image.content == bytes(range(40)) + b"\xff" * 16 + b"nearfar"
    assert [image.address(offset) for offset in (0, 59, 60)] == [0xFFF8, 0x10033, 0x90000000]
    assert intel_hex.decode(b":020000021000ec\r\n:0100100041ae\r\n:00000001FF", 100).starts == ((0, 0x10010),)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (":0100000041BE\n:0100010041BE\n:00000001FF\n", "line 2 has a wrong checksum"),
        (":0100000041BE\n:01000100", "line 2 is not a colon"),
        (":0100000041BE\n", "cut short"),
        (":0200000041BD\n:00000001FF\n", "line 1 has a wrong length"),
        (":00000006FA\n:00000001FF\n", "line 1 has a wrong length or type"),
        (":0100000041BE\n:0100000042BD\n:00000001FF\n", "line 2 gives other bytes for 0x00000000"),
        ("0000041BE\n:00000001FF\n", "line 1 is not a colon"),
    ],
)
def test_damaged_hex_is_refused(work, tmp_path, capsys, text, complaint):
    (tmp_path / "dump.hex").write_text(text)
    with pytest.raises(GradletError, match=f"damaged Intel HEX: .*{complaint}"):
        work[3].load(tmp_path / "dump.hex")
    assert complaint in run(capsys, "inspect", tmp_path / "dump.hex")[2]
