/* SPDX-License-Identifier: MIT */
/* Plays scripts on a board. The PC keeps track of the buffers, and names each by its offset and size. */
#include "gradlet_link.h"
#include "gradlet_player.h"
#include "gradlet_timing.h"

static const uint32_t margin = 32;

#include "gradlet_commands.h"

#define PLAYER_BEGIN() lap(-1, 0)
#define PLAYER_END() end_laps()

/* Traced values that follow each other go out together, ahead of their call's result. */
enum { LONGEST_RUN = 32, KIND_BITS = 3 };
static struct {
    uint32_t index_and_kind, count;
    float values[LONGEST_RUN];
} run;

static void end_run(void) {
    if (run.count) give(&run, 8 + 4 * run.count);
    run.count = 0;
}

#ifdef GRADLET_TRACING
__attribute__((noinline)) void gradlet_trace(uint32_t index, int kind, float value) {
    const uint32_t key = index << KIND_BITS | (uint32_t)kind;
    if (!is_tracing) return;
    if (index + 1ull > WEIGHT_COUNT) fail("it traced a gradient outside the weights");
    if (run.count == LONGEST_RUN || key != run.index_and_kind + (run.count << KIND_BITS)) end_run();
    if (!run.count) run.index_and_kind = key;
    run.values[run.count++] = value;
}
#endif

static buffer take_buffer(void) {
    buffer each;
    each.bytes = mailbox.memory + take_word();
    each.size = take_word();
    return each;
}

/* So that the PC can tell which call crashed, and whether one hangs. */
static void before_call(uint32_t function) {
    mailbox.function = function, mailbox.calls++;
    share(&mailbox, sizeof mailbox);
}

static void after_call(void) {
    end_run();
    give(&(uint32_t){0}, 4);
}

static void serve(void *memory, size_t size, const void *description) {
    const uint32_t skipped = (0u - (uint32_t)memory) % CACHE_LINE;
    mailbox.memory = (uint8_t *)memory + skipped;
    mailbox.memory_size = memory && size > skipped ? (uint32_t)(size - skipped) / CACHE_LINE * CACHE_LINE : 0;
    mailbox.description = description;
#if __ARM_ARCH_ISA_THUMB == 2
    /* Every fault becomes a HardFault, so that one breakpoint catches all. */
    GRADLET_REGISTER(0xE000ED24) &= ~(7u << 16); /* SHCSR */
#endif
    mailbox.fault_handler = ((const volatile uint32_t *)GRADLET_REGISTER(0xE000ED08))[3]; /* VTOR */
    if (!setjmp(beginning)) exchange(STARTED, 0);

    /* The boxes may have grown over lines that the cache has yet to write back. */
    share(mailbox.memory, mailbox.memory_size);
    taken = mailbox.sent = run.count = 0, is_tracing = 0, tallies = NULL;
    for (;;) {
        const uint32_t command = take_word();
        if (command == TRACE) {
            is_tracing = 1;
        } else if (command == TIME) {
            start_timing((void *)take_buffer().bytes);
            give(&counter, sizeof counter);
        } else {
            play(command);
        }
    }
}
