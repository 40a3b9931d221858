/* SPDX-License-Identifier: MIT */
/* Training quantised tensors: saturation masks, and rounding that moves an integer by any step on average. */
#ifndef GRADLET_ROUNDING_H
#define GRADLET_ROUNDING_H

#include "gradlet_math.h"

/* Magnitudes, as below, of 256 and of infinity. */
#define GRADLET_SMALL_STEPS 0x43800000u
#define GRADLET_INFINITE 0x7F800000u

/* The bits of |x|, which order as the values do, with NaN last. Hidden from -ffast-math, which assumes no NaN. */
GRADLET_INLINE uint32_t gradlet_magnitude(float x) {
#ifdef __GNUC__
    uint32_t bits = gradlet_bits(x);
    __asm__("" : "+r"(bits));
#else
    volatile uint32_t bits = gradlet_bits(x);
#endif
    return bits & 0x7FFFFFFFu;
}

GRADLET_INLINE int8_t gradlet_saturate(int32_t x) {
#if defined(__GNUC__) && defined(__ARM_FEATURE_SAT) && defined(__thumb2__) /* Clang announces it for the M23 too */
    __asm__("ssat %0, #8, %0" : "+r"(x));
    return (int8_t)x;
#else
    return (int8_t)gradlet_hold(x, -128, 127);
#endif
}

/* `bits` moved up by one, with the new bit set if `offset` is at most `last`. */
GRADLET_INLINE uint32_t gradlet_shift_in(uint32_t bits, uint32_t offset, uint32_t last) {
#if defined(__GNUC__) && defined(__thumb2__)
    __asm__("cmp %2, %1\n adc %0, %0, %0" : "+r"(bits) : "r"(offset), "r"(last) : "cc");
    return bits;
#else
    return 2 * bits + (offset <= last);
#endif
}

/* floor(steps + random / 2^32), for |steps| below 256. */
GRADLET_INLINE int32_t gradlet_dither(float steps, uint32_t random) {
    return ((int32_t)(steps * 4194304.0f) + (int32_t)(random >> 10)) >> 22;
}

/* `old`, moved by any finite number of steps, but not beyond a limit, nor further beyond one than it is. */
GRADLET_HELPER int32_t gradlet_moved(int32_t old, float steps, uint32_t random, int32_t low, int32_t high) {
    steps = gradlet_clamp(steps, -8.0e9f, 8.0e9f);
    const int32_t sixteens = (int32_t)(steps * 0.0625f);
    const int64_t moved = old + 16 * (int64_t)sixteens + gradlet_dither(steps - 16.0f * (float)sixteens, random);
    if (old < low) low = old;
    if (old > high) high = old;
    return moved < low ? low : moved > high ? high : (int32_t)moved;
}

#endif
