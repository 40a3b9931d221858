#include <assert.h>
#include <string.h>

static uint8_t region[KWS_REGION_BYTES(2048, 8)];

int my_read(void *context, uint32_t offset, void *data, uint32_t size) {
    memcpy(data, region + offset, size);
    return 0;
}

int my_program(void *context, uint32_t offset, const void *data, uint32_t size) {
    memcpy(region + offset, data, size);
    return 0;
}

int my_erase(void *context, uint32_t offset) {
    memset(region + offset, 0xFF, 2048);
    return 0;
}

int main(void) {
    static float input[KWS_INPUT_SIZE];
    const int32_t label = 1;
    assert(start() == GRADLET_NO_CHECKPOINT);
    assert(kws_train(&state, &arena, input, &label, NULL, NULL) == GRADLET_OK);
    assert(keep() == GRADLET_OK);
    assert(start() == GRADLET_OK);
    assert(kws_step(&state) == 1);
}
