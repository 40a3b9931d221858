"""Data for a fleet that trains `support.firmware.mlp`, and a grid that runs its nodes in this process."""

import numpy as np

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


class LocalGrid:
    """A node is a ClientApp, or any function like one. One that returns None never answers."""

    def __init__(self, *nodes):
        from flwr.app import Context, RecordDict
        from flwr.supercore.task_identity import TaskIdentity

        TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
        self.nodes = {n: (app, Context(1, n, {"partition-id": n}, RecordDict(), {})) for n, app in enumerate(nodes)}

    def get_node_ids(self):
        return list(self.nodes)

    def send_and_receive(self, messages, timeout):
        sent = ((message, *self.nodes[message.metadata.dst_node_id]) for message in messages)
        return [reply for message, app, context in sent if (reply := app(message, context)) is not None]
