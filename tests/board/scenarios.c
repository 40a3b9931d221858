/* QEMU has neither a DWT nor a data cache, so this mocks those of a Cortex-M7. */
#include "board/net_harness.h"

#define REAL(address) (*(volatile uint32_t *)(address))
enum { TIMER_CONTROL = 0x40000000, TIMER_VALUE = 0x40000004, TIMER_RELOAD = 0x40000008 };
enum { CLEANED_COUNT = 0x20000004, CLEANED_LINES = 0x20000008 }; /* where the test reads the cache's log */

static volatile uint32_t demcr, lock, control, cycles, first_tick, spare;
static char memory[65536];

static volatile uint32_t *mock_dwt(uint32_t address) {
    const int is_open = demcr >> 24 & 1 && lock == 0xC5ACCE55;
    spare = 0;
    if (address == 0xE0001FB0) return &lock;
    if (address == 0xE0001FB4) spare = is_open ? 1 : 3;
    if (address == 0xE0001000 && is_open) return &control;
    /* It gains 1,000 cycles for each tick of the board's timer, and wraps 2,000 ticks after it was first read. */
    if (address == 0xE0001004 && control & 1) {
        if (!first_tick) first_tick = REAL(TIMER_VALUE);
        cycles = (first_tick - REAL(TIMER_VALUE) - 2000) * 1000;
    }
    return address == 0xE0001004 ? &cycles : &spare;
}

volatile uint32_t *mock_register(uint32_t address) {
    if (SCENARIO == DWT && address == 0xE000EDFC) return &demcr;
    if (SCENARIO == DWT && address >> 12 == 0xE0001) return mock_dwt(address);
    if (SCENARIO == DWT && address == 0xE000ED14) return spare = 1u << 16, &spare;
    if (SCENARIO == DWT && address == 0xE000EF70) return &REAL(CLEANED_LINES + 4 * (REAL(CLEANED_COUNT)++ % 65536));
    if (SCENARIO == NO_COUNTERS && address >> 4 == 0xE000E01) return spare = 0, &spare;
    return &REAL(address);
}

void misbehave(void *outputs_end) {
    if (SCENARIO == TRAP) __builtin_trap();
    if (SCENARIO == STRAY_WRITE) *(char *)outputs_end = 0;
    if (SCENARIO == WATCHDOG) REAL(0xE000ED0C) = 0x05FA0004;
    while (SCENARIO == HANG || SCENARIO == WATCHDOG) continue;
    for (int i = 0; SCENARIO == LONG_OP && i < 200000; i++) spare = 0;
}

int main(void) {
    while (SCENARIO == NEVER_THERE) continue;
    REAL(TIMER_RELOAD) = UINT32_MAX, REAL(TIMER_CONTROL) = 1;
    net_harness(memory + 1, SCENARIO == TIGHT ? 7000 : SCENARIO == CRAMPED ? 900 : sizeof memory - 1);
}
