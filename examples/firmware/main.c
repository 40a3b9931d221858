/* A digit reader whose camera sits one pixel off. It learns to cope while it goes on reading, and keeps what it
 * learned through a power cut. */
#include "board.h"
#include "digits.h"
#include "samples.h"

enum { EPOCHS = 4, STEPS_PER_EPOCH = TRAIN_SAMPLES / DIGITS_BATCH_SIZE, CYCLES_PER_FRAME = 100000 };
_Static_assert(FLASH_SIZE >= DIGITS_REGION_BYTES(FLASH_ERASE_SIZE, FLASH_PROGRAM_SIZE), "the flash region is too small");

static digits_state state;
static digits_arena arena;
static float image[DIGITS_INPUT_SIZE], scores[DIGITS_OUTPUT_SIZE];
static int32_t label;

/* All that the interrupt shares with the code that learns. */
static digits_published published;
static volatile int frames, frames_read, frames_right;

static int32_t capture(const sample *seen, float *pixels) {
    for (int i = 0; i < DIGITS_INPUT_SIZE; i++) pixels[i] = seen->pixels[i] / 16.0f;
    return seen->digit;
}

static int best_digit(const float *of_digits) {
    int best = 0;
    for (int digit = 1; digit < DIGITS_OUTPUT_SIZE; digit++) best = of_digits[digit] > of_digits[best] ? digit : best;
    return best;
}

/* The product's real job. It may cut into training, publishing or saving at any instruction. */
void on_timer(void) {
    static digits_predict_arena own_arena;
    static float frame[DIGITS_INPUT_SIZE], own_scores[DIGITS_OUTPUT_SIZE];
    const int32_t digit = capture(&test_samples[frames++ % TEST_SAMPLES], frame);
    if (digits_predict_published(&published, &own_arena, frame, own_scores) != GRADLET_OK) return;
    frames_read++;
    frames_right += best_digit(own_scores) == digit;
}

static int percent_correct(void) {
    int correct = 0;
    for (int i = 0; i < TEST_SAMPLES; i++) {
        label = capture(&test_samples[i], image);
        correct += digits_predict(&state, &arena, image, scores) == GRADLET_OK && best_digit(scores) == label;
    }
    return (100 * correct + TEST_SAMPLES / 2) / TEST_SAMPLES;
}

static gradlet_status learn_one_epoch(void) {
    gradlet_status status = GRADLET_OK;
    for (int i = 0; i < TRAIN_SAMPLES && status == GRADLET_OK; i++) {
        const uint32_t step = digits_step(&state);
        label = capture(&train_samples[i], image);
        status = digits_train_begin(&state, &arena, image, &label, 0, 0);
        while (status == GRADLET_AGAIN) {
            status = digits_train_resume(&state, &arena);
            /* A product would serve its radio and its watchdog here. */
        }
        if (digits_step(&state) != step) digits_publish(&state, &published);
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

    digits_publish(&state, &published);
    board_start_timer(CYCLES_PER_FRAME);
    for (int epoch = (int)digits_step(&state) / STEPS_PER_EPOCH + 1; epoch <= EPOCHS; epoch++) {
        if ((status = learn_one_epoch()) != GRADLET_OK) return failure("error: training gave %d\n", status);
        board_print("epoch %d: %d% right\n", epoch, percent_correct());
        if (is_first_boot && epoch == 2) board_fail_after(10001);
        if ((status = digits_save(&state, &arena, &board_flash)) != GRADLET_OK) return failure("error: save gave %d\n", status);
        board_print("saved step %d\n", (int)digits_step(&state));
    }

    __asm volatile("cpsid i" ::: "memory"); /* so that the three counts belong together */
    board_print("meanwhile the timer read %d of %d frames, %d of them right\n", frames_read, frames, frames_right);
    const int learned = percent_correct();
    board_print("gain: from %d% to %d%\n", factory, learned);
    return learned <= factory;
}
