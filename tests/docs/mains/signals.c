#include <assert.h>

static int inputs;

static void count_input(const float *input) { inputs += input != NULL; }

int main(void) {
    static int16_t samples[KWS_FRONT_END_SAMPLES + 3 * KWS_FRONT_END_HOP];
    kws_front_end_reset(&front_end);
    assert(on_samples(samples, KWS_FRONT_END_SAMPLES - 1, count_input) == GRADLET_OK && inputs == 0);
    assert(on_samples(samples, 3 * KWS_FRONT_END_HOP + 1, count_input) == GRADLET_OK && inputs == 4);
}
