"""Data for a fleet that trains `support.firmware.mlp`, and ways to run one."""

import numpy as np

from support.manual import blocks

CENTRES = np.random.default_rng(0).normal(size=(5, 23))


def samples_of(node):
    """Each node sees two of the five classes, and has its own number of samples."""
    rng = np.random.default_rng(node)
    y = rng.choice([node % 5, (node + 1) % 5], 11 + 6 * node)
    return (CENTRES[y] + rng.normal(size=(len(y), 23))).astype(np.float32), y


def own_samples(context):
    return samples_of(context.node_config["partition-id"])


def vector_of(trainer):
    return np.concatenate([array.ravel() for array in trainer.weights().values()])


def only_array(arrays):
    [array] = arrays.values()
    return array.numpy()


def mean_after_one_round(trainer, nodes, epochs=1):
    """In float64, and without Flower."""
    vectors = []
    for node in nodes:
        trainer.reset()
        trainer.fit(*samples_of(node), epochs=epochs)
        vectors.append(vector_of(trainer).astype(np.float64))
    return np.average(vectors, 0, [len(samples_of(node)[1]) for node in nodes])


def by_node(*nodes):
    """A client that is a different ClientApp, or function like one, on each node. Returning None is not answering."""
    return lambda message, context: nodes[context.node_config["partition-id"]](message, context)


def listings(heading):
    return blocks("docs/fleet.md", heading=heading)
