/* Cuts a run into regions, and prints a line for each. cycle_plugin.c counts what happens between the two marker
 * instructions. Where QEMU loads no plugins, SysTick counts instructions instead, under -icount. */
#include <stdint.h>
#include <stdio.h>

#define VTOR (*(volatile uint32_t *)0xE000ED08)
#define SYSTICK ((volatile uint32_t *)0xE000E010) /* control, reload, value */
enum { PAINTED_WORDS = 16384, TICK_PERIOD = 1 << 24, CALIBRATION_INSTRUCTIONS = 2000000 };
static const uint32_t paint = 0xA5C3E187;

static volatile uint32_t *caller_stack;
static volatile uint32_t wraps;
static uint32_t started;
static int current_op;
static const char *current_phase;

__attribute__((naked, noinline)) static void gradlet_probe_on(void) { __asm volatile("mov r11, r11\n bx lr"); }
__attribute__((naked, noinline)) static void gradlet_probe_off(void) { __asm volatile("mov r10, r10\n bx lr"); }

#ifdef PROBE_TICKS
static void on_wrap(void) { wraps++; }

static uint32_t ticks(void) {
    uint32_t before, value;
    do before = wraps, value = SYSTICK[2];
    while (before != wraps);
    return before * TICK_PERIOD + (TICK_PERIOD - value) % TICK_PERIOD;
}

/* Boards differ in instructions per tick, so a loop of known length is timed first. */
__attribute__((constructor)) static void start_ticks(void) {
    static void (*vectors[16])(void) __attribute__((aligned(1024)));
    for (int i = 0; i < 8; i++) vectors[i] = ((void (*volatile *)(void))VTOR)[i];
    vectors[15] = on_wrap;
    VTOR = (uint32_t)vectors;
    SYSTICK[1] = TICK_PERIOD - 1, SYSTICK[2] = 0, SYSTICK[0] = 7;
    uint32_t trips = CALIBRATION_INSTRUCTIONS / 2, start = ticks();
    __asm volatile(".syntax unified\n 1: subs %0, #1\n bne 1b" : "+l"(trips) : : "cc");
    uint32_t taken = ticks() - start;
    printf("@calibration %d %lu\n", CALIBRATION_INSTRUCTIONS, (unsigned long)taken);
}
#else
#define ticks() wraps
#endif

void gradlet_probe_begin(void) {
    current_op = -1, current_phase = "forward";
    __asm volatile("mov %0, sp" : "=r"(caller_stack));
    for (int i = 1; i <= PAINTED_WORDS; i++) caller_stack[-i] = paint;
    started = ticks();
    gradlet_probe_on();
}

void gradlet_probe_layer(int op, const char *phase) {
    gradlet_probe_off();
    printf("@region %d %s %lu\n", current_op, current_phase, (unsigned long)(ticks() - started));
    current_op = op, current_phase = phase;
    started = ticks();
    gradlet_probe_on();
}

void gradlet_probe_end(void) {
    gradlet_probe_off();
    const uint32_t taken = ticks() - started;
    int words = PAINTED_WORDS;
    while (words && caller_stack[-words] == paint) words--;
    printf("@region %d %s %lu\n@end %d\n", current_op, current_phase, (unsigned long)taken, words * 4);
}
