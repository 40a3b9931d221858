/* SPDX-License-Identifier: MIT */
/* A board's end of the link to the PC: two boxes in RAM, which GDB fills and empties while the core stands at a
 * breakpoint. codegen/gradlet/tools/harness.py is the other end. */
#include <setjmp.h>
#include <stdint.h>
#include <string.h>

/* A test may put mocks in the registers' place. */
#ifndef GRADLET_REGISTER
#define GRADLET_REGISTER(address) (*(volatile uint32_t *)(address))
#endif

enum { CACHE_LINE = 32 };
enum { STARTED = 1, NEEDS_MORE, HAS_MORE, HAS_FAILED, GO_ON, START_OVER };

/* The inbox and the outbox start the memory. Neither they nor this share a cache line with anything else. */
static volatile struct __attribute__((aligned(CACHE_LINE))) {
    uint32_t turn, box_size, sent; /* the PC writes these three */
    uint32_t given, function, calls, fault_handler;
    uint8_t *memory;
    uint32_t memory_size;
    const void *description;
} mailbox;

static jmp_buf beginning;
static uint32_t taken;

/* A debugger may bypass the data cache of a Cortex-M7, M55 or M85, or use it. Cleaning and invalidating suits both. */
static void share(const volatile void *start, uint32_t size) {
#if __ARM_ARCH_ISA_THUMB == 2
    __asm__ volatile("dsb" ::: "memory");
    if (GRADLET_REGISTER(0xE000ED14) & 1u << 16) { /* CCR.DC */
        for (uint32_t at = 0; at < size; at += CACHE_LINE) {
            GRADLET_REGISTER(0xE000EF70) = (uint32_t)start + at; /* DCCIMVAC */
        }
    }
#endif
    (void)start, (void)size;
    __asm__ volatile("dsb\n\tisb" ::: "memory");
}

/* The breakpoint is here. */
static __attribute__((noinline)) void halt(void) { __asm__ volatile("nop" ::: "memory"); }

/* Waits for the PC. Interrupts are off around the breakpoint, or GDB's step over it could land in a handler. */
static void exchange(uint32_t reason, uint32_t shared_size) {
    mailbox.turn = reason;
    while (mailbox.turn == reason) {
        uint32_t mask;
        __asm__ volatile("mrs %0, primask\n\tcpsid i" : "=r"(mask) : : "memory");
        share(mailbox.memory, shared_size), share(&mailbox, sizeof mailbox);
        halt();
        share(&mailbox, sizeof mailbox), share(mailbox.memory, shared_size);
        __asm__ volatile("msr primask, %0" : : "r"(mask) : "memory");
    }
    mailbox.given = 0;
    if (mailbox.turn == START_OVER) longjmp(beginning, 1);
}

static void take(void *data, uint32_t size) {
    for (uint8_t *to = data; size;) {
        if (taken == mailbox.sent) exchange(NEEDS_MORE, 2 * mailbox.box_size), taken = 0;
        const uint32_t left = mailbox.sent - taken, count = size < left ? size : left;
        memcpy(to, mailbox.memory + taken, count);
        to += count, taken += count, size -= count;
    }
}

static void give(const void *data, uint32_t size) {
    for (const uint8_t *from = data; size;) {
        if (mailbox.given == mailbox.box_size) exchange(HAS_MORE, 2 * mailbox.box_size);
        const uint32_t room = mailbox.box_size - mailbox.given, count = size < room ? size : room;
        memcpy(mailbox.memory + mailbox.box_size + mailbox.given, from, count);
        from += count, mailbox.given += count, size -= count;
    }
}

static void fail(const char *problem) {
    mailbox.given = 0;
    give(problem, (uint32_t)strlen(problem));
    for (;;) exchange(HAS_FAILED, 2 * mailbox.box_size);
}
