/* Firmware for QEMU: loads the region in flash.bin, learns, saves, and writes the region and its weights out. */
#include <stdio.h>
#include <string.h>

#include "net.h"

#define ERASE 256
#define PROGRAM 32

static uint8_t region[NET_REGION_BYTES(ERASE, PROGRAM) + ERASE];
static net_state state;
static net_arena arena;
static float weights[NET_WEIGHT_COUNT], input[NET_INPUT_SIZE];
static uintptr_t deepest = UINTPTR_MAX;

static inline __attribute__((always_inline)) uintptr_t stack_pointer(void) {
    uintptr_t value;
    __asm__ volatile("mov %0, sp" : "=r"(value));
    return value;
}

/* The callbacks are where the store's stack is deepest; their own frames are counted too. */
static void note_depth(void) { deepest = stack_pointer() < deepest ? stack_pointer() : deepest; }

static int flash_read(void *context, uint32_t offset, void *data, uint32_t size) {
    return note_depth(), !memcpy(data, (uint8_t *)context + offset, size);
}

static int flash_program(void *context, uint32_t offset, const void *data, uint32_t size) {
    return note_depth(), !memcpy((uint8_t *)context + offset, data, size);
}

static int flash_erase(void *context, uint32_t offset) { return note_depth(), !memset((uint8_t *)context + offset, 0xFF, ERASE); }

static void put(const char *name, const void *data, size_t size) {
    FILE *file = fopen(name, "wb");
    fwrite(data, 1, size, file);
    fclose(file);
}

int main(void) {
    const gradlet_flash flash = {region, flash_read, flash_program, flash_erase, sizeof region, ERASE, PROGRAM};
    const int32_t label = 1;
    FILE *file = fopen("flash.bin", "rb");
    memset(region, 0xFF, sizeof region);
    if (!file || !fread(region, 1, sizeof region, file)) return 1;
    net_init(&state);
    if (net_load(&state, &arena, &flash) || net_get_weights(&state, 0, NET_WEIGHT_COUNT, weights)) return 2;
    put("loaded.bin", weights, sizeof weights);
    for (int update = 0; update < 2; update++) {
        for (int i = 0; i < NET_INPUT_SIZE; i++) input[i] = (float)((i + update) % 7 - 3);
        if (net_train(&state, &arena, input, &label, NULL, NULL) || net_flush(&state, &arena)) return 3;
        if (net_save(&state, &arena, &flash)) return 4;
    }
    net_get_weights(&state, 0, NET_WEIGHT_COUNT, weights);
    put("saved.bin", weights, sizeof weights);
    put("dump.bin", region, sizeof region);
    printf("%u\n", (unsigned)(stack_pointer() - deepest));
    return 0;
}
