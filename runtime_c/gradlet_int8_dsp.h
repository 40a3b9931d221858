/* SPDX-License-Identifier: MIT */
/* What the int8 kernels ask of the DSP extension (Cortex-M4, M7, M33), beside the plain C that gives the same bits. */
#ifndef GRADLET_INT8_DSP_H
#define GRADLET_INT8_DSP_H

#include "gradlet_int8.h"

#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_SIMD32) && !defined(__ARM_BIG_ENDIAN)
#define GRADLET_INT8_DSP 1

/* The multiplying steps are volatile so that the loads stay between them: moved ahead, they would spill registers. */

/* Makes GCC forget where a pointer came from, or it would spill what lies there, or many offsets from it. */
#define GRADLET_AFRESH(pointer) __asm__ volatile("" : "+r"(pointer))

/* Keeps the loads ahead of it in a row, where they overlap. */
#define GRADLET_LOADED() __asm__ volatile("" ::: "memory")

/* For a variable that has to wait on the stack, since an inner loop needs every register. */
#define GRADLET_PARKED volatile

/* A load that stays where it is written. */
GRADLET_INLINE uint32_t gradlet_load_here(const void *at) {
    uint32_t word = gradlet_load_four(at);
    __asm__ volatile("" : "+r"(word));
    return word;
}

/* What gradlet_center adds to a pair of halfwords. */
GRADLET_INLINE uint32_t gradlet_centering(int32_t zero_point) { return ((uint32_t)-zero_point & 0xFFFFu) * 0x10001u; }

/* Bytes 0 and 2, and bytes 1 and 3, as halfwords without their zero point. */
GRADLET_INLINE void gradlet_center(uint32_t bytes, uint32_t centering, uint32_t *even, uint32_t *odd) {
    __asm__("sxtab16 %0, %3, %2\n sxtab16 %1, %3, %2, ror #8" : "=&r"(*even), "=r"(*odd) : "r"(bytes), "r"(centering));
}

/* Four terms of two inputs against each of two rows of weights. An input is a pair of words from gradlet_center. */
GRADLET_INLINE void gradlet_mac_2x2(uint32_t *a0, uint32_t *b0, uint32_t *a1, uint32_t *b1, const int16_t *a,
        const int16_t *b, const int8_t *w0, const int8_t *w1) {
    uint32_t first = gradlet_load_four(w0), second = gradlet_load_four(w1), spare;
    __asm__ volatile("sxtb16 %[t], %[u]\n smlad %0, %[ae], %[t], %0\n smlad %1, %[be], %[t], %1\n"
        "sxtb16 %[t], %[u], ror #8\n smlad %0, %[ao], %[t], %0\n smlad %1, %[bo], %[t], %1\n"
        "sxtb16 %[t], %[v]\n smlad %2, %[ae], %[t], %2\n smlad %3, %[be], %[t], %3\n"
        "sxtb16 %[t], %[v], ror #8\n smlad %2, %[ao], %[t], %2\n smlad %3, %[bo], %[t], %3"
        : "+r"(*a0), "+r"(*b0), "+r"(*a1), "+r"(*b1), [t] "=&r"(spare)
        : [u] "r"(first), [v] "r"(second), [ae] "r"(gradlet_load_four(a)), [ao] "r"(gradlet_load_four(a + 2)),
        [be] "r"(gradlet_load_four(b)), [bo] "r"(gradlet_load_four(b + 2)));
}

/* Four terms of one input against each of two rows of weights. */
GRADLET_INLINE void gradlet_mac_1x2(uint32_t *sum0, uint32_t *sum1, uint32_t even, uint32_t odd, uint32_t first,
        uint32_t second) {
    uint32_t spare;
    __asm__ volatile("sxtb16 %[t], %[u]\n smlad %0, %[e], %[t], %0\n sxtb16 %[t], %[u], ror #8\n"
        "smlad %0, %[o], %[t], %0\n"
        "sxtb16 %[t], %[v]\n smlad %1, %[e], %[t], %1\n sxtb16 %[t], %[v], ror #8\n smlad %1, %[o], %[t], %1"
        : "+r"(*sum0), "+r"(*sum1), [t] "=&r"(spare)
        : [u] "r"(first), [v] "r"(second), [e] "r"(even), [o] "r"(odd));
}

/* One term of four channels. With a step of 0 they all read the same input. */
GRADLET_INLINE void gradlet_mac_channels(uint32_t *s0, uint32_t *s1, uint32_t *s2, uint32_t *s3, const int8_t *x,
        int step, const int8_t *w, uint32_t centering) {
    uint32_t inputs = step ? gradlet_load_four(x) : (uint8_t)*x * 0x01010101u, weights = gradlet_load_four(w), p, q;
    __asm__ volatile("sxtab16 %[p], %[z], %[x]\n sxtb16 %[q], %[w]\n smlabb %0, %[p], %[q], %0\n"
        "smlatt %2, %[p], %[q], %2\n"
        "sxtab16 %[p], %[z], %[x], ror #8\n sxtb16 %[q], %[w], ror #8\n smlabb %1, %[p], %[q], %1\n"
        "smlatt %3, %[p], %[q], %3"
        : "+r"(*s0), "+r"(*s1), "+r"(*s2), "+r"(*s3), [p] "=&r"(p), [q] "=&r"(q)
        : [x] "r"(inputs), [w] "r"(weights), [z] "r"(centering));
}

/* The products of two pairs of halfwords. */
GRADLET_INLINE uint32_t gradlet_mac_pair(uint32_t sum, uint32_t a, uint32_t b) {
    __asm__ volatile("smlad %0, %1, %2, %3" : "=r"(sum) : "r"(a), "r"(b), "r"(sum));
    return sum;
}

/* Bytes 0 and 2, or bytes 1 and 3, as halfwords. */
GRADLET_INLINE uint32_t gradlet_even_bytes(uint32_t bytes) {
    __asm__ volatile("sxtb16 %0, %1" : "=r"(bytes) : "r"(bytes));
    return bytes;
}

GRADLET_INLINE uint32_t gradlet_odd_bytes(uint32_t bytes) {
    __asm__ volatile("sxtb16 %0, %1, ror #8" : "=r"(bytes) : "r"(bytes));
    return bytes;
}

GRADLET_INLINE void gradlet_mac_3x1(uint32_t *sums, uint32_t a, uint32_t b, uint32_t c, uint32_t w) {
    sums[0] = gradlet_mac_pair(sums[0], a, w), sums[1] = gradlet_mac_pair(sums[1], b, w);
    sums[2] = gradlet_mac_pair(sums[2], c, w);
}

/* Four terms of three inputs, which lie `pitch` apart, against two rows of weights: `sums` has each row's three.
 * With both pointers that takes all 14 registers. Where one is reserved, the compiler spills between the statements. */
GRADLET_INLINE void gradlet_mac_3x2(uint32_t *sums, const int16_t *x, int pitch, const int8_t *w0, const int8_t *w1) {
    const uint32_t first = gradlet_load_here(w0), second = gradlet_load_here(w1);
    uint32_t a = gradlet_load_here(x), b = gradlet_load_here(x + pitch), c = gradlet_load_here(x + 2 * pitch);
    gradlet_mac_3x1(sums, a, b, c, gradlet_even_bytes(first));
    gradlet_mac_3x1(sums + 3, a, b, c, gradlet_even_bytes(second));
    a = gradlet_load_here(x + 2), b = gradlet_load_here(x + pitch + 2), c = gradlet_load_here(x + 2 * pitch + 2);
    gradlet_mac_3x1(sums, a, b, c, gradlet_odd_bytes(first));
    gradlet_mac_3x1(sums + 3, a, b, c, gradlet_odd_bytes(second));
}

/* The pairs of two inputs and of two rows of weights whose products a step has left to the next. */
typedef struct {
    uint32_t a, b, w0, w1;
} gradlet_pending;

/* gradlet_mac_2x2 for the Cortex-M7, where each line is a cycle: a product, and beside it a load or a widening. */
GRADLET_INLINE void gradlet_mac_2x2_dual(uint32_t *a0, uint32_t *b0, uint32_t *a1, uint32_t *b1, gradlet_pending *p,
        const int16_t *a, const int16_t *b, const int8_t *w0, const int8_t *w1) {
    const uint32_t first = gradlet_load_here(w0), second = gradlet_load_here(w1);
    *a1 = gradlet_mac_pair(*a1, p->a, p->w1), p->a = gradlet_load_here(a);
    *b0 = gradlet_mac_pair(*b0, p->b, p->w0), p->w0 = gradlet_even_bytes(first);
    *b1 = gradlet_mac_pair(*b1, p->b, p->w1), p->b = gradlet_load_here(b);
    *a0 = gradlet_mac_pair(*a0, p->a, p->w0), p->w1 = gradlet_even_bytes(second);
    *a1 = gradlet_mac_pair(*a1, p->a, p->w1), p->a = gradlet_load_here(a + 2);
    *b0 = gradlet_mac_pair(*b0, p->b, p->w0), p->w0 = gradlet_odd_bytes(first);
    *b1 = gradlet_mac_pair(*b1, p->b, p->w1), p->b = gradlet_load_here(b + 2);
    *a0 = gradlet_mac_pair(*a0, p->a, p->w0), p->w1 = gradlet_odd_bytes(second);
}

GRADLET_INLINE void gradlet_mac_pending(uint32_t *b0, uint32_t *a1, uint32_t *b1, const gradlet_pending *p) {
    *b0 = gradlet_mac_pair(*b0, p->b, p->w0);
    *a1 = gradlet_mac_pair(*a1, p->a, p->w1);
    *b1 = gradlet_mac_pair(*b1, p->b, p->w1);
}

/* A word for each of four channels: the upper row's centered value in its low half, the lower row's in its high. */
GRADLET_INLINE void gradlet_pair_four(uint32_t *to, const int8_t *upper, const int8_t *lower, uint32_t centering) {
    volatile uint32_t *const singly = to; /* a store of two words takes three cycles */
    uint32_t front, back, words[4];
    __asm__("pkhbt %0, %2, %3, lsl #16\n pkhtb %1, %3, %2, asr #16"
            : "=&r"(front), "=r"(back) : "r"(gradlet_load_four(upper)), "r"(gradlet_load_four(lower)));
    gradlet_center(front, centering, words, words + 1);
    singly[0] = words[0], singly[1] = words[1];
    gradlet_center(back, centering, words + 2, words + 3);
    singly[2] = words[2], singly[3] = words[3];
}

/* Four inputs as halfwords without their zero point, in the order that the multiplying steps want. */
GRADLET_INLINE void gradlet_widen_four(int16_t *to, const int8_t *from, uint32_t centering) {
    uint32_t even, odd;
    gradlet_center(gradlet_load_four(from), centering, &even, &odd);
    ((volatile gradlet_word *)(void *)to)[0] = even, ((volatile gradlet_word *)(void *)to)[1] = odd;
}

GRADLET_INLINE void gradlet_copy_four(void *to, const void *from) {
    ((gradlet_four_bytes *)to)->value = gradlet_load_four(from);
}

/* Adds bytes 0 and 2 to the halfwords of `even`, and bytes 1 and 3 to those of `odd`. */
GRADLET_INLINE void gradlet_add_four(uint32_t *even, uint32_t *odd, uint32_t bytes) {
    __asm__("sxtab16 %0, %0, %2\n sxtab16 %1, %1, %2, ror #8" : "+&r"(*even), "+r"(*odd) : "r"(bytes));
}

/* The larger, or the smaller, of each of four pairs of signed bytes. */
GRADLET_INLINE uint32_t gradlet_pick_four(uint32_t a, uint32_t b, int larger) {
    uint32_t picked;
    if (larger) __asm__("ssub8 %0, %1, %2\n sel %0, %1, %2" : "=&r"(picked) : "r"(a), "r"(b) : "cc");
    else __asm__("ssub8 %0, %1, %2\n sel %0, %2, %1" : "=&r"(picked) : "r"(a), "r"(b) : "cc");
    return picked;
}

/* onto + a * b / 2^32, with halves rounded up. */
GRADLET_INLINE int32_t gradlet_add_high(int32_t onto, int32_t a, int32_t b) {
    int32_t result;
    __asm__("smmlar %0, %1, %2, %3" : "=r"(result) : "r"(a), "r"(b), "r"(onto));
    return result;
}

GRADLET_INLINE int8_t gradlet_saturate_int8_t(int32_t value) {
    __asm__("ssat %0, #8, %1" : "=r"(value) : "r"(value));
    return (int8_t)value;
}

GRADLET_INLINE int16_t gradlet_saturate_int16_t(int32_t value) {
    __asm__("ssat %0, #16, %1" : "=r"(value) : "r"(value));
    return (int16_t)value;
}

#else
#define GRADLET_INT8_DSP 0
#define GRADLET_AFRESH(pointer) ((void)0)
#define GRADLET_LOADED() ((void)0)
#define GRADLET_PARKED

GRADLET_INLINE uint32_t gradlet_centering(int32_t zero_point) { return (uint32_t)-zero_point; }

GRADLET_INLINE void gradlet_mac_channels(uint32_t *s0, uint32_t *s1, uint32_t *s2, uint32_t *s3, const int8_t *x,
        int step, const int8_t *w, uint32_t centering) {
    *s0 += ((uint32_t)x[0] + centering) * (uint32_t)w[0];
    *s1 += ((uint32_t)x[step] + centering) * (uint32_t)w[1];
    *s2 += ((uint32_t)x[2 * step] + centering) * (uint32_t)w[2];
    *s3 += ((uint32_t)x[3 * step] + centering) * (uint32_t)w[3];
}

GRADLET_INLINE uint32_t gradlet_mac_pair(uint32_t sum, uint32_t a, uint32_t b) {
    return sum + (uint32_t)((int16_t)a * (int16_t)b + (int16_t)(a >> 16) * (int16_t)(b >> 16));
}

GRADLET_INLINE void gradlet_pair_four(uint32_t *to, const int8_t *upper, const int8_t *lower, uint32_t centering) {
    for (int i = 0; i < 4; i++) {
        to[i] = (((uint32_t)upper[i] + centering) & 0xFFFFu) | ((uint32_t)lower[i] + centering) << 16;
    }
}

GRADLET_INLINE void gradlet_widen_four(int16_t *to, const int8_t *from, uint32_t centering) {
    const int8_t a = from[0], b = from[1], c = from[2], d = from[3]; /* the halfwords may cover them */
    const int offset = (int)centering;
    to[0] = (int16_t)(a + offset), to[1] = (int16_t)(b + offset);
    to[2] = (int16_t)(c + offset), to[3] = (int16_t)(d + offset);
}

GRADLET_INLINE void gradlet_copy_four(void *to, const void *from) { memcpy(to, from, 4); }

GRADLET_INLINE int32_t gradlet_add_high(int32_t onto, int32_t a, int32_t b) {
    return (int32_t)((uint32_t)onto + (uint32_t)(gradlet_long_product(a, b, 0x8000) >> 32));
}

GRADLET_INLINE int8_t gradlet_saturate_int8_t(int32_t value) { return (int8_t)gradlet_hold(value, -128, 127); }
GRADLET_INLINE int16_t gradlet_saturate_int16_t(int32_t value) { return (int16_t)gradlet_hold(value, -32768, 32767); }

#endif

/* Quicker than a call of memcpy, which the compiler must not make of it. `count` is at least 1. */
GRADLET_INLINE void gradlet_copy_few(int8_t *to, const int8_t *from, int count) {
    const int8_t *const end = from + count;
    GRADLET_AS_WRITTEN do {
        *to++ = *from++;
        GRADLET_AFRESH(to);
    } while (from != end);
}

/* Pairs `count` pixels of rows `row` and `row + 1`, for four channels of an image. Rows outside it are zero. */
GRADLET_HELPER void gradlet_pair_rows(uint32_t *to, const int8_t *image, int row, int height, int width, int count,
        int channels, int32_t zero_point) {
    const int8_t zero = (int8_t)zero_point, blank[4] GRADLET_ALIGNED = {zero, zero, zero, zero};
    const int upper_step = (unsigned)row < (unsigned)height ? channels : 0;
    const int lower_step = (unsigned)(row + 1) < (unsigned)height ? channels : 0;
    const int8_t *upper = upper_step ? image + row * width * channels : blank;
    const int8_t *lower = lower_step ? image + (row + 1) * width * channels : blank;
    const uint32_t centering = gradlet_centering(zero_point), *const end = to + 4 * count;
    int above = 0, below = 0;
    if (count & 1) gradlet_pair_four(to, upper, lower, centering), to += 4, above = upper_step, below = lower_step;
    GRADLET_AS_WRITTEN for (; to != end; to += 8, above += upper_step, below += lower_step) {
        gradlet_pair_four(to, upper + above, lower + below, centering);
        gradlet_pair_four(to + 4, upper + (above += upper_step), lower + (below += lower_step), centering);
    }
}

/* gradlet_rescale plus a zero point, for an exponent below -1: `doubled` is 2 * fraction - 2^32 and `power`
 * 2^(32 + exponent). Unless `is_signed`, a negative half may round the wrong way, which a ReLU then hides. */
GRADLET_INLINE int32_t gradlet_rescale_quickly(uint32_t sum, int32_t doubled, int32_t power, int32_t zero_point,
        int is_signed) {
    const int32_t scaled = gradlet_add_high((int32_t)sum, (int32_t)sum, doubled);
    return gradlet_add_high(zero_point, is_signed ? scaled + (scaled >> 31) : scaled, power);
}

#endif
