import itertools
import random

import pytest

from gradlet.artifact.manifest import Port
from gradlet.data import read_dataset
from gradlet.errors import GradletError

PAIR = Port("in", (1, 2), "float32")
LABEL = Port("label", (1,), "int32", classes=3)
VALUE = Port("value", (1, 1), "float32")
FOUR = Port("x", (1, 4), "float32")
PLAIN = "a,b,label\n0.5,-1.25,walk\n1200.5,2,café\n"


@pytest.fixture
def read(tmp_path):
    def read(content, inputs=(PAIR,), targets=(LABEL,), class_names=None):
        (tmp_path / "d.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_dataset(tmp_path / "d.csv", inputs, targets, class_names)

    return read


def flat(data):
    return [array.ravel().tolist() for array in data.inputs + data.targets]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_encodings(read, encoding):
    assert read(PLAIN.replace("\n", "\r\n").encode(encoding)).class_names == ("café", "walk")


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "0.5,-1.25,1\n1200.5,2,0",
        "1,0.5,-1.25\r0,1200.5,2\r",
        "walk,0.5,-1.25\nrun,1200.5,2\n",
        "0.5,-1.25,0,1,0\n1200.5,2,1,0,0\n",
        "0,1,0,0.5,-1.25\n1,0,0,1200.5,2\n",
        "Log of 3 March\nRate,100\n\n" + PLAIN + "\n,,\n\0\0",
        "Log,,\nRate,100,\n0.5,-1.25,1\n1200.5,2,0",
        "a;b;label\n0,5;-1,25;walk;\n1.200,5;2;run;\n",
        "0,5\t\u22121,25\t1\n1 200,5\t2\t0\n",
        "0.5,\t-1.25,\t1\n1200.5,\t2,\t0\n",
        "# label a b\n1   5e-1 -1.25\n# paused\n 0 1200.5 2\n",
        "sep=|\n0.5|-1.25|1\n1200.5|2|0\n",
        '"a\n(g)","b",Class\n"0,5","-1,25","walk, fast"\n"1200,5",2,run\n',
        '0.5,-1.25,1\n"1,200.5",2,0\n',
        "Time (ms),a,activity,b\nms,g,,g\n10,0.5,1,-1.25\n20,1200.5,0,2\n",
        "a,b,label\n(1),(2),\n0.5,-1.25,1\n1200.5,2,0\n",
        "t,x,y,kind\n1,0.5,-1.25,1\n2,1200.5,2,0\n",
        "a,b,label\n-,-,\n0.5,-1.25,1\n1200.5,2,0\n",
        "timestamp,t,id,label\n1,0.5,-1.25,1\n2,1200.5,2,0\n",
        ",0,1,2\n0,0.5,-1.25,1\n1,1200.5,2,0\n",
        "400,410,label\n0.5,-1.25,1\n1200.5,2,0\n",
        "400,410,label\n0.5,-1.25,walk\n1200.5,2,run\n",
        ",a,b,label\n,0.5,-1.25,1\n,1200.5,2,0\n",
        "a,b,label\n0.5,-1.25,1\na,b,label\n1200.5,2,0\n",
        "a,b,label,notes\n0.5,-1.25,1,\n1200.5,2,0,\n",
        "a,b,label,notes\n0.5,-1.25,1,\n1200.5,2,0,loose strap\n",
        "in1,in2,y\n0.5,-1.25,1\n1200.5,2,0\n",
        "a,b,label_2,label_0,label_1\n0.5,-1.25,0,0,1\n1200.5,2,0,1,0\n",
        "#,a,b,label\n1,0.5,-1.25,1\n2,1200.5,2,0\n",
        "0.5,-1.25,1\n# 7,7,2\n1200.5,2,0\n",
        "walk,0.5,-1.25\n# run,7,7\nrun,1200.5,2\n",
        "# 2 3 4 5\n0.5 -1.25 1\n# 7 7 2\n1200.5 2 0\n",
        "a,b,kind,Remarks\n0.5,-1.25,walk,checked\n1200.5,2,run,checked\n",
        "who,a,b,label\nleft,0.5,-1.25,1\nright,1200.5,2,0\n",
    ],
)
def test_every_form_gives_the_same_samples(read, text):
    assert flat(read(text)) == [[0.5, -1.25, 1200.5, 2], [1, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of numbers"),
        (b"PK\3\4\0\0\x14 and more", "not a text table"),
        ("Title\n\n" + PLAIN + "1,oops,walk\n", r"row 6, column 2 \('b'\): 'oops' is not a number"),
        ("oops,1.5,0\n1.5,2.5,1\n2.5,3.5,2\n", "row 1, column 1: 'oops'"),
        (",,walk\n1.5,2.5,walk\n2.5,3.5,run\n", "row 1, column 1: the cell is empty"),
        ("5,walk\n1.5,2.5,walk\n2.5,3.5,run\n", "row 1, column 3"),
        (PLAIN + "1,nan,walk\n", "row 4, column 2 .*not a finite"),
        (PLAIN + "1,2,n/a\n", "row 4, column 3 .*missing"),
        (PLAIN + "1,2,Walk\n", "row 4, column 3 .*differ only in case"),
        (PLAIN + "1,2,1\n", "row 4, column 3 .*mix numbers"),
        (PLAIN + "1,2,run\n1,2,sit\n", "--classes 4"),
        (PLAIN + "1,2,walk,3\n", "row 4, column 4"),
        (PLAIN + '1,2,"walk\n3,4,walk\n', "row 4: a quote"),
        ("0.5,0.5,1\n0.5,0.5,3\n", "row 2, column 3: 3 is not a class"),
        ("0,0.5,1\n1,0.5,2\n", "either column 1 or column 3"),
        ("0,0.5,1\n1,0.5,3\n", "either column 1 or column 3"),
        ("0,1,2\n0.5,0.5,1\n", "row 1 .*header or a sample"),
        ("0,1,0\n0.5,0.5,1\n", "row 1 .*header or a sample"),
        ("400,410,420\n" + "0.5,0.25,1\n" * 8, "row 1 .*header or a sample"),
        ("label,a,b\n1,0.5,2\n#,0.5,2\n2,1,1\n", r"row 3, column 1 .*mix numbers \(1\) and names \('#'\)"),
        ("a,b,label\n1,2,0\n#,2,1\n3,4,1\n", "row 3, column 1 .*'#' is not a number"),
        ("walk,1,2\n# of steps,1,2\n", "row 2 may be a comment or a sample"),
        ("walk,1,2\n#walk,1,2\n", "row 2, column 1: '#walk' and 'walk' differ only"),
        (PLAIN + "1,2,walk.\n", "row 4, column 3 .*differ only"),
        (PLAIN + "#N/A,#N/A,walk\n", "row 4, column 1 .*not a number"),
        ("# a b label\n1 2 0\n# b a label\n2 1 1\n", "row 3 repeats the header in another order"),
        ("date,a,b,label\nMay,1,2,0\nJune,3,4,1\nTotal,4,6,1\n", "row 4 is titled 'Total'"),
        ("1,234\t5\t1\n7\t5\t0\n", "row 1, column 1: '1,234' may have"),
        ("1.234;5;1\n987;5;0\n", "row 1, column 1: '1.234' may have"),
        ("0,5;0,25;1\n0.5;5;0\n", "row 2, column 1: '0.5' has the decimal mark"),
        ("10,0.5,0.5,1\n20,0.5,0.5,0\n", "4 columns.*'timestamp'"),
        ("timestamp,a,label\n10,0.5,1\n", r"besides column 1 \('timestamp'\)"),
    ],
)
def test_a_wrong_or_ambiguous_file_is_refused(read, text, message):
    with pytest.raises(GradletError, match=rf"d\.csv: .*{message}"):
        read(text)


@pytest.mark.parametrize("delimiter", ",;\t ")
@pytest.mark.parametrize("header", ["", "label,a,b\n", "# keypad log\nlabel,a,b\n# 2 users took part\n"])
@pytest.mark.parametrize("labels", ["*#A#", "#*", "##", "*" + "#" * 50])
def test_a_hash_can_be_a_label(read, delimiter, header, labels):
    text = header + "".join(f"{label},{row}.5,7\n" for row, label in enumerate(labels))
    data = read(text.replace(",", delimiter))
    assert "".join(data.class_names[label] for label in data.targets[0].ravel()) == labels
    assert data.inputs[0][:, 0, 0].tolist() == [row + 0.5 for row in range(len(labels))]


@pytest.mark.parametrize("target", [LABEL, VALUE])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("0,1,2,3,0", "{x},{y}"),
        ("0,1,2,3,4", "{x},{y}"),
        ("0,1,2,3,0.1", "{x},{y}"),
        ("0,1,2,3,y", "{x},{y}"),
        ("0,1,2,3,price", "{x},{y}"),
        ("0,0,1,2,3", "{y},{x}"),
        (",0,1,2,3,0", "{y},{x},{y}"),
        (",0,0,1,2,3", "{y},{y},{x}"),
        ("Unnamed: 0,0,1,2,3,0", "{y},{x},{y}"),
        ("Exported\n0,1,2,3,0", "{x},{y}"),
        ("x1,x2,x3,x4,y", "{x},{y}"),
        ("y,X_0,X_1,X_2,X_3", "{y},{x}"),
    ],
)
def test_numbered_headers(read, target, header, row):
    lines = [header, row.format(x="0.5,1.5,2.5,0.25", y=0), row.format(x="3.5,0.5,7.5,1.5", y=1)]
    assert flat(read("\n".join(lines), [FOUR], [target])) == [[0.5, 1.5, 2.5, 0.25, 3.5, 0.5, 7.5, 1.5], [0, 1]]


@pytest.mark.parametrize("header", ["0,1,2,3,0", "0,1,2,3,species"])
def test_a_numbered_header_is_no_class(read, header):
    data = read(f"{header}\n" + "5,1,4,2,ash\n4,3,1,5,oak\n" * 4, [FOUR])
    assert (len(data), data.class_names) == (8, ("ash", "oak"))


@pytest.mark.parametrize("header", ["0,1,2,3,0", "0,0,1,2,3", "0,1,2,3,4"])
def test_a_numbered_header_over_whole_numbers_is_refused(read, header):
    with pytest.raises(GradletError, match="row 1 may be a header or a sample"):
        read(f"{header}\n5,1,4,2,1\n4,3,1,5,0\n", [FOUR])


def test_a_sample_that_counts_is_kept_under_a_header(read):
    assert flat(read("a,b,c,d,label\n0,1,2,3,0\n.5,.5,.5,.5,1\n", [FOUR]))[1] == [0, 1]


@pytest.mark.parametrize("target", [LABEL, VALUE])
def test_any_header_is_read_or_refused(read, target):
    for header in itertools.product(["in", "in1", "in2", "y", "label", "value", "time", "", "0"], repeat=3):
        try:
            data = read(",".join(header) + "\n0,1,2\n2,0,1\n", targets=[target])
        except GradletError:
            continue
        assert sorted([*data.inputs[0][-1].ravel(), *data.targets[0][-1].ravel()]) == [0, 1, 2]


def test_a_validation_file_keeps_the_training_numbers(read):
    names = ("run", "sit", "walk")
    data = read("1,2,walk\n", class_names=names)
    assert (flat(data)[1], data.class_names) == ([2], names)
    with pytest.raises(GradletError, match="row 2, column 3: 'jog' is not one of"):
        read("1,2,walk\n1,2,jog\n", class_names=names)


def test_an_images_blank_corner_is_not_its_label(read):
    pixels = ",".join(["0", *["200"] * 14, "0"])
    for text in (f"2,{pixels}\n1,{pixels}", f"{pixels},2\n{pixels},1"):
        assert flat(read(text, [Port("image", (1, 4, 4), "float32")]))[1] == [2, 1]


def test_float_targets(read):
    assert flat(read("1.5,2,3\n4,5,6\n", targets=[VALUE])) == [[1.5, 2, 4, 5], [3, 6]]
    assert flat(read("y,a,b\n1,2,3\n", targets=[VALUE])) == [[2, 3], [1]]
    assert flat(read("1,2,ok\n3,4,fault\n", targets=[VALUE]))[1] == [1, 0]
    assert flat(read("time,a,b\n9,1,2\n", targets=[Port("out", (1, 2), "float32")])) == [[1, 2], [1, 2]]


def test_columns_named_after_ports_may_come_in_any_order(read):
    assert flat(read("label,value,in_0,in_1\n2,7,8,9\n", inputs=[PAIR, VALUE])) == [[8, 9], [7], [2]]


def test_damaged_text_is_read_or_refused(read):
    rng = random.Random(0)
    for _ in range(400):
        text = list(rng.choice([PLAIN, "0,5;1;1\n2,5;3;0\n", "# t a b y\n1 2 3 1\n"]))
        for _ in range(rng.randint(1, 5)):
            text[rng.randrange(len(text))] = rng.choice(["", *',;\t\n"# .-1e'])
        try:
            assert read("".join(text)).inputs[0].shape[1:] == PAIR.shape
        except GradletError as error:
            assert "d.csv" in str(error)
