/* Learns a machine's normal vibration for five minutes, then watches it. A file stands in for the accelerometer. */
#include <stdio.h>

#include "machine.h"

enum { FIFO = 32, LEARNING_SECONDS = 300, ODD_SECONDS_FOR_ALARM = 3 };

static machine_state state;
static machine_arena arena;
static machine_front_end front_end;

static gradlet_status on_second(const float *input) {
    static int second, odd_seconds;
    if (++second <= LEARNING_SECONDS) {
        const gradlet_status status = machine_train(&state, &arena, input, NULL, NULL);
        if (status != GRADLET_OK || second < LEARNING_SECONDS) return status;
        printf("%d s: watching\n", second);
        return machine_flush(&state, &arena);
    }
    float score = 0;
    const gradlet_status status = machine_novelty(&state, &arena, input, &score);
    /* One second in a hundred looks odd by chance, so an alarm takes a few in a row. */
    odd_seconds = score > 1 ? odd_seconds + 1 : 0;
    if (odd_seconds == ODD_SECONDS_FOR_ALARM) printf("%d s: alarm\n", second);
    return status;
}

int main(void) {
    FILE *accelerometer = fopen("accelerometer.raw", "rb");
    int16_t fifo[FIFO][MACHINE_FRONT_END_CHANNELS];
    float input[MACHINE_INPUT_SIZE];
    if (!accelerometer) return puts("error: there is no accelerometer.raw"), 1;
    machine_init(&state);
    machine_front_end_reset(&front_end);
    for (uint32_t count; (count = fread(fifo, sizeof fifo[0], FIFO, accelerometer));) {
        for (uint32_t start = 0, taken; start < count; start += taken) {
            gradlet_status status = machine_front_end_feed(&front_end, fifo[start], count - start, &taken, input);
            if (status == GRADLET_OK) status = on_second(input);
            if (status != GRADLET_OK && status != GRADLET_AGAIN) return printf("error: status %d\n", status), 1;
        }
    }
    return 0;
}
