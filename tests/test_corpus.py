"""The list of third-party files is true, and a missing file is never passed over in silence."""

import hashlib

import pytest

from benchmarks import performance
from support import needs

LISTED = needs.THIRD_PARTY_FILES
THEIRS = "public/mlperf_kws_int8.tflite"


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Where third-party files are looked for. It does not exist yet."""
    monkeypatch.setattr(needs, "THIRD_PARTY_CORPUS", tmp_path / "corpus")
    return needs.THIRD_PARTY_CORPUS


def test_the_third_party_files_are_the_listed_ones():
    present = [name for name in LISTED if (needs.THIRD_PARTY_CORPUS / name).exists()]
    assert [name for name in present if sha256(needs.corpus(name)) != LISTED[name]["sha256"]] == []
    for name in LISTED:
        needs.corpus(name)


def test_each_entry_says_how_to_get_its_file():
    for name, entry in LISTED.items():
        assert {"licence", "sha256"} <= set(entry), name
        if name.endswith(".io.npz"):
            assert entry["made"] and entry["model"] in needs.CORPUS_FILES, name
        else:
            assert entry["repository"] and entry["path"] and ("commit" in entry or "made" in entry), name


def test_no_third_party_file_is_in_the_repository():
    hashes = {entry["sha256"] for entry in LISTED.values()}
    assert [name for name in needs.OWN_FILES if name in LISTED or sha256(needs.corpus(name)) in hashes] == []


def test_the_benchmarks_files_are_ours_or_listed():
    for workload in performance.WORKLOADS.values():
        model = workload["model"]
        assert {model, model.rpartition(".")[0] + ".io.npz"} <= set(needs.CORPUS_FILES)


def test_without_the_folder_ci_skips_by_name(folder, monkeypatch):
    monkeypatch.setenv("GRADLET_NO_SKIPS", "1")
    assert THEIRS in needs.corpus_models("*/*int8.tflite")
    assert needs.corpus("bench/cnn.tflite").exists()
    with pytest.raises(pytest.skip.Exception, match=THEIRS):
        needs.corpus(THEIRS)
    with pytest.raises(pytest.skip.Exception, match=r"bench/cnn\.io\.npz"):
        needs.recording("bench/cnn.tflite")


@pytest.mark.parametrize(("no_skips", "outcome"), [("", pytest.skip.Exception), ("1", pytest.fail.Exception)])
def test_an_incomplete_folder_or_a_missing_tool_fails_only_ci(folder, monkeypatch, no_skips, outcome):
    monkeypatch.setenv("GRADLET_NO_SKIPS", no_skips)
    # Both are caught, since a skip that escaped would only skip this test.
    either = (pytest.skip.Exception, pytest.fail.Exception)
    with pytest.raises(either, match="no-such-tool") as of_tool:
        needs.tool("no-such-tool")
    folder.mkdir()
    with pytest.raises(either, match=THEIRS) as of_file:
        needs.corpus(THEIRS)
    assert of_tool.type is of_file.type is outcome


def test_a_mistyped_name_or_pattern_is_an_error():
    with pytest.raises(pytest.fail.Exception, match="neither in tests/corpus nor listed"):
        needs.corpus("exports/no_such_model.onnx")
    with pytest.raises(ValueError, match="no corpus file matches"):
        needs.corpus_models("onert/*.circle")
