#include <assert.h>

/* A buzz at a pitch of its own, in noise. */
static const int16_t *buzz(int period) {
    static int16_t clip[WORDS_FRONT_END_SAMPLES];
    static uint32_t noise = 1;
    for (int n = 0; n < WORDS_FRONT_END_SAMPLES; n++) {
        noise = noise * 1664525u + 1013904223u;
        clip[n] = (int16_t)(n % period * 8000 / period - 4000 + (int)(noise >> 22));
    }
    return clip;
}

int main(void) {
    float scores[WORDS_OUTPUT_SIZE], novelty;
    start();
    assert(hear(buzz(10), scores, &novelty) == GRADLET_NO_FIT);
    for (int i = 0; i < 25; i++) assert(teach(buzz(10 << i % 5), i % 5) == GRADLET_OK);
    assert(finish_lesson() == GRADLET_OK);
    assert(hear(buzz(40), scores, &novelty) == GRADLET_OK && scores[2] > 0.9f);
    assert(hear(buzz(3), scores, &novelty) == GRADLET_OK && novelty > 1);
}
