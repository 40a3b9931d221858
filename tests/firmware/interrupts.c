/* Predicts from SysTick, at random instructions, while it learns and publishes. Then the two change places. */
#include <stdint.h>

#define VTOR (*(void *volatile *)0xE000ED08)
#define SYSTICK ((volatile uint32_t *)0xE000E010)
enum { CONTROL, RELOAD, CURRENT, RUNNING = 7, SYSTICK_VECTOR = 15, UPDATES = 1000 };
#ifdef __SOFTFP__
enum { SLOWNESS = 4 }; /* of a prediction, which must sometimes get through */
#else
enum { SLOWNESS = 1 };
#endif

static net_published published;
static net_predict_arena small;
static net_results expected[UPDATES + 1];
static volatile unsigned newest, is_publishing, predictions, inside, wrong;
static void *vectors[128] __attribute__((aligned(512)));

static void wait_at_random(uint32_t longest) {
    static uint32_t random = 1;
    random = random * 1664525u + 1013904223u;
    SYSTICK[RELOAD] = 100 + (random >> 8) % longest, SYSTICK[CURRENT] = 0, SYSTICK[CONTROL] = RUNNING;
}

static void stop_timer(void) { SYSTICK[CONTROL] = 0; }

static int equals(const net_results *found, unsigned update) {
    return !memcmp(found->y0, expected[update].y0, sizeof found->y0);
}

static void predict_on_tick(void) {
    net_results found;
    stop_timer();
    const gradlet_status status = net_predict_published(&published, &small, net_given0, net_OUTPUTS(found));
    wrong += status || !(equals(&found, newest) || (is_publishing && equals(&found, newest + 1)));
    predictions++, inside += is_publishing;
    wait_at_random(6000);
}

static void publish_on_tick(void) {
    static unsigned turn;
    stop_timer();
    net_publish(++turn % 3 ? &net_a : &net_b, &published);
    wait_at_random(6000 * SLOWNESS);
}

static gradlet_status learn(net_state *state, unsigned update) {
    net_given1[0] = (int32_t)(update * 7 / 3 % 5);
    return net_train(state, &net_scratch, net_SAMPLE, NULL, NULL);
}

int main(void) {
    unsigned changes = 0, overtaken = 0;
    net_init(&net_a), net_init(&net_b);
    CHECK(!net_predict(&net_b, &net_scratch, net_given0, net_OUTPUTS(expected[0])));
    for (unsigned update = 1; update <= UPDATES; update++) {
        CHECK(!learn(&net_b, update) && !net_predict(&net_b, &net_scratch, net_given0, net_OUTPUTS(expected[update])));
        changes += !equals(&expected[update], update - 1);
    }
    memcpy(vectors, VTOR, 8 * sizeof *vectors);
    vectors[SYSTICK_VECTOR] = predict_on_tick, VTOR = vectors;

    net_publish(&net_a, &published);
    __asm volatile("dsb" ::: "memory");
    wait_at_random(1);
    for (unsigned update = 1; update <= UPDATES; update++) {
        CHECK(!learn(&net_a, update));
        is_publishing = 1;
        net_publish(&net_a, &published);
        newest = update, is_publishing = 0;
    }
    stop_timer();
    CHECK(!memcmp(&net_a, &net_b, sizeof net_a) && net_step(&net_a) == UPDATES);

    net_init(&net_b);
    vectors[SYSTICK_VECTOR] = publish_on_tick;
    __asm volatile("dsb" ::: "memory");
    wait_at_random(1);
    unsigned torn = 0;
    for (unsigned round = 0; round < 200; round++) {
        net_results found;
        const gradlet_status status = net_predict_published(&published, &small, net_given0, net_OUTPUTS(found));
        overtaken += status == GRADLET_BUSY;
        torn += status != GRADLET_BUSY && (status || !(equals(&found, 0) || equals(&found, UPDATES)));
    }
    stop_timer();
    printf("changes=%u predictions=%u inside=%u wrong=%u overtaken=%u torn=%u\n", changes, predictions, inside, wrong,
           overtaken, torn);
    return 0;
}
