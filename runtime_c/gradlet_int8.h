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

#if defined(__GNUC__) && defined(__thumb__) && !defined(__thumb2__)
#define GRADLET_INT8_THUMB1 1

/* These cores keep only the low word of a product, and the library's routine for both is slow. So wide products are
 * made of halves. */
GRADLET_INLINE int64_t gradlet_long_product(int32_t a, int32_t b, int32_t plus) {
    const int32_t a_low = a & 0xFFFF, a_high = a >> 16, b_low = b & 0xFFFF, b_high = b >> 16;
    const uint32_t lowest = (uint32_t)a_low * (uint32_t)b_low;
    const int32_t first = a_high * b_low + (int32_t)(lowest >> 16) + plus, second = a_low * b_high + (first & 0xFFFF);
    const int32_t high = a_high * b_high + (first >> 16) + (second >> 16);
    return (int64_t)((uint64_t)(uint32_t)high << 32 | (uint32_t)second << 16 | (lowest & 0xFFFFu));
}

GRADLET_INLINE uint64_t gradlet_unsigned_product(uint32_t a, uint32_t b) {
    const uint32_t a_low = a & 0xFFFFu, a_high = a >> 16, b_low = b & 0xFFFFu, b_high = b >> 16;
    const uint32_t lowest = a_low * b_low, first = a_high * b_low + (lowest >> 16);
    const uint32_t second = a_low * b_high + (first & 0xFFFFu);
    return (uint64_t)(a_high * b_high + (first >> 16) + (second >> 16)) << 32 | second << 16 | (lowest & 0xFFFFu);
}

/* Term k of two pixels, the next word at r0, against the rows of weights at r1 and r2. A centered byte times a weight
 * fits in 16 bits, so each product holds two. Its upper half lacks what a negative lower half borrowed, and that is the
 * carry which the shift leaves. */
#define GRADLET_MAC_ROW(k, row, whole, high) \
    "ldrb r4, [" #row ", #" #k "]\n sxtb r4, r4\n muls r4, r3, r4\n add " #whole ", r4\n" \
    "asrs r4, r4, #16\n adcs " #high ", r4\n"
#define GRADLET_MAC_TWO_PIXELS(k) "ldmia r0!, {r3}\n" GRADLET_MAC_ROW(k, r1, r8, r5) GRADLET_MAC_ROW(k, r2, r12, r6)

#else
#define GRADLET_INT8_THUMB1 0

/* a * b + plus * 2^16, for `plus` from 0 to 2^15. */
GRADLET_INLINE int64_t gradlet_long_product(int32_t a, int32_t b, int32_t plus) {
    return (int64_t)a * b + plus * 65536LL;
}

GRADLET_INLINE uint64_t gradlet_unsigned_product(uint32_t a, uint32_t b) { return (uint64_t)a * b; }
#endif

/* a * b / 2^31, with halves rounded up. */
GRADLET_INLINE int32_t gradlet_high_product(int32_t a, int32_t b) {
    return (int32_t)(gradlet_long_product(a, b, 0x4000) >> 31);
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
    const uint64_t product =
        gradlet_unsigned_product(size, scale[0]) + (gradlet_unsigned_product(size, scale[1]) >> 32);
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
