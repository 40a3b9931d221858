"""Compiling test models, and checking the C against things that share no code with the compiler."""

import numpy as np

import gradlet
from gradlet import pipeline
from gradlet.api import read_job
from gradlet.artifact.folder import open_folder
from gradlet.cli.main import main
from gradlet.ir.execute import execute
from gradlet.tools.players import host_player
from gradlet.tools.verify import TRACING, verify
from support.tflite_files import Net


def trainer_for(model, out, recipe=None, **options):
    gradlet.compile(model, out, recipe, **options)
    return gradlet.load(out)


def job_for(model, recipe=None, **options):
    return pipeline.select(*read_job(model, recipe, options))


def design_of(model, recipe=None, **options):
    return pipeline.design(job_for(model, recipe, **options))


def failures_of(out, flags=()):
    folder = open_folder(out)
    with host_player(folder, [*TRACING, *flags]) as play:
        return verify(folder, play).failures


def run(capsys, *arguments):
    """The command line's status, stdout and stderr."""
    status = main([str(argument) for argument in arguments])
    return status, *capsys.readouterr()


def small_cnn(path, seed=0):
    """Ops: 0 conv, 1 depthwise, 2 max pool, 3 conv, 4 mean, 5 dense, 6 dense, 7 softmax."""
    net = Net(seed)
    x = net.conv(net.input((1, 8, 8, 3)), 6, activation="relu", name="body/conv")
    x = net.max_pool(net.depthwise(x, activation="relu6", name="body/depthwise"))
    x = net.mean(net.conv(x, 8, size=1, activation="relu", name="body/pointwise"))
    x = net.dense(net.dense(x, 7, activation="relu", name="head/dense_1"), 4, name="head/dense_2")
    return net.save(path, net.softmax(x))


def images(count, seed=0):
    """Data for `small_cnn`."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, 8, 8, 3)).astype(np.float32), rng.integers(0, 4, count)


def assert_matches_finite_differences(model, trainer, inputs, targets, objective, recipe=None, **options):
    """The C's exposed gradients against central differences, in float64, of the graph as the reader gave it.

    `objective` takes that graph's outputs. Each tensor is probed along its own gradient plus a random direction.
    """
    trainer.train(inputs, targets)
    gradients = trainer.gradients()
    job = design_of(model, recipe, **options).job
    graph, rng = job.model.graph, np.random.default_rng(0)
    largest = max(map(np.linalg.norm, gradients.values()))
    assert largest > 0
    for variable in job.variables:
        gradient = gradients[variable.name].astype(np.float64)
        noise = rng.normal(size=gradient.shape)
        direction = gradient / (np.linalg.norm(gradient) or 1) + noise / np.linalg.norm(noise) * 0.5
        whole = np.zeros(variable.parameter.tensor.shape)
        cut = variable.slice
        whole[(slice(None),) * cut.axis + (slice(cut.indices.start, cut.indices.stop),) if cut else ...] = direction
        sides = []
        for step in (1e-7, -1e-7):
            moved = {use.constant: use.constant.data + step * whole for use in variable.parameter.uses}
            values = execute(graph, dict(zip(graph.inputs, inputs, strict=True)) | moved)
            sides.append(objective([values[tensor] for tensor in graph.outputs]))
        error = abs((sides[0] - sides[1]) / 2e-7 - np.sum(gradient * direction))
        assert error <= 1e-3 * np.linalg.norm(gradient) + 1e-6 * largest + 1e-8, variable.name
