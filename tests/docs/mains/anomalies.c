#include <assert.h>

int main(void) {
    float window[PUMP_INPUT_SIZE];
    int is_anomaly;
    for (int i = 0; i < PUMP_INPUT_SIZE; i++) window[i] = 0.5f;
    start();
    for (int i = 0; i < 2000; i++) assert(learn(window) == GRADLET_OK);

    assert(watch(window, 0.01f, &is_anomaly) == GRADLET_OK);
    assert(!is_anomaly && pump_step(&state) == 2001);

    window[3] += 1;
    assert(watch(window, 0.01f, &is_anomaly) == GRADLET_OK);
    assert(is_anomaly && pump_step(&state) == 2001);
}
