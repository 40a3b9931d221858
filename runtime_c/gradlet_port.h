/* SPDX-License-Identifier: MIT */
/* Compiler quirks, in one place. Private to the generated sources.
 *
 * The firmware chooses the flags, and most of them leave no trace in a macro. So all assembly keeps these rules:
 * - It is a statement in a C function, never a naked function: GCC puts stack protectors and counters into those too.
 * - It names no core registers but r0 to r6, r8, r12 and lr. The others may hold a frame pointer, or a base that
 *   interrupts rely on, so even saving and restoring them is wrong. The compiler may hand them out.
 * - One statement needs at most 10 core registers, clobbers included.
 * - No call comes between a register variable and its statement, so both are in a GRADLET_INLINE function. */
#ifndef GRADLET_PORT_H
#define GRADLET_PORT_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Unoptimised, the kernels take many times their stack allowance. No macro tells -Og from -O2, so every level but -Os
 * becomes -O2. */
#if defined(__GNUC__) && !defined(__clang__) && defined(__arm__) && !defined(__OPTIMIZE_SIZE__)
#pragma GCC optimize("O2", "inline")
#endif

/* Around code that seldom runs, such as the store. Optimising it takes half the time of gradlet's builds on the PC. */
#if defined(GRADLET_QUICK_BUILD) && defined(__GNUC__) && !defined(__clang__)
#define GRADLET_BEGIN_COLD _Pragma("GCC push_options") _Pragma("GCC optimize(\"O0\")")
#define GRADLET_END_COLD _Pragma("GCC pop_options")
#else
#define GRADLET_BEGIN_COLD
#define GRADLET_END_COLD
#endif

/* With Helium on, GNU as 2.40 takes the scalar vcvtne that GCC emits for another instruction, and stops. The older
 * names of the same conversions assemble. */
#if defined(__ARM_FEATURE_MVE) && defined(__GNUC__) && !defined(__clang__)
#define GRADLET_RESPELL(types, integer, fixed)                                                                         \
    ".macro vcvtne." types " to, from, bits\n.ifb \\bits\n" integer "ne \\to, \\from\n.else\n" fixed                   \
    "ne \\to, \\bits\n.endif\n.endm\n"
__asm__(".ifndef .Lgradlet_respelled\n.set .Lgradlet_respelled, 1\n"
        GRADLET_RESPELL("f32.s32", "fsitos", "fsltos") GRADLET_RESPELL("f32.u32", "fuitos", "fultos")
        GRADLET_RESPELL("s32.f32", "ftosizs", "ftosls") GRADLET_RESPELL("u32.f32", "ftouizs", "ftouls") ".endif");
#endif

/* Given -mfpu=fpv5-d16, Clang still announces Helium's floats but assembles them only in functions that ask. */
#if defined(__clang__) && defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 2)
#define GRADLET_FEATURES __attribute__((target("mve.fp,fullfp16")))
#else
#define GRADLET_FEATURES
#endif

/* The attribute that gives the functions which follow their section. A model's source sets and clears it. */
#ifndef GRADLET_PLACE
#define GRADLET_PLACE
#endif

#if defined(__GNUC__) && !defined(__clang__)
/* Kernels stay out of line and are never cloned: that bounds the stack and the code, and keeps them in profiles. */
#define GRADLET_KERNEL static __attribute__((noinline, noclone)) GRADLET_PLACE
#elif defined(__GNUC__)
#define GRADLET_KERNEL static __attribute__((noinline)) GRADLET_FEATURES GRADLET_PLACE
#else
#define GRADLET_KERNEL static GRADLET_PLACE
#endif

#ifdef __GNUC__
#define GRADLET_HELPER static __attribute__((unused, no_instrument_function)) GRADLET_FEATURES GRADLET_PLACE
#if defined(__clang__) && !defined(__OPTIMIZE__)
/* Clang cannot be made to optimise, and would give each inlined copy its own room on the stack. */
#define GRADLET_INLINE GRADLET_HELPER
#else
#define GRADLET_INLINE static inline __attribute__((always_inline, unused, no_instrument_function))
#endif
#define GRADLET_ALIGNED __attribute__((aligned(4)))
typedef uint32_t __attribute__((may_alias)) gradlet_word;
typedef int64_t __attribute__((may_alias, aligned(4))) gradlet_long; /* the arena is aligned to words only */

/* A word at any address. Under -mno-unaligned-access it is read by bytes, which the library's memcpy may not do. */
typedef struct __attribute__((packed, may_alias)) {
    uint32_t value;
} gradlet_four_bytes;

GRADLET_INLINE uint32_t gradlet_load_four(const void *at) { return ((const gradlet_four_bytes *)at)->value; }
#else
#define GRADLET_HELPER static GRADLET_PLACE
#define GRADLET_INLINE static inline
#define GRADLET_ALIGNED
typedef uint32_t gradlet_word;
typedef int64_t gradlet_long;
#endif

/* Whether the vectors of GCC and Clang reach a PC's vector unit. */
#if defined(__GNUC__) && ((defined(__x86_64__) && defined(__SSE2__)) || (defined(__aarch64__) && defined(__ARM_NEON)))
#define GRADLET_HAS_PC_VECTORS 1
#else
#define GRADLET_HAS_PC_VECTORS 0
#endif

/* Goes before a loop that Clang would vectorise or unroll at the cost of hundreds of bytes of stack. */
#ifdef __clang__
#define GRADLET_AS_WRITTEN _Pragma("clang loop vectorize(disable) unroll(disable)")
#else
#define GRADLET_AS_WRITTEN
#endif

enum { GRADLET_PHASE_forward, GRADLET_PHASE_recompute, GRADLET_PHASE_backward, GRADLET_PHASE_update };
#ifndef GRADLET_HOOK
#define GRADLET_HOOK(op, phase) ((void)0)
#endif

/* Comes before the calls of each op. It also makes the compiler forget the addresses that it has worked out, which it
 * would keep on the stack from one pass to the next. `gradlet profile` has its own on QEMU. */
#if !defined(GRADLET_MARK) && defined(__GNUC__)
#define GRADLET_MARK(op, phase)                                                                                        \
    do {                                                                                                               \
        GRADLET_HOOK(op, GRADLET_PHASE_##phase);                                                                       \
        __asm__ volatile("" : "+r"(state), "+r"(arena));                                                               \
    } while (0)
#elif !defined(GRADLET_MARK)
#define GRADLET_MARK(op, phase) GRADLET_HOOK(op, GRADLET_PHASE_##phase)
#endif

#if defined(__GNUC__) && defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 2)
/* Shifted past its sign, only a float with an exponent of all ones reaches 0xFF000000. */
GRADLET_HELPER int gradlet_all_finite(const float *values, uint32_t count) {
    uint32_t largest = 0;
    __asm__ volatile("wlstp.32 lr, %2, 2f\n"
                     "1:\tvldrw.u32 q0, [%1], #16\n\tvshl.i32 q0, q0, #1\n\tvmaxv.u32 %0, q0\n\tletp lr, 1b\n"
                     "2:"
                     : "+r"(largest), "+r"(values) : "r"(count) : "lr", "s0", "s1", "s2", "s3", "memory");
    return largest < 0xFF000000u;
}
#else
/* The read is volatile and integer because -ffast-math deletes every other test for NaN. */
GRADLET_HELPER int gradlet_all_finite(const float *values, uint32_t count) {
    const volatile gradlet_word *words = (const volatile gradlet_word *)(const void *)values;
    uint32_t carries = 0;
    /* Adding one to an exponent of all ones carries into the sign's place. */
    for (; count >= 4; count -= 4, words += 4) {
        carries |= (words[0] & 0x7F800000u) + 0x00800000u;
        carries |= (words[1] & 0x7F800000u) + 0x00800000u;
        carries |= (words[2] & 0x7F800000u) + 0x00800000u;
        carries |= (words[3] & 0x7F800000u) + 0x00800000u;
    }
    for (; count; count--, words++) carries |= (words[0] & 0x7F800000u) + 0x00800000u;
    return !(carries >> 31);
}
#endif

#endif
