#include <assert.h>

int main(void) {
    static float image[DIGITS_INPUT_SIZE] = {1, 0, 1};
    float before[DIGITS_OUTPUT_SIZE], after[DIGITS_OUTPUT_SIZE];
    start();
    assert(read_digit(image, before) == GRADLET_OK);
    for (int i = 0; i < 16; i++) assert(learn_digit(image, 7) == GRADLET_OK);
    assert(digits_step(&state) == 2);
    assert(read_digit(image, after) == GRADLET_OK);
    assert(after[7] > before[7]);
}
