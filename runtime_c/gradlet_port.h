/* Compiler quirks, in one place. Private to the generated sources. */
#ifndef GRADLET_PORT_H
#define GRADLET_PORT_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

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

/* `gradlet profile` defines this to learn which op the calls that follow belong to. */
#ifndef GRADLET_MARK
#define GRADLET_MARK(op, phase) ((void)0)
#endif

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
