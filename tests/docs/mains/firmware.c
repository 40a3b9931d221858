#include <assert.h>

static int times_served;

void serve_everything_else(void) { times_served++; }

int main(void) {
    static float input[KWS_INPUT_SIZE];
    assert(start() == GRADLET_OK);
    for (int i = 0; i < KWS_BATCH_SIZE; i++) assert(learn(input, 1) == GRADLET_OK);
    assert(kws_step(&state) == 1);
    assert(times_served >= KWS_BATCH_SIZE);
    const int32_t label = 1;
    assert(kws_train_begin(&state, &arena, input, &label, NULL, NULL) == GRADLET_AGAIN);
    stop_learning();
    assert(learn(input, 1) == GRADLET_OK);
}
