#include <assert.h>
#include <string.h>

int main(void) {
    static float input[KWS_INPUT_SIZE], before[KWS_OUTPUT_SIZE], after[KWS_OUTPUT_SIZE], direct[KWS_OUTPUT_SIZE];
    assert(on_audio_interrupt(input, before) == GRADLET_NO_CHECKPOINT);
    start();
    assert(on_audio_interrupt(input, before) == GRADLET_OK);
    for (int i = 0; i < KWS_BATCH_SIZE; i++) assert(learn(input, 1) == GRADLET_OK);
    assert(on_audio_interrupt(input, after) == GRADLET_OK && after[1] > before[1]);
    assert(kws_predict(&state, &arena, input, direct) == GRADLET_OK && !memcmp(direct, after, sizeof after));
}
