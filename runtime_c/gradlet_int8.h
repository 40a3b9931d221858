/* SPDX-License-Identifier: MIT */
/* The arithmetic of quantised ops, to the bit as in LiteRT's reference kernels. Sums are unsigned, so they wrap. */
#ifndef GRADLET_INT8_H
#define GRADLET_INT8_H

#include "gradlet_math.h"

/* The table of what a layer's kernel learns at run time, so that layers and strips of them can share its code. */
enum {
    GRADLET_X_ZERO, GRADLET_Y_ZERO, GRADLET_Y_LOW, GRADLET_Y_HIGH, GRADLET_PIXELS, GRADLET_X_ROWS, GRADLET_X_COLUMNS,
    GRADLET_Y_ROWS, GRADLET_Y_COLUMNS, GRADLET_TOP, GRADLET_LEFT, GRADLET_DELAY
};

/* An addition's table goes on differently. */
enum {
    GRADLET_A_OFFSET = GRADLET_PIXELS + 1, GRADLET_B_WEIGHT, GRADLET_B_OFFSET, GRADLET_B_FRACTION, GRADLET_B_EXPONENT,
    GRADLET_FRACTION, GRADLET_EXPONENT
};

/* a * b / 2^31, with halves rounded up. */
GRADLET_INLINE int32_t gradlet_high_product(int32_t a, int32_t b) {
    return (int32_t)(((int64_t)a * b + (1L << 30)) >> 31);
}

/* value / 2^shift, with halves rounded away from zero. */
GRADLET_INLINE int32_t gradlet_rounded_shift(int32_t value, int shift) {
    const int32_t mask = (int32_t)(((uint32_t)1 << shift) - 1);
    return (value >> shift) + ((value & mask) > (mask >> 1) + (value < 0));
}

/* sum * fraction / 2^31 * 2^exponent, rounded after each of the two steps. */
GRADLET_INLINE int32_t gradlet_rescale(uint32_t sum, int32_t fraction, int exponent) {
    if (exponent > 0) return gradlet_high_product((int32_t)(sum << exponent), fraction);
    return gradlet_rounded_shift(gradlet_high_product((int32_t)sum, fraction), -exponent);
}

/* sum * (scale[0] + scale[1] / 2^32) / 2^scale[2], rounded once. Results far beyond 16 bits are held back.
 * `shrinks` promises that scale[2] is above 32. */
GRADLET_INLINE int32_t gradlet_rescale_once(uint32_t sum, const uint32_t *scale, int shrinks) {
    const int32_t sign = (int32_t)sum >> 31;
    const uint32_t size = (sum ^ (uint32_t)sign) - (uint32_t)sign;
    const uint64_t product = (uint64_t)size * scale[0] + ((uint64_t)size * scale[1] >> 32);
    const uint32_t high = (uint32_t)(product >> 32), shift = scale[2] - 1;
    const uint32_t halves = shrinks || shift >= 32 ? high >> (shift - 32)
        : product >> shift >> 30 ? (uint32_t)1 << 30 : (uint32_t)(product >> shift);
    const int32_t steps = (int32_t)((halves + 1) >> 1);
    return (steps ^ sign) - sign;
}

GRADLET_INLINE int32_t gradlet_stored(int32_t steps, int32_t zero_point, int32_t low, int32_t high) {
    return gradlet_hold((int32_t)((uint32_t)steps + (uint32_t)zero_point), low, high);
}

/* 1 / value for a value in [1, 2), both in Q31: three rounds of Newton's method from 48/17 - 32/17 * value / 2. */
GRADLET_HELPER int32_t gradlet_reciprocal(uint32_t value) {
    const int32_t half = (int32_t)(value >> 1);
    int32_t estimate = 1515870810 + gradlet_high_product(half, -1010580540);
    for (int round = 0; round < 3; round++) {
        estimate += 4 * gradlet_high_product(estimate, (int32_t)(1L << 29) - gradlet_high_product(half, estimate));
    }
    return estimate >> 30 ? INT32_MAX : 2 * estimate;
}

#endif
