/* SPDX-License-Identifier: MIT */
/* Single-precision maths without libm, whose errno costs RAM. Errors are a few units in the last place. */
#ifndef GRADLET_MATH_H
#define GRADLET_MATH_H

#include "gradlet_port.h"

#define GRADLET_FLOAT_MAX 3.40282347e38f

/* Infinity as a constant expression, or the nearest thing where the compiler has been told that there is none. */
#if defined(__GNUC__) && !(defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#define GRADLET_HUGE __builtin_inff()
#else
#define GRADLET_HUGE GRADLET_FLOAT_MAX
#endif

/* A helper of which the compiler must not make a copy for each caller. */
#ifdef __GNUC__
#define GRADLET_ONCE GRADLET_HELPER __attribute__((noinline))
#else
#define GRADLET_ONCE GRADLET_HELPER
#endif

GRADLET_INLINE int gradlet_min(int a, int b) { return a < b ? a : b; }
GRADLET_INLINE int gradlet_max(int a, int b) { return a > b ? a : b; }
GRADLET_INLINE int32_t gradlet_hold(int32_t x, int32_t low, int32_t high) {
    return x < low ? low : x > high ? high : x;
}

/* A mask's bits from that of element `at` to the end of its word, and that bit alone. */
GRADLET_INLINE uint32_t gradlet_bits_from(const uint32_t *mask, int at) { return mask[(unsigned)at >> 5] >> (at & 31); }
GRADLET_INLINE uint32_t gradlet_bit(const uint32_t *mask, int at) { return gradlet_bits_from(mask, at) & 1u; }

GRADLET_INLINE uint32_t gradlet_bits(float x) {
    union { float real; uint32_t bits; } pun;
    pun.real = x;
    return pun.bits;
}

GRADLET_INLINE float gradlet_from_bits(uint32_t bits) {
    union { float real; uint32_t bits; } pun;
    pun.bits = bits;
    return pun.real;
}

#define GRADLET_INFINITY_BITS 0x7F800000u
#define GRADLET_INFINITY gradlet_from_bits(GRADLET_INFINITY_BITS)
#define GRADLET_NAN gradlet_from_bits(0x7FC00000u)

GRADLET_INLINE float gradlet_abs(float x) {
#ifdef __GNUC__
    return __builtin_fabsf(x);
#else
    return gradlet_from_bits(gradlet_bits(x) & 0x7FFFFFFFu);
#endif
}

/* The larger of two magnitudes, as bits with the sign shifted out. `doubled` is in that form already. */
GRADLET_INLINE uint32_t gradlet_raised(uint32_t doubled, uint32_t bits) {
    return bits << 1 > doubled ? bits << 1 : doubled;
}

/* The bits of the largest magnitude. They order as the values do, with NaN last, even under -ffast-math. */
#if defined(__GNUC__) && defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 2)
GRADLET_HELPER uint32_t gradlet_largest_bits(const float *values, uint32_t count) {
    uint32_t doubled = 0;
    __asm__ volatile("wlstp.32 lr, %2, 2f\n"
                     "1:\tvldrw.u32 q0, [%1], #16\n\tvshl.i32 q0, q0, #1\n\tvmaxv.u32 %0, q0\n\tletp lr, 1b\n"
                     "2:"
                     : "+r"(doubled), "+r"(values) : "r"(count) : "lr", "s0", "s1", "s2", "s3", "memory");
    return doubled >> 1;
}
#else
GRADLET_ONCE uint32_t gradlet_largest_bits(const float *values, uint32_t count) {
    const volatile gradlet_word *words = (const volatile gradlet_word *)(const void *)values;
    uint32_t doubled = 0;
    for (; count % 4; count--) doubled = gradlet_raised(doubled, *words++);
    for (; count; count -= 4, words += 4) {
        const uint32_t a = words[0], b = words[1], c = words[2], d = words[3];
        doubled = gradlet_raised(gradlet_raised(gradlet_raised(gradlet_raised(doubled, a), b), c), d);
    }
    return doubled >> 1;
}
#endif

/* Of two floats that are not negative, which compare as their bits do. */
GRADLET_INLINE float gradlet_lesser(float x, float y) {
    return gradlet_from_bits((uint32_t)gradlet_min((int32_t)gradlet_bits(x), (int32_t)gradlet_bits(y)));
}

/* Cortex-M compares floats slowly, or in software. Against a constant bound that is not negative, their bits compare
 * as integers to the same effect. A NaN counts as its sign says, so train/checks.py keeps those away from here. */
#if defined(__GNUC__) && defined(__arm__)
#define GRADLET_BY_BITS(bound) ((int32_t)gradlet_bits(bound) >= 0)
#else
#define GRADLET_BY_BITS(bound) 0
#endif

/* Strictly. The largest float as a bound stands for none. */
GRADLET_INLINE uint32_t gradlet_inside(float x, float low, float high) {
    if (!GRADLET_BY_BITS(low) || high <= low) {
        return (low <= -GRADLET_FLOAT_MAX || x > low) && (high >= GRADLET_FLOAT_MAX || x < high);
    }
    if (high >= GRADLET_FLOAT_MAX) return (int32_t)gradlet_bits(x) > (int32_t)gradlet_bits(low);
    return gradlet_bits(x) - gradlet_bits(low) - 1 < gradlet_bits(high) - gradlet_bits(low) - 1;
}

/* Under -ffast-math, clang turns a choice between compared soft floats into a call to libm, unless one is hidden. */
GRADLET_INLINE float gradlet_chosen(float x) {
#if defined(__clang__) && defined(__arm__) && !defined(__ARM_FP)
    __asm__("" : "+r"(x));
#endif
    return x;
}

/* These pass a NaN in x on, so that the loss shows it. */
GRADLET_INLINE float gradlet_at_least(float x, float low) { return x < low ? gradlet_chosen(low) : x; }
GRADLET_INLINE float gradlet_at_most(float x, float high) { return x > high ? gradlet_chosen(high) : x; }
GRADLET_INLINE float gradlet_clamp(float x, float low, float high) {
    return x < low ? gradlet_chosen(low) : gradlet_at_most(x, high);
}
GRADLET_INLINE float gradlet_sign(float x) { return x > 0.0f ? 1.0f : x < 0.0f ? -1.0f : 0.0f; }

#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP)
GRADLET_INLINE float gradlet_sqrt(float x) {
    __asm__("vsqrt.f32 %0, %1" : "=t"(x) : "t"(x));
    return x;
}
#elif defined(__GNUC__) && defined(__x86_64__)
GRADLET_INLINE float gradlet_sqrt(float x) {
    __asm__("sqrtss %0, %0" : "+x"(x));
    return x;
}
#elif defined(__GNUC__) && defined(__aarch64__)
GRADLET_INLINE float gradlet_sqrt(float x) {
    __asm__("fsqrt %s0, %s1" : "=w"(x) : "w"(x));
    return x;
}
#else
/* Digit by digit in integers: correctly rounded, and cheaper than Newton's steps in software floats. */
GRADLET_HELPER float gradlet_sqrt(float x) {
    uint32_t bits = gradlet_bits(x), rest = bits & 0x7FFFFFu, root = 0;
    int32_t exponent = (int32_t)(bits >> 23);
    if (!(bits << 1)) return x;
    if (bits >= 0x7F800000u) return bits >> 31 ? GRADLET_NAN : x;
    if (exponent) rest |= 0x800000u;
    else for (exponent = 1; rest < 0x800000u; exponent--) rest <<= 1;
    rest <<= exponent & 1 ? 1 : 2;
    for (uint32_t digit = 0x1000000u; digit; digit >>= 1, rest <<= 1) {
        if (2 * root + digit <= rest) {
            rest -= 2 * root + digit;
            root += digit;
        }
    }
    return gradlet_from_bits(((root + 1) >> 1) + ((uint32_t)((exponent + 127) / 2 - 1) << 23));
}
#endif

/* x * y to the same bits, for Cortex-M0, where GCC's routine spends much of its time on cases that are rare. */
GRADLET_HELPER float gradlet_soft_product(float x, float y) {
    const uint32_t a = gradlet_bits(x), b = gradlet_bits(y), a_twos = (a << 1 >> 24) - 1, b_twos = (b << 1 >> 24) - 1;
    if (a_twos > 253 || b_twos > 253 || a_twos + b_twos - 126 > 252) return x * y;
    /* The sign and exponent, less the one that the leading bit will add. */
    uint32_t bits = ((a >> 23) + (b >> 23) - 128) << 23;
    const uint32_t p = (a << 8 | 0x80000000u) >> 8, q = (b << 8 | 0x80000000u) >> 8;
    /* The top 32 of the 48 bits, roughly: never too large, and short of at most one carry into the top 16. */
    const uint32_t rough = (p >> 8) * (q >> 8) + (uint8_t)p * (q >> 16) + (uint8_t)q * (p >> 16);
    uint32_t low = p * q, high = rough >> 16;
    if (low < rough << 16) high++;
    if (high >> 15) bits += ((high + 0x8000u) << 8) + (low >> 24), low <<= 8;
    else bits += (high << 9) + (low >> 23), low <<= 9;
    /* Halves go to the even neighbour. */
    return gradlet_from_bits(low >> 31 && (low << 1 || bits & 1u) ? bits + 1 : bits);
}

/* To the nearest whole number, halves away from zero. |x| must be below 2^31. */
GRADLET_INLINE int32_t gradlet_nearest(float x) { return (int32_t)(x + (x < 0.0f ? -0.49999997f : 0.49999997f)); }

GRADLET_INLINE int32_t gradlet_quantize(float steps, int32_t zero_point, int32_t low, int32_t high) {
    int32_t stored = gradlet_nearest(steps > -1.0e9f ? gradlet_at_most(steps, 1.0e9f) : -1.0e9f) + zero_point;
    return stored < low ? low : stored > high ? high : stored;
}

GRADLET_HELPER float gradlet_floor(float x) {
    if (!(gradlet_abs(x) < 8388608.0f)) return x;
    float whole = (float)(int32_t)x;
    return whole > x ? whole - 1.0f : whole;
}

/* Halves go to the even neighbour. */
GRADLET_HELPER float gradlet_round(float x) {
    if (!(gradlet_abs(x) < 8388608.0f)) return x;
    float below = gradlet_floor(x), fraction = x - below;
    return fraction > 0.5f || (fraction == 0.5f && (int32_t)below % 2) ? below + 1.0f : below;
}

/* log(1 + f) for f from -0.3 to 0.42, as 2 atanh(f / (2 + f)). */
GRADLET_INLINE float gradlet_log1p_near_zero(float f) {
    float s = f / (2.0f + f), square = s * s;
    return 2.0f * s + s * square * (2.0f / 3 + square * (2.0f / 5 + square * (2.0f / 7 + square * (2.0f / 9))));
}

GRADLET_HELPER float gradlet_log(float x) {
    uint32_t bits = gradlet_bits(x);
    int32_t twos = -127;
    if (!(bits << 1)) return -GRADLET_INFINITY;
    if (bits >= 0x7F800000u) return bits >> 31 ? GRADLET_NAN : x;
    if (bits < 0x800000u) bits = gradlet_bits((float)bits), twos -= 149;
    /* Shifted so that the fraction lies between the roots of one half and of two. */
    bits += 0x3F800000u - 0x3F3504F3u;
    twos += (int32_t)(bits >> 23);
    const float fraction = gradlet_from_bits((bits & 0x7FFFFFu) + 0x3F3504F3u);
    return (float)twos * 0.693147181f + gradlet_log1p_near_zero(fraction - 1.0f);
}

/* sin(x + quarters * pi / 2). Beyond |x| of 10^5 the reduction loses digits, and beyond 10^9 it gives NaN. */
GRADLET_HELPER float gradlet_sine(float x, uint32_t quarters) {
    if (!(gradlet_abs(x) < 1.0e9f)) return GRADLET_NAN;
    int32_t turns = gradlet_nearest(x * 0.636619772f);
    float n = (float)turns, r = x - n * 1.5703125f - n * 4.83751297e-4f - n * 7.54978995e-8f, s = r * r;
    quarters += (uint32_t)turns;
    float size = quarters & 1 ? 1.0f + s * (-0.5f + s * (1.0f / 24 + s * (-1.0f / 720 + s * (1.0f / 40320))))
        : r + r * s * (-1.0f / 6 + s * (1.0f / 120 + s * (-1.0f / 5040 + s * (1.0f / 362880))));
    return quarters & 2 ? -size : size;
}

/* 32 random bits for each counter: a Weyl sequence through MurmurHash3's finaliser. */
GRADLET_INLINE uint32_t gradlet_mix(uint32_t key, uint32_t counter) {
    uint32_t bits = key + (counter + 1) * 0x9E3779B9u;
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6Bu;
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35u;
    return bits ^ (bits >> 16);
}

#endif
