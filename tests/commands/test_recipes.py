import tomllib

import pytest

import gradlet
from gradlet.api import read_job
from support.compiled import design_of, small_cnn

RECIPE = """
# every kind of table
train = "last:2"
ram = "96KiB"
dropout = { "6" = 0.2 }

[[loss]]
kind = "huber"
delta = 0.5

[optimizer]
kind = "sgd"
momentum = 0.9
weight_decay = 0.1
clip_norm = 2
lr = { kind = "cosine", start = 0.01, steps = 20, warmup = 3 }

[[group]]
match = "all:bias"
kind = "adamw"
"""


@pytest.fixture(scope="module")
def cnn(tmp_path_factory):
    return small_cnn(tmp_path_factory.mktemp("model") / "3 little-words.tflite")


def resolved(model, recipe=None, **options):
    return read_job(model, recipe, options)[1]


def test_defaults(cnn):
    recipe = design_of(cnn).recipe
    assert (recipe.name, recipe.target, recipe.train, recipe.batch_size) == (
        "model_3_little_words",
        "portable",
        "all",
        8,
    )
    assert (recipe.optimizer.kind, recipe.optimizer.lr.start, recipe.loss[0].kind) == ("adam", 0.001, "cross_entropy")
    assert resolved(cnn, optimizer="sgd").optimizer.lr.start == 0.01


def test_a_group_inherits_what_means_something_for_its_kind(cnn):
    recipe = resolved(cnn, tomllib.loads(RECIPE))
    (group,) = recipe.group
    assert (group.optimizer.lr, group.optimizer.weight_decay, group.optimizer.momentum) == (recipe.optimizer.lr, 0.1, 0)


def test_an_option_beats_the_recipe_and_leaves_the_rest_of_its_table(cnn):
    recipe = resolved(cnn, tomllib.loads(RECIPE), train="all", lr=0.5, loss="mae")
    assert (recipe.train, recipe.optimizer.lr.kind, recipe.optimizer.momentum) == ("all", "constant", 0.9)
    assert (recipe.loss[0].kind, recipe.ram, recipe.clip_norm) == ("mae", 96 * 1024, 2)
    assert resolved(cnn, tomllib.loads(RECIPE), optimizer="lamb").optimizer.momentum == 0
    assert resolved(cnn, {"optimizer": {"momentum": 0.5}}, optimizer="sgd").optimizer.momentum == 0.5


def test_the_folders_recipe_means_the_same(cnn, tmp_path):
    gradlet.compile(cnn, tmp_path, tomllib.loads(RECIPE))
    assert resolved(cnn, tmp_path / "source/recipe.toml") == design_of(cnn, tomllib.loads(RECIPE)).recipe


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\n"), ("utf-8", "\r\n"), ("utf-16", "\r\n")])
def test_a_recipe_saved_on_windows_reads_the_same(cnn, tmp_path, encoding, newline):
    (tmp_path / "recipe.toml").write_text(RECIPE, encoding, newline=newline)
    assert resolved(cnn, tmp_path / "recipe.toml") == resolved(cnn, tomllib.loads(RECIPE))


@pytest.mark.parametrize(("text", "size"), [("150000", 150000), ("64kB", 64000), ("1.5 MiB", 1572864), (4096, 4096)])
def test_sizes(cnn, text, size):
    assert resolved(cnn, ram=text).ram == size


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("batchsize = 4", "unknown key 'batchsize'; did you mean 'batch_size'"),
        ("[optimizer]\nmomentun = 0.9", "unknown key 'optimizer.momentun'; did you mean 'momentum'"),
        ("lr = 0.1", r"lr belongs in the \[optimizer\] table"),
        ('batch_size = "4"', "batch_size must be a whole number"),
        ("batch_size = true", "batch_size must be a whole number"),
        ("train = 3", "train must be a string in quotes"),
        ('target = "cortex-m5"', "target must be one of .*cortex-m55"),
        ('ram = "64k"', "ambiguous; write 64KiB or 64kB"),
        ('name = "2fast"', "name must be a C identifier"),
        ('name = "string"', "would clash"),
        ("[optimizer]\nlr = nan", "optimizer.lr must be a number"),
        ("[optimizer]\nmomentum = 0.9", "optimizer.momentum has no meaning for adam"),
        ('[optimizer]\nkind = "sgd"\nnesterov = true', "nesterov needs momentum"),
        ('[optimizer]\nlr = { kind = "step", start = 0.1, steps = 5 }', "optimizer.lr.factor must be .* is missing"),
        ('[[group]]\nmatch = "all"\nclip_norm = 1', r"unknown key 'group\[0\].clip_norm'"),
        ('[[group]]\nmatch = "all:bias"\n[[group]]\nmatch = "6"', r"group\[1\].match: .* also in group\[0\]"),
        ('train = "6"\n[[group]]\nmatch = "0"', r"group\[0\].match: '0' selects nothing that is trained"),
        ('train = "6"\nfreeze = "last:1"', "leaves nothing"),
        ('dropout = { "6" = 1.0 }', "dropout.6 must be a number of 0 or more and below 1"),
        ('batch_norm = "batch"', "no BatchNorm survives"),
        ('[[loss]]\nkind = "binary_cross_entropy"', "use cross_entropy"),
        ("[[loss]]\noutput = 1", "outputs are 0 to 0"),
        ("train = last:2", "not valid TOML.*line 1"),
    ],
)
def test_a_wrong_recipe_names_the_key_and_the_remedy(cnn, tmp_path, text, message):
    (tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(gradlet.GradletError, match=message):
        design_of(cnn, tmp_path / "recipe.toml")
