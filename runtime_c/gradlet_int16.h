/* SPDX-License-Identifier: MIT */
/* The arithmetic that only tensors of 16 bits need. gradlet's `integer` package states the same in NumPy. */
#ifndef GRADLET_INT16_H
#define GRADLET_INT16_H

#include "gradlet_int8.h"

/* sum * factor / 2^shift, with halves rounded up. */
GRADLET_INLINE int32_t gradlet_rescale_short(int64_t sum, int32_t factor, int shift) {
    return (int32_t)((((int64_t)((uint64_t)sum * (uint32_t)factor) >> (shift - 1)) + 1) >> 1);
}

/* sum * (high + low / 2^32) / 2^shift, rounded once, from the highest 31 bits of the sum. Results far beyond 16 bits
 * are held back. */
GRADLET_HELPER int32_t gradlet_rescale_wide(int64_t sum, uint32_t high, uint32_t low, int shift) {
    uint64_t size = sum < 0 ? -(uint64_t)sum : (uint64_t)sum;
    for (; size >> 31; size >>= 1) shift--;
    const uint64_t product =
        gradlet_unsigned_product((uint32_t)size, high) + (gradlet_unsigned_product((uint32_t)size, low) >> 32);
    const uint64_t halves = product >> gradlet_hold(shift - 1, 0, 63);
    const int32_t steps = halves >> 18 ? 0x20000 : ((int32_t)halves + 1) >> 1;
    return sum < 0 ? -steps : steps;
}

/* Straight lines between 513 points, which span the range of an int16. */
GRADLET_INLINE int16_t gradlet_interpolate(const int16_t *table, int32_t x) {
    const int16_t *const point = table + 256 + (x >> 7);
    return (int16_t)(point[0] + (((int16_t)(point[1] - point[0]) * (x & 127) + 64) >> 7));
}

/* In Q15, for an `x` with 3 * 4096 steps to a unit. The table has the sigmoid in Q16 at every 24th. */
GRADLET_INLINE int32_t gradlet_tabled_sigmoid(const uint16_t *table, int32_t x, int is_tanh) {
    const int bits = is_tanh ? 8 : 9;
    const int32_t size = x < 0 ? -x : x, index = size >> bits;
    int32_t value = is_tanh ? 0xFFFF00 : 0x1FFFC00;
    if (index < 255) value = (table[index] << bits) + (size - (index << bits)) * (table[index + 1] - table[index]);
    if (is_tanh) return (x < 0 ? 0x800000 - value + 127 : value - 0x800000 + 128) >> 8;
    return (x < 0 ? 0x2000000 - value + 511 : value + 512) >> 10;
}

/* The next three have `bits` bits of fraction: 31 or 15. */
GRADLET_INLINE int32_t gradlet_fixed(int32_t q31, int bits) { return gradlet_rounded_shift(q31, 31 - bits); }

GRADLET_INLINE int32_t gradlet_fixed_product(int32_t a, int32_t b, int bits) {
    return bits == 15 ? (a * b + 0x4000) >> 15 : gradlet_high_product(a, b);
}

/* exp(-size). A series about -1/8 covers the last quarter; each higher bit then multiplies by a constant. */
GRADLET_INLINE int32_t gradlet_fixed_decay(int32_t size, int fraction_bits, int bits) {
    const int32_t one = INT32_MAX >> (31 - bits), quarter = (int32_t)1 << (fraction_bits - 2);
    const int32_t within = (-size & (quarter - 1)) - quarter, quarters = (within + size) >> (fraction_bits - 2);
    if (!size) return one;
    if (quarters >> 7) return 0;
    const int32_t x = within * ((int32_t)1 << (bits - fraction_bits)) + ((int32_t)1 << (bits - 3));
    const int32_t square = gradlet_fixed_product(x, x, bits), middle = gradlet_fixed(1895147668, bits);
    const int32_t third = gradlet_fixed(715827883, bits);
    const int32_t cube = gradlet_fixed_product(square, x, bits), fourth = gradlet_fixed_product(square, square, bits);
    int32_t series = gradlet_fixed_product(gradlet_rounded_shift(fourth, 2) + cube, third, bits);
    series = gradlet_fixed_product(middle, x + gradlet_rounded_shift(series + square, 1), bits);
    int32_t result = series < one - middle ? middle + series : one;
#define GRADLET_DECAY_BY(bit, q31) \
    if (quarters >> bit & 1) result = gradlet_fixed_product(result, gradlet_fixed(q31, bits), bits)
    GRADLET_DECAY_BY(0, 1672461947); /* exp(-1/4), and then its squares */
    GRADLET_DECAY_BY(1, 1302514674);
    GRADLET_DECAY_BY(2, 790015084);
    GRADLET_DECAY_BY(3, 290630308);
    GRADLET_DECAY_BY(4, 39332535);
    GRADLET_DECAY_BY(5, 720401);
    GRADLET_DECAY_BY(6, 242);
#undef GRADLET_DECAY_BY
    return result;
}

/* From Q25 to Q31. */
GRADLET_HELPER int32_t gradlet_decay_q31(int32_t size) { return gradlet_fixed_decay(size, 25, 31); }

/* An LSTM's sigmoid or tanh, in Q15 throughout. The division is that of gradlet_reciprocal. */
GRADLET_HELPER int32_t gradlet_cell_sigmoid(int32_t x, int fraction_bits, int is_tanh) {
    if (!x) return is_tanh ? 0 : 0x4000;
    const int32_t half = (0x8000 + gradlet_fixed_decay(x < 0 ? -x : x, fraction_bits - is_tanh, 15)) >> 1;
    int32_t estimate = 23130 + gradlet_fixed_product(half, -15420, 15);
    for (int round = 0; round < 3; round++) {
        estimate += 4 * gradlet_fixed_product(estimate, 0x2000 - gradlet_fixed_product(half, estimate, 15), 15);
    }
    const int32_t upper = gradlet_hold(is_tanh ? 4 * estimate - 0x8000 : 2 * estimate, -32768, 32767);
    return x > 0 ? upper : (is_tanh ? 0 : 32767) - upper;
}

#endif
