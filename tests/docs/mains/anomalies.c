#include <assert.h>

static const float *noisy(float level) {
    static float input[FAN_INPUT_SIZE];
    static uint32_t noise = 1;
    for (int i = 0; i < FAN_INPUT_SIZE; i++) {
        noise = noise * 1664525u + 1013904223u;
        input[i] = level + (float)(noise >> 24) / 256;
    }
    return input;
}

int main(void) {
    int is_anomaly, alarms = 0;
    start();
    for (int i = 0; i < 300; i++) assert(learn(noisy(i % 2 ? 2 : 10)) == GRADLET_OK);
    assert(watch(noisy(2), &is_anomaly) == GRADLET_NO_FIT);
    assert(start_watching() == GRADLET_OK);
    for (int i = 0; i < 100; i++) assert(watch(noisy(i % 2 ? 2 : 10), &is_anomaly) == GRADLET_OK), alarms += is_anomaly;
    assert(alarms < 5);
    assert(watch(noisy(6), &is_anomaly) == GRADLET_OK && is_anomaly);
}
