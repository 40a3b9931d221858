from importlib.util import find_spec

import pytest

import gradlet
from support import needs
from support.firmware import mlp
from support.tflite_files import Net


@pytest.fixture(scope="session")
def fleet():
    # Not imported here: gradlet.fleet sets Flower's switches first.
    if not find_spec("flwr"):
        needs.missing("package flwr")
    return needs.package("gradlet.fleet")


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    net = Net()
    return net.save(tmp_path_factory.mktemp("fleet") / "watch.tflite", mlp(net))


@pytest.fixture(scope="session")
def folder(model):
    gradlet.compile(model, model.with_name("c"), lr=0.01)
    return model.with_name("c")


@pytest.fixture(scope="session")
def built(folder):
    return gradlet.load(folder)


@pytest.fixture
def trainer(built):
    built.reset()
    return built
