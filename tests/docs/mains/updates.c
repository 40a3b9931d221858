#include <assert.h>
#include <string.h>

static uint8_t regions[2][KWS_REPLAY_REGION_BYTES(2048, 8)];

static int my_read(void *region, uint32_t offset, void *data, uint32_t size) {
    return !memcpy(data, (uint8_t *)region + offset, size);
}

static int my_program(void *region, uint32_t offset, const void *data, uint32_t size) {
    return !memcpy((uint8_t *)region + offset, data, size);
}

static int my_erase(void *region, uint32_t offset) { return !memset((uint8_t *)region + offset, 0xFF, 2048); }

int main(void) {
    const gradlet_flash flash = {regions[0], my_read, my_program, my_erase, sizeof *regions, 2048, 8};
    const gradlet_flash replay_flash = {regions[1], my_read, my_program, my_erase, sizeof *regions, 2048, 8};
    static float input[KWS_INPUT_SIZE];
    const int32_t label = KWS_FIRST_SPARE_CLASS;
    float before, after;
    assert(!start(&flash));
    assert(kws_replay_add(&replay, input, label) == GRADLET_OK);
    assert(kws_replay_save(&state, &arena, &replay, &replay_flash) == GRADLET_OK);
    assert(relearn(&replay_flash) == GRADLET_OK && kws_has_class(&state, label) && !kws_has_class(&state, label + 1));
    assert(kws_evaluate(&state, &arena, input, &label, NULL, &before) == GRADLET_OK);
    assert(relearn(&replay_flash) == GRADLET_OK);
    assert(kws_evaluate(&state, &arena, input, &label, NULL, &after) == GRADLET_OK && after < before);
    assert(kws_save(&state, &arena, &flash) == GRADLET_OK && start(&flash));
}
