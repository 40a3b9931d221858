
#include <assert.h>

int main(void) {
    static const float output[KWS_FEATURE_0_SIZE] = {1.0f, 2.0f};
    kws_init(&state);
    for (int i = 0; i < KWS_BATCH_SIZE; i++) assert(learn(output, 3) == GRADLET_OK);
    assert(kws_step(&state) == 1 && sizeof arena < sizeof(kws_arena));
    return 0;
}
