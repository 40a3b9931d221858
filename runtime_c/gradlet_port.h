/* SPDX-License-Identifier: MIT */
/* Compiler quirks, in one place. Private to the generated sources. */
#ifndef GRADLET_PORT_H
#define GRADLET_PORT_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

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

#if defined(__GNUC__) && !defined(__clang__)
/* Kernels stay out of line and are never cloned: that bounds the stack and the code, and keeps them in profiles. */
#define GRADLET_KERNEL static __attribute__((noinline, noclone))
#elif defined(__GNUC__)
#define GRADLET_KERNEL static __attribute__((noinline))
#else
#define GRADLET_KERNEL static
#endif

#ifdef __GNUC__
#define GRADLET_HELPER static __attribute__((unused))
#define GRADLET_INLINE static inline __attribute__((always_inline, unused))
#define GRADLET_ALIGNED __attribute__((aligned(4)))
typedef uint32_t __attribute__((may_alias)) gradlet_word;
typedef int64_t __attribute__((may_alias, aligned(4))) gradlet_long; /* the arena is aligned to words only */
#else
#define GRADLET_HELPER static
#define GRADLET_INLINE static inline
#define GRADLET_ALIGNED
typedef uint32_t gradlet_word;
typedef int64_t gradlet_long;
#endif

/* `gradlet profile` defines this to learn which op the calls that follow belong to. Otherwise it makes the compiler
 * forget the addresses that it has worked out, which it would keep on the stack from one pass to the next. */
#if !defined(GRADLET_MARK) && defined(__GNUC__)
#define GRADLET_MARK(op, phase) __asm__ volatile("" : "+r"(state), "+r"(arena))
#elif !defined(GRADLET_MARK)
#define GRADLET_MARK(op, phase) ((void)0)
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
