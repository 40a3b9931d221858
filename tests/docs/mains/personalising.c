#include <assert.h>

int main(void) {
    static float input[KWS_INPUT_SIZE];
    const int32_t label = KWS_FIRST_SPARE_CLASS;
    float scores[KWS_OUTPUT_SIZE];
    start();
    for (int i = 0; i < 10; i++) {
        for (int j = 0; j < KWS_INPUT_SIZE; j++) input[j] = 3 + 0.1f * ((i + j) % 7);
        assert(record_example(i, input) == GRADLET_OK);
    }
    assert(learn_word(1, examples, &label) == GRADLET_OK);
    assert(kws_predict(&state, &arena, input, scores) == GRADLET_OK);
    for (int other = 0; other < KWS_CLASSES; other++) assert(other == label || scores[other] < scores[label]);
}
