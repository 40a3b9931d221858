#include <assert.h>

int main(void) {
    static int8_t input[WAKE_INPUT_SIZE];
    uint8_t score = 255;
    start();
    assert(listen(input, &score) == GRADLET_OK && score < 128);
    for (int i = 0; i < WAKE_BATCH_SIZE; i++) assert(learn(input, 1) == GRADLET_OK);
    assert(wake_step(&state) == 1);
}
