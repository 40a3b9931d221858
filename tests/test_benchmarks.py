"""The gate on performance, with the measuring replaced by given figures."""

import json

import pytest

from benchmarks import performance

BASELINE = performance.read_baseline()
OWN = ("mlp", "mlp-adam", "gru", "lstm", "transformer")


@pytest.fixture
def measured(tmp_path, monkeypatch):
    """What a run will report. The script sees no third-party files, and writes to copies."""
    figures = performance.read_baseline()
    (tmp_path / "baseline.json").write_text(json.dumps(figures))
    monkeypatch.setattr(performance, "BASELINE", tmp_path / "baseline.json")
    monkeypatch.setattr(performance, "PAGE", tmp_path / "page.md")
    monkeypatch.setattr(performance, "THIRD_PARTY_CORPUS", tmp_path / "corpus")
    monkeypatch.setattr(performance, "run_all", lambda names: {name: figures[name] for name in names})
    return figures


def test_the_page_is_current():
    assert performance.page() == performance.PAGE.read_text("utf-8"), "run python benchmarks/performance.py --page"


def test_every_workload_has_a_baseline():
    assert list(BASELINE) == list(performance.WORKLOADS)


@pytest.mark.parametrize(("value", "status", "change"), [(900, 0, "-10.00%"), (1020, 0, "+2.00%"), (1021, 1, "+2.10%")])
def test_check_allows_2_percent(measured, capsys, value, status, change):
    performance.BASELINE.write_text(json.dumps({"mlp": {"ram": 1000}}))
    measured["mlp"] = {"ram": value}
    assert performance.main(["--check", "mlp"]) == status
    assert f"{change} from 1,000" in capsys.readouterr().out
    assert performance.read_baseline() == {"mlp": {"ram": 1000}}


def test_check_fails_on_a_figure_without_a_baseline(measured, capsys):
    measured["mlp-adam"]["m0plus"] = 1
    assert performance.main(["--check"]) == 1
    assert "not in it: mlp-adam m0plus" in capsys.readouterr().out


def test_workloads_without_their_files_are_left_out_by_name(measured, capsys):
    assert performance.main(["--check"]) == 0
    left_out = [line for line in capsys.readouterr().out.splitlines() if "left out" in line]
    assert [line.split()[0] for line in left_out] == [name for name in BASELINE if name not in OWN]
    assert left_out[0] == f"cnn is left out, for want of {performance.THIRD_PARTY_CORPUS / 'bench/cnn.io.npz'}"


def test_a_workload_that_was_asked_for_must_run(measured):
    assert performance.main(["--check", "mlp", "cnn"]) == 1


def test_ci_refuses_an_incomplete_corpus(measured, monkeypatch):
    monkeypatch.setenv("GRADLET_NO_SKIPS", "1")
    assert performance.main(["--check"]) == 0
    performance.THIRD_PARTY_CORPUS.mkdir()
    assert performance.main(["--check"]) == 1


def test_an_unknown_workload_is_refused(measured, capsys):
    with pytest.raises(SystemExit):
        performance.main(["mpl"])
    assert "no workload is named mpl" in capsys.readouterr().err


def test_measuring_some_workloads_keeps_the_others(measured):
    measured["mlp"]["m4"] = 12_345
    assert performance.main(["mlp"]) == 0
    assert performance.read_baseline() == BASELINE | {"mlp": measured["mlp"]}
    assert "| `mlp` | 12,345 |" in performance.PAGE.read_text("utf-8")
