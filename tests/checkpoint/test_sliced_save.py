"""The cycles of a sliced save, on an emulated Cortex-M4. scenarios.c checks what it writes."""

import pytest

from gradlet.link.extensions.sliced_save import LEAST_CYCLES
from gradlet.tools.profile import PLUGIN_OPTIONS, build_plugin
from support.firmware import cnn, compiled, mlp, run_on_qemu

MAIN = """
__attribute__((naked, noinline)) static void begin(void) { __asm volatile("mov r11, r11\\n bx lr"); }
__attribute__((naked, noinline)) static void end(void) { __asm volatile("mov r10, r10\\n bx lr"); }

enum { ERASE = 16384 };
static volatile uint8_t cells[2 * ERASE];
static net_saver saver;
static uint32_t reads;

/* Two of three reads fail, and none calls memcpy, so that the callbacks' cycles can be told apart. */
static int flash_read(void *context, uint32_t offset, void *data, uint32_t size) {
    if (++reads % 3) return 1;
    while (size--) ((uint8_t *)data)[size] = cells[offset + size];
    return context != NULL;
}
static int flash_program(void *context, uint32_t offset, const void *data, uint32_t size) {
    while (size--) cells[offset + size] = ((const uint8_t *)data)[size];
    return context != NULL;
}
static int flash_erase(void *context, uint32_t offset) {
    for (uint32_t i = 0; i < ERASE; i++) cells[offset + i] = 0xFF;
    return context != NULL;
}

int main(void) {
    net_init(&net_a);
    for (uint32_t i = 0; i < 4; i++) {
        const uint32_t program = i < 2 ? 1 : 512;
        const gradlet_flash flash = {NULL, flash_read, flash_program, flash_erase, sizeof cells, ERASE, program};
        if (i == 2) cells[20] ^= 1; /* a header whose CRC is worked out twice */
        begin();
        gradlet_status status = net_save_begin(&net_a, &saver, &flash);
        end();
        while (status == GRADLET_AGAIN) {
            begin();
            status = net_save_resume(&net_a, &saver);
            end();
        }
        CHECK(status == GRADLET_OK);
        net_a.step++;
    }
    return 0;
}
"""


@pytest.mark.parametrize(("build", "int8", "limit"), [(mlp, False, 3000), (cnn, True, 19_000)])
def test_no_slice_exceeds_its_limit(tmp_path, build, int8, limit):
    recipe = {"optimizer": "sgd", "batch_size": 1, "slice_cycles": limit, "target": "cortex-m4"}
    folder = compiled(tmp_path, build, int8, **recipe)
    build_plugin(tmp_path)
    run_on_qemu([folder], MAIN, tmp_path, folder.manifest["cflags"], options=PLUGIN_OPTIONS)
    costs = [
        sum(int(cycles) for function, _, cycles in map(str.split, rows.splitlines()) if "flash_" not in function)
        for rows in (tmp_path / "counts").read_text().split("--\n")[:-1]
    ]
    print(f"{len(costs)} slices, the longest of {max(costs):,} cycles, in all {sum(costs):,}")
    assert max(limit, LEAST_CYCLES) / 2 < max(costs) <= max(limit, LEAST_CYCLES)
