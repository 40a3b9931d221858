/* SPDX-License-Identifier: MIT */
/* Adds up the time of each op and phase on a board, by the DWT's cycle counter, or else by SysTick. */
#define DEMCR GRADLET_REGISTER(0xE000EDFC)
#define DWT_CTRL GRADLET_REGISTER(0xE0001000)
#define DWT_CYCCNT GRADLET_REGISTER(0xE0001004)
#define DWT_LAR GRADLET_REGISTER(0xE0001FB0)
#define DWT_LSR GRADLET_REGISTER(0xE0001FB4)
#define SYST_CSR GRADLET_REGISTER(0xE000E010)
#define SYST_RVR GRADLET_REGISTER(0xE000E014)
#define SYST_CVR GRADLET_REGISTER(0xE000E018)

enum { NO_COUNTER, BY_DWT, BY_SYSTICK };
enum { PHASES = 4, SYSTICK_MASK = 0xFFFFFF, TRIES = 1000 };

/* For each phase of op -1, 0, 1 and so on; NULL unless timing. The top bit says that SysTick went round. */
static uint64_t *tallies, *tally;
static uint32_t counter, started, overhead;

static int dwt_runs(void) {
#if __ARM_ARCH_ISA_THUMB == 2 /* the smaller cores have no cycle counter */
    DEMCR |= 1u << 24;                      /* TRCENA */
    if (DWT_LSR & 1u) DWT_LAR = 0xC5ACCE55; /* a Cortex-M7 has a lock */
    if (DWT_CTRL & 1u << 25) return 0;      /* NOCYCCNT */
    DWT_CTRL |= 1u;                         /* CYCCNTENA */
    const uint32_t first = DWT_CYCCNT;
    for (int i = 0; i < TRIES; i++) {
        if (DWT_CYCCNT != first) return 1;
    }
#endif
    return 0;
}

/* From the core's clock, and without its interrupt. */
static int systick_runs(void) {
    SYST_CSR = 0, SYST_RVR = SYSTICK_MASK, SYST_CVR = 0, SYST_CSR = 5;
    for (int i = 0; i < TRIES; i++) {
        if (SYST_CVR) return 1;
    }
    return 0;
}

/* Ends one stretch and starts the next. A difference of two readings holds when the DWT's counter wraps. */
static __attribute__((noinline)) void lap(int op, int phase) {
    if (!tallies) return;
    const uint32_t ticks = counter == BY_DWT ? DWT_CYCCNT - started : (0u - SYST_CVR) & SYSTICK_MASK;
    if (tally) {
        *tally += ticks > overhead ? ticks - overhead : 0;
        if (counter == BY_SYSTICK && SYST_CSR & 1u << 16) *tally |= 1ull << 63; /* COUNTFLAG */
    }
    tally = &tallies[(op + 1) * PHASES + phase];
    if (counter == BY_DWT) started = DWT_CYCCNT;
    else SYST_CVR = 0;
}

static void end_laps(void) { lap(-1, 0), tally = NULL; }

/* The overhead is the least that an empty stretch takes. */
static void start_timing(uint64_t *table) {
    uint32_t least = UINT32_MAX;
    counter = dwt_runs() ? BY_DWT : systick_runs() ? BY_SYSTICK : NO_COUNTER;
    tallies = table, tally = NULL, overhead = 0;
    for (int i = 0; i < 8; i++) {
        table[0] = 0;
        lap(-1, 0), end_laps();
        if (table[0] < least) least = (uint32_t)table[0];
    }
    table[0] = 0, overhead = least;
}
