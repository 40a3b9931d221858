/* SPDX-License-Identifier: MIT */
/* Training quantised tensors: saturation masks, and rounding that moves an integer by any step on average. */
#ifndef GRADLET_ROUNDING_H
#define GRADLET_ROUNDING_H

#include "gradlet_math.h"

#ifdef __GNUC__
#define GRADLET_SHARED GRADLET_KERNEL __attribute__((unused)) /* one copy for all layers */
#define GRADLET_RARELY(x) __builtin_expect((x) != 0, 0)
#else
#define GRADLET_SHARED GRADLET_KERNEL
#define GRADLET_RARELY(x) (x)
#endif

#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_SIMD32) && !defined(__ARM_BIG_ENDIAN)
#define GRADLET_TRAINS_ON_DSP 1
#else
#define GRADLET_TRAINS_ON_DSP 0
#endif
#if GRADLET_TRAINS_ON_DSP && defined(__ARM_FEATURE_MVE)
#define GRADLET_TRAINS_ON_HELIUM 1
#else
#define GRADLET_TRAINS_ON_HELIUM 0
#endif

/* These keep four loads in a row, where they overlap, and stores apart. */
#if GRADLET_TRAINS_ON_DSP
#define GRADLET_ALL_LOADED(a, b, c, d) __asm__ volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d))
#define GRADLET_STORED() __asm__ volatile("" ::: "memory")
#else
#define GRADLET_STORED() ((void)0)
#define GRADLET_ALL_LOADED(a, b, c, d) ((void)0)
#endif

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

/* sum / 2^shift, to the nearest, for a shift of at least 1. */
GRADLET_INLINE int32_t gradlet_shifted(int32_t sum, int shift) { return ((sum >> (shift - 1)) + 1) >> 1; }

/* a * b / 2^32, to the nearest. */
GRADLET_INLINE int32_t gradlet_high(int32_t a, int32_t b) {
#if GRADLET_TRAINS_ON_DSP
    __asm__("smmulr %0, %1, %2" : "=r"(a) : "r"(a), "r"(b));
    return a;
#elif defined(__thumb__) && !defined(__thumb2__)
    /* These cores have no long multiplication, and the library's is slow. */
    const int32_t a_low = a & 0xFFFF, b_low = b & 0xFFFF;
    const int32_t first = (a >> 16) * b_low + (int32_t)((uint32_t)a_low * (uint32_t)b_low >> 16);
    const int32_t second = (b >> 16) * a_low + (first & 0xFFFF);
    return (a >> 16) * (b >> 16) + (first >> 16) + (((second >> 15) + 1) >> 1);
#else
    return (int32_t)(((int64_t)a * b + 0x80000000) >> 32);
#endif
}

/* A rate takes a sum to a weight's steps, with 20 bits of fraction. `each` is the steps for a sum of 1. If that is
 * too large for a rate, or not finite, the rate is 0 and `far` keeps it. */
GRADLET_INLINE void gradlet_set_rate(int32_t *rate, float *far, float each) {
    const int fits = gradlet_magnitude(each) < 0x35000000u; /* 2^-21 */
    *rate = fits ? (int32_t)(each * 4503599627370496.0f) : 0;
    *far = fits ? 0.0f : each;
}

/* floor(the steps for this sum + random / 2^32) */
GRADLET_INLINE int32_t gradlet_whole_steps(int32_t sum, int32_t rate, uint32_t random) {
    return (gradlet_high(sum, rate) + (int32_t)(random >> 12)) >> 20;
}

/* Whether a bias is so far within its limits that gradlet_nudged may move it by a small step. */
GRADLET_INLINE int gradlet_is_moderate(int32_t bias) { return (uint32_t)bias + 0x20000000u < 0x40000000u; }

GRADLET_INLINE int32_t gradlet_nudged(int32_t old, int32_t steps, int32_t low, int32_t high) {
    return gradlet_hold(old + steps, old < low ? old : low, high);
}

/* Moves rows of 4 weights, from w[at] on and `pitch` apart, within -127 and 127. */
typedef struct {
    int8_t *w;
    const int32_t *rates;
    uint32_t key, pitch;
    int row_stride, lane_stride; /* of the rates */
} gradlet_descent;

GRADLET_SHARED void gradlet_descend(const gradlet_descent *descent, uint32_t at, const int32_t *sums, int rows) {
    const int32_t *rates = descent->rates;
#if GRADLET_TRAINS_ON_HELIUM
    /* gradlet_mix in q0, from its sequence in q3. */
    int8_t *w = descent->w + at;
    uint32_t table[8];
    for (uint32_t lane = 0; lane < 4; lane++) {
        table[lane] = descent->key + (at + lane + 1) * 0x9E3779B9u;
        table[4 + lane] = lane * (uint32_t)descent->lane_stride;
    }
    __asm__ volatile("vldrw.u32 q3, [%[table]]\n vldrw.u32 q4, [%[table], #16]\n vmvn.i32 q5, #126\n"
        "vmov.i32 q6, #127\n"
        "movw %[table], #0x79B9\n movt %[table], #0x9E37\n mul %[table], %[table], %[pitch]\n dls lr, %[rows]\n"
        "movw %[rows], #0xCA6B\n movt %[rows], #0x85EB\n"
        "1: vshr.u32 q0, q3, #16\n vldrw.u32 q1, [%[sums]], #16\n veor q0, q0, q3\n vmul.i32 q0, q0, %[rows]\n"
        "vadd.i32 q3, q3, %[table]\n vldrw.u32 q2, [%[rates], q4, uxtw #2]\n vrmulh.s32 q1, q1, q2\n"
        "vshr.u32 q2, q0, #13\n add %[rates], %[rates], %[stride]\n veor q0, q0, q2\n vmul.i32 q0, q0, %[second]\n"
        "vshr.u32 q2, q0, #16\n veor q0, q0, q2\n vshr.u32 q0, q0, #12\n vadd.i32 q0, q0, q1\n"
        "vldrb.s32 q1, [%[w]]\n vshr.s32 q0, q0, #20\n vadd.i32 q0, q0, q1\n"
        "vmin.s32 q1, q1, q5\n vmax.s32 q0, q0, q1\n vmin.s32 q0, q0, q6\n vstrb.32 q0, [%[w]]\n"
        "add %[w], %[w], %[pitch]\n le lr, 1b"
        : [w] "+&l"(w), [sums] "+&r"(sums), [rates] "+&r"(rates), [rows] "+&r"(rows), [table] "=&r"(at)
        : "4"(table), [pitch] "r"(descent->pitch), [stride] "r"(4 * descent->row_stride), [second] "r"(0xC2B2AE35u)
        : "lr", "q0", "q1", "q2", "q3", "q4", "q5", "q6", "memory");
#else
    const int lane_stride = descent->lane_stride;
    GRADLET_AS_WRITTEN for (; rows; rows--, sums += 4, at += descent->pitch, rates += descent->row_stride) {
        const uint32_t key = descent->key + at * 0x9E3779B9u; /* gradlet_mix's sequence, moved on to this row */
#define GRADLET_DESCEND(n) \
    do { \
        const int32_t steps = gradlet_whole_steps(sums[n], rates[n * lane_stride], gradlet_mix(key, n)); \
        if (GRADLET_RARELY(steps)) descent->w[at + n] = (int8_t)gradlet_nudged(descent->w[at + n], steps, -127, 127); \
    } while (0)
        GRADLET_DESCEND(0); GRADLET_DESCEND(1); GRADLET_DESCEND(2); GRADLET_DESCEND(3);
#undef GRADLET_DESCEND
    }
#endif
}

#endif
