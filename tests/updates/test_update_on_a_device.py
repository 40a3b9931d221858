"""`load_compatible` on QEMU: its stack, and flash that fails or garbles at any read."""

import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.emit.text import initializer
from support.firmware import run_on_qemu

CASES = [("cortex-m0plus", "gcc -O0 -fstack-protector-all")]
STRIDE = int(os.environ.get("GRADLET_READ_STRIDE", 5))
"""Every so many reads start an outage."""
if os.environ.get("GRADLET_EVERY_BUILD"):
    builds = [f"{compiler} -O{level}" for compiler in ("gcc", "clang") for level in "012s"]
    CASES += itertools.product(("cortex-m0plus", "cortex-m4", "cortex-m55"), builds)

MAIN = r"""
static long reads, outage_from, outage_to;
static int garbles;

static int flash_read(void *context, uint32_t offset, void *data, uint32_t size) {
    const int is_out = ++reads >= outage_from && reads < outage_to;
    for (uint32_t i = 0; i < size; i++) ((volatile uint8_t *)data)[i] = offset + i < sizeof old ? old[offset + i] : 0;
    if (is_out) ((uint8_t *)data)[size / 2] ^= 1 << reads % 8;
    return (void)context, is_out && !garbles;
}

static const gradlet_flash flash = {NULL, flash_read, NULL, NULL, 2 * 4096, 4096, 8};

int main(void) {
    static net_state loaded, first;
    volatile uint32_t *top;
    int words = 1024;
    __asm volatile("mov %0, sp" : "=r"(top));
    for (int word = 1; word <= words; word++) top[-word] = 0x5AC3E187;
    const gradlet_status taken = net_load_compatible(&loaded, &net_scratch, &flash);
    while (top[-words] == 0x5AC3E187) words--;
    printf("%d %d\n", 4 * words, (int)NET_STACK_BYTES);
    CHECK(taken == GRADLET_WEIGHTS_ONLY);
    net_init(&first), net_init(&net_b), net_scale_rate(&net_b, 0.5f);
    CHECK(memcmp(&loaded, &first, sizeof first));

    const long all_reads = reads, lengths[] = {1, 4, 1 << 20};
    for (int fault = 0; fault < 6; fault++) {
        for (outage_from = 1 + fault % STRIDE; outage_from <= all_reads; outage_from += STRIDE) {
            net_a = net_b, reads = 0, garbles = fault % 2, outage_to = outage_from + lengths[fault / 2];
            const gradlet_status status = net_load_compatible(&net_a, &net_scratch, &flash);
            if (status == GRADLET_WEIGHTS_ONLY) {
                CHECK(!memcmp(&net_a, &loaded, sizeof net_a));
                continue;
            }
            CHECK(status != GRADLET_OK && lengths[fault / 2] > 1);
            CHECK(!memcmp(&net_a, &net_b, sizeof net_a) ||
                  (status == GRADLET_FLASH_ERROR && !memcmp(&net_a, &first, sizeof net_a)));
        }
    }
    return 0;
}
"""
CALLBACK_BYTES = 32


@pytest.mark.parametrize(("core", "build"), CASES)
def test_it_keeps_to_its_stack_and_loads_right_or_not_at_all(tmp_path, core, build):
    shutil.unpack_archive(Path(__file__).parents[1] / "compatibility" / "release_1" / "int8.zip", tmp_path)
    options = {"train": "last:2", "spare_classes": 2, "optimizer": "sgd", "batch_size": 1}
    gradlet.compile(tmp_path / "int8.tflite", tmp_path / "new", name="net", target=core, **options)
    record = np.fromfile(tmp_path / "checkpoint.bin", np.uint8)
    code = f"#define STRIDE {STRIDE}\nstatic const uint8_t old[] = {{\n{initializer(record)}}};{MAIN}"
    compiler, *flags = build.split()
    used, allowed = map(int, run_on_qemu([open_folder(tmp_path / "new")], code, tmp_path, flags, compiler).split())
    print(f"{used} B of stack")
    assert used - CALLBACK_BYTES <= allowed
