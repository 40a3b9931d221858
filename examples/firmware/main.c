/* A digit reader whose camera sits one pixel off. It learns to cope, and keeps what it learned through a power cut. */
#include "board.h"
#include "digits.h"
#include "samples.h"

enum { EPOCHS = 4, STEPS_PER_EPOCH = TRAIN_SAMPLES / DIGITS_BATCH_SIZE };
_Static_assert(FLASH_SIZE >= DIGITS_REGION_BYTES(FLASH_ERASE_SIZE, FLASH_PROGRAM_SIZE), "the flash region is too small");

static digits_state state;
static digits_arena arena;
static float image[DIGITS_INPUT_SIZE], scores[DIGITS_OUTPUT_SIZE];
static int32_t label;

static void capture(const sample *seen) {
    for (int i = 0; i < DIGITS_INPUT_SIZE; i++) image[i] = seen->pixels[i] / 16.0f;
    label = seen->digit;
}

static int percent_correct(void) {
    int correct = 0;
    for (int i = 0; i < TEST_SAMPLES; i++) {
        capture(&test_samples[i]);
        if (digits_predict(&state, &arena, image, scores) != GRADLET_OK) continue;
        int best = 0;
        for (int digit = 1; digit < DIGITS_OUTPUT_SIZE; digit++) best = scores[digit] > scores[best] ? digit : best;
        correct += best == label;
    }
    return (100 * correct + TEST_SAMPLES / 2) / TEST_SAMPLES;
}

static gradlet_status learn_one_epoch(void) {
    gradlet_status status = GRADLET_OK;
    for (int i = 0; i < TRAIN_SAMPLES && status == GRADLET_OK; i++) {
        capture(&train_samples[i]);
        status = digits_train_begin(&state, &arena, image, &label, 0, 0);
        while (status == GRADLET_AGAIN) {
            status = digits_train_resume(&state, &arena);
            /* A product would serve its radio and its watchdog here. */
        }
    }
    return status;
}

static int failure(const char *message, gradlet_status status) {
    board_print(message, status);
    return 1;
}

int main(void) {
    gradlet_status status = digits_self_test(&state, &arena, image, &label, scores);
    if (status != GRADLET_OK) return failure("error: the self-test gave %d\n", status);
    digits_init(&state);
    const int factory = percent_correct();
    board_print("boot: self-test passed; the factory model reads %d% right\n", factory);

    status = digits_load(&state, &arena, &board_flash);
    const int is_first_boot = status == GRADLET_NO_CHECKPOINT;
    if (!is_first_boot) {
        if (status != GRADLET_OK && status != GRADLET_WEIGHTS_ONLY) return failure("error: load gave %d\n", status);
        board_print("resumed at step %d: %d% right\n", (int)digits_step(&state), percent_correct());
    }

    for (int epoch = (int)digits_step(&state) / STEPS_PER_EPOCH + 1; epoch <= EPOCHS; epoch++) {
        if ((status = learn_one_epoch()) != GRADLET_OK) return failure("error: training gave %d\n", status);
        board_print("epoch %d: %d% right\n", epoch, percent_correct());
        if (is_first_boot && epoch == 2) board_fail_after(10001);
        if ((status = digits_save(&state, &arena, &board_flash)) != GRADLET_OK) return failure("error: save gave %d\n", status);
        board_print("saved step %d\n", (int)digits_step(&state));
    }

    const int learned = percent_correct();
    board_print("gain: from %d% to %d%\n", factory, learned);
    return learned <= factory;
}
