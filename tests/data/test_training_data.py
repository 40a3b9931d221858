"""What `gradlet train` makes of its two files, and what it says about them."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from gradlet.artifact.manifest import Port
from gradlet.artifact.names import Names
from gradlet.cli.training_data import read_training_data
from gradlet.data.labels import DefaultNames
from gradlet.errors import GradletError

PAIR = Port("x", (1, 2), "float32")
LABEL = Port("label", (1,), "int32", classes=3)
VALUE = Port("target", (1, 1), "float32")
TABLE = "acc x,acc y,label\n0.5,7,1\n1.5,8,0\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(training, validation=None, known=(), port=PAIR, target=LABEL, columns=()):
        (tmp_path / "t.csv").write_text(training)
        (tmp_path / "v.csv").write_text(validation or "")
        folder = SimpleNamespace(inputs=[port], targets=[target], recipe={}, manifest={})
        return read_training_data(
            folder,
            Path("t.csv"),
            validation and Path("v.csv"),
            Names(known if isinstance(known, tuple) else tuple(known), columns),
        )

    return read


def flat(data):
    return [array.ravel().tolist() for array in data.inputs + data.targets]


def labelled(*labels):
    return "a,b,label\n" + "".join(f"0.5,7,{label}\n" for label in labels)


@pytest.mark.parametrize("target", [LABEL, VALUE])
@pytest.mark.parametrize(
    ("training", "validation"),
    [
        (TABLE, "acc y,acc x,label\n9,2.5,2\n"),
        (TABLE, "Label , ACC_Y,accX\n2,9,2.5\n"),
        (TABLE, "gain,acc y,label,who,acc x\n4,9,2,me,2.5\n"),
        (TABLE, "class,acc y,acc x\n2,9,2.5\n"),
        (TABLE, "2.5,9,2\n"),
        ("a,b,price\n0.5,7,1\n", "b,price,a\n9,2,2.5\n"),
        ("a,b,price\ng,g,EUR\n0.5,7,1\n", "b,a,price\ng,g,EUR\n9,2.5,2\n"),
        ("a,b,price\nm,s,EUR\n0.5,7,1\n", "in,in,out\nb,a,price\n9,2.5,2\n"),
        ("a,A,label\n0.5,7,1\n", "A,a,label\n9,2.5,2\n"),
        ("x+,x-,label\n0.5,7,1\n", "x-,x+,label\n9,2.5,2\n"),
        ("a,a,label\n0.5,7,1\n", "index,a,a,label\n0,2.5,9,2\n"),
        ("400,410,label\n0.5,7,1\n", "410,400,label\n9,2.5,2\n"),
        ("time,label,a,b\n10,1,0.5,7\n", "20,2,2.5,9\n"),
        ("time,label,a,b\n10,1,0.5,7\n", "b,a,label\n9,2.5,2\n"),
        ("time,label,a,b\n10,1,0.5,7\n", "2,2.5,9\n"),
        ("0.5,7,1\n", "label,a,b\n2,2.5,9\n"),
    ],
)
def test_validation_columns_are_matched(read, target, training, validation):
    assert flat(read(training, validation, target=target)[1]) == [[2.5, 9], [2]]


def test_without_a_header_the_labels_may_be_at_the_other_end(read):
    assert flat(read(TABLE, "2,2.5,9\n")[1]) == [[2.5, 9], [2]]


@pytest.mark.parametrize(
    ("training", "validation", "message"),
    [
        (TABLE, "acc x,acc z,label\n1,2,0\n", "lacks the training table's 'acc y', but has 'acc z'"),
        (TABLE, "acc x,label\n1,0\n", "lacks the training table's 'acc y';"),
        (TABLE, "acc x,acc y,gain\n1,2,0\n", "lacks the training table's 'label'"),
        ("a (g),b,label\n1,2,0\n", "a (mg),b,label\n1,2,0\n", r"lacks the training table's 'a \(g\)'"),
        (TABLE, "acc x,acc y,acc x,label\n1,2,3,0\n", "several columns are named 'acc x'"),
        ("a,a,label\n1,2,0\n", "a,label,a\n1,0,2\n", "several columns are named 'a'"),
        (TABLE, labelled("walk").replace("a,b,", "acc x,acc y,"), "names its classes but t.csv numbers them"),
        (labelled("run"), labelled("walk"), "'walk' is not one of the classes"),
    ],
)
def test_a_validation_table_that_does_not_match_is_refused(read, training, validation, message):
    with pytest.raises(GradletError, match=rf"v\.csv.* {message}"):
        read(training, validation)


def test_it_shows_how_a_table_was_read(read, capsys):
    read("Log\n\ntime,a,kind,b\nms,g,,g\n1,0.5,run,7\n# pause\ntime,a,kind,b\n2,1.5,sit,8\n", "b,a,kind\n7,1,sit\n")
    printed, notes = capsys.readouterr()
    assert printed.splitlines() == [
        "training: 2 samples from t.csv, under a header",
        "  input: 'a', 'b'",
        "  target: 'kind'",
        "validation: 1 sample from v.csv, under a header",
        "  input: 'a', 'b'",
        "  target: 'kind'",
        "classes: 0 = run, 1 = sit",
    ]
    assert "t.csv: ignored column 1 ('time')" in notes
    assert (
        "t.csv: skipped row 1 (above the header); row 4 (text above the first sample); row 6 (comment); "
        "row 7 (the header again)"
    ) in notes


def test_without_names_it_shows_the_columns_numbers(read, capsys):
    read("2,0.5,7\n")
    assert "with no header\n  input: columns 2-3\n  target: column 1\n" in capsys.readouterr().out


def test_a_wide_table_takes_as_few_lines(read, capsys):
    header = "label," + ",".join(f"pixel{number}" for number in range(784))
    read(header + ("\n# next\n1" + ",0" * 784) * 20, port=Port("image", (1, 28, 28), "float32"))
    lines = "".join(capsys.readouterr()).splitlines()
    assert len(lines) <= 5 and max(map(len, lines)) <= 120
    assert "input: 'pixel0', " in lines[1] and "..., 'pixel783' (784 columns)" in lines[1] and "20 in all" in lines[3]


@pytest.mark.parametrize(
    ("training", "validation", "note"),
    [
        ("a,b,price\n0.5,7,1\n", None, "the target is taken from column 3 ('price')"),
        (TABLE, None, "expect the order 'acc x', 'acc y'"),
        (",0,1,0\n0,0.5,7,1\n1,0.5,7,1\n", None, "row 1 holds numbers, but is taken for the header"),
        ("1,2,3\n0.5,0.25,1.5\n", None, "row 1 is taken for a sample"),
        ("".join(f"{row},0.5,2.5\n" for row in range(5)), None, "column 1 counts the rows"),
        (TABLE, "2.5,9,2\n", "v.csv: its inputs are taken to be in the training table's order"),
        (TABLE, "acc x,acc y,y\n2.5,9,2\n", "'y' is taken for the training table's 'label'"),
    ],
)
def test_guesses_are_said(read, capsys, training, validation, note):
    read(training, validation, target=VALUE)
    assert note in capsys.readouterr().err


@pytest.mark.parametrize(
    ("known", "labels", "numbers", "names", "note"),
    [
        ("walk jump rest", "rest walk", [2, 0], "walk jump rest", ""),
        ("walk", "sit walk run", [2, 0, 1], "walk run sit", "next free numbers: 'run', 'sit', from 1"),
        ("walk jump rest", "2 0", [2, 0], "walk jump rest", "taken for the class numbers"),
        ("2 1 10", "1 10", [1, 2], "2 1 10", "taken for the class names"),
        ("0 1 2", "2.0 1.0", [2, 1], "0 1 2", "taken for the class numbers"),
        ("0 1 other", "other 1", [2, 1], "0 1 other", ""),
        ("", "walk run", [1, 0], "run walk", "names 2 of the model's 3 classes"),
    ],
)
def test_known_classes_keep_their_numbers(read, capsys, known, labels, numbers, names, note):
    data, _ = read(labelled(*labels.split()), known=known.split())
    assert (flat(data)[1], data.class_names) == (numbers, tuple(names.split()))
    assert note in capsys.readouterr().err


def test_validation_may_hold_a_known_class_that_training_lacks(read):
    assert flat(read(labelled(0), labelled("rest"), known=["walk", "rest"])[1])[1] == [1]


@pytest.mark.parametrize(
    ("known", "label", "message"),
    [
        ("walk jump rest", "sit", "known classes are 'walk', 'jump', 'rest', and the model has no more for 'sit'"),
        ("walk", "Walk", "'Walk' and 'walk' differ only in case"),
        ("1 2", "0", "'0' is not one of the classes"),
        ("crane crane", "crane", "several classes are named 'crane'"),
    ],
)
def test_a_label_without_a_number_is_refused(read, known, label, message):
    with pytest.raises(GradletError, match=f"row 2, column 3 .*{message}"):
        read(labelled(label), known=known.split())


@pytest.mark.parametrize(
    ("header", "inputs", "note"),
    [("acc x,acc y", [0.5, 7], ""), ("ACC_Y,acc x", [7, 0.5], ""), ("acc x,up", [0.5, 7], "from left to right")],
)
def test_a_later_run_matches_the_columns_that_the_checkpoint_learned(read, capsys, header, inputs, note):
    data, _ = read(f"{header},label\n0.5,7,1\n", columns=("acc x", "acc y"))
    error = capsys.readouterr().err
    assert flat(data)[0] == inputs and note in error and bool(error) == bool(note)


def test_a_column_that_moved_beside_a_renamed_one_is_refused(read):
    with pytest.raises(GradletError, match="the checkpoint learned from the columns 'acc x', 'acc y'"):
        read("up,acc x,label\n0.5,7,1\n", columns=("acc x", "acc y"))


def test_numbered_columns_are_read_from_left_to_right(read):
    assert flat(read("ch2,ch1,label\n0.5,7,1\n")[0])[0] == [0.5, 7]


def test_wholly_other_names_replace_those_of_the_model_file(read, capsys):
    data, _ = read(labelled("tap", "clap"), known=DefaultNames(("yes", "no", "up")))
    assert data.class_names == ("clap", "tap") and "take the place of the model file's" in capsys.readouterr().err
    with pytest.raises(GradletError, match="the known classes are"):
        read(labelled("yes", "clap"), known=DefaultNames(("yes", "no", "up")))
