"""The C and the gateway that docs/fleet.md shows, run against each other."""

import subprocess

import numpy as np

from support.firmware import run
from support.fleets import listings, only_array, samples_of, vector_of

FIRMWARE = """
#include <stdio.h>
int link_read(void *data, uint32_t size) { return fread(data, 1, size, stdin) != size; }
int link_write(const void *data, uint32_t size) { return fwrite(data, 1, size, stdout) != size; }
int main(void) {
    static watch_state state;
    static watch_arena arena;
    float x[23];
    int32_t y;
    uint32_t samples = 0;
    watch_init(&state);
    if (receive_weights(&state)) return 1;
    for (; !link_read(x, sizeof x) && !link_read(&y, sizeof y); samples++)
        if (watch_train(&state, &arena, x, &y, NULL, NULL)) return 2;
    return watch_flush(&state, &arena) || send_update(&state, samples);
}
"""


def test_devices_behind_a_gateway_are_averaged(fleet, folder, trainer, tmp_path):
    source, device = tmp_path / "device.c", tmp_path / "device"
    source.write_text(listings("Move weights on a device")[0] + FIRMWARE)
    flags = ["-std=c99", "-Wall", "-Wextra", "-Wconversion", "-ffp-contract=off"]
    run("gcc", *flags, "-I", folder, source, *folder.glob("*.c"), "-o", device)

    def exchange(context, sent):
        samples = zip(*samples_of(context.node_config["partition-id"]), strict=True)
        sensed = b"".join(x.tobytes() + np.int32(y).tobytes() for x, y in samples)
        return subprocess.run([device], input=sent + sensed, capture_output=True, check=True).stdout

    gateway = {"exchange": exchange}
    exec(listings("Connect a device through a gateway")[0], gateway)
    # Not the weights in the firmware, so that they must really arrive.
    trainer.fit(*samples_of(9), epochs=1)
    start, vectors = fleet.get_weights(trainer), []
    result = fleet.simulate(lambda grid: fleet.FedAvg(folder).start(grid, start, 1), gateway["app"], 2)
    for node in range(2):
        trainer.reset()
        fleet.set_weights(trainer, start)
        trainer.train(*samples_of(node))
        trainer.flush()
        vectors.append(vector_of(trainer))
    np.testing.assert_allclose(only_array(result.arrays), np.average(vectors, 0, [11, 17]), 0, 1e-6)

    foreign = subprocess.run([device], input=b"0" * 32 + vectors[0].tobytes(), capture_output=True)
    assert (foreign.returncode, foreign.stdout) == (1, b"")
