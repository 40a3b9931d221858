/* SPDX-License-Identifier: MIT */
/* The integer backward pass: float gradients narrowed to int16, and their products with widened bytes. */
#ifndef GRADLET_GRADIENTS_H
#define GRADLET_GRADIENTS_H

#include "gradlet_rounding.h"

#ifdef __GNUC__
#define GRADLET_SHARED GRADLET_KERNEL __attribute__((unused)) /* one copy for all layers */
#else
#define GRADLET_SHARED GRADLET_KERNEL
#endif

/* A peak is the gradlet_magnitude of the largest of some gradients. Below this one, 2^-100, they count as zero. */
#define GRADLET_LEAST_PEAK 0x0D800000u

GRADLET_SHARED uint32_t gradlet_peak(const float *values, int stride, int count) {
    const gradlet_word *word = (const gradlet_word *)(const void *)values;
    uint32_t peak = 0;
    int at = 0;
    for (; count >= 4; count -= 4, at += 4 * stride) {
        const uint32_t a = word[at] << 1, b = word[at + stride] << 1;
        const uint32_t c = word[at + 2 * stride] << 1, d = word[at + 3 * stride] << 1;
        if (a > peak) peak = a;
        if (b > peak) peak = b;
        if (c > peak) peak = c;
        if (d > peak) peak = d;
    }
    for (count &= 3; count; count--, at += stride) {
        if (word[at] << 1 > peak) peak = word[at] << 1;
    }
    return peak >> 1;
}

/* The words of a list of the channels that have a gradient in some block of rows. */
enum { GRADLET_LIVE_COUNT, GRADLET_LIVE_PEAK, GRADLET_LIVE_CHANNELS };

/* Adds those from `channel` up to `stop` to the list, which is then filled up with channel 0 to a multiple of 8. */
GRADLET_SHARED void gradlet_find_live(uint32_t *live, const float *dy, int pitch, int rows, const float *scales,
        int channel, int stop) {
    uint32_t count = live[GRADLET_LIVE_COUNT], peak = live[GRADLET_LIVE_PEAK];
    for (; channel < stop; channel++) {
        uint32_t own = gradlet_peak(dy + channel, pitch, rows);
        if (!own) continue;
        if (scales) own = gradlet_magnitude(gradlet_from_bits(own) * scales[channel]);
        if (own > peak) peak = own;
        live[GRADLET_LIVE_CHANNELS + count++] = (uint32_t)channel;
    }
    live[GRADLET_LIVE_COUNT] = count;
    live[GRADLET_LIVE_PEAK] = peak;
    for (; count & 7; count++) live[GRADLET_LIVE_CHANNELS + count] = 0;
}

/* What takes gradients with this peak to integers of at most `largest`. */
GRADLET_INLINE float gradlet_gain(uint32_t peak, float largest) {
    return peak >= GRADLET_LEAST_PEAK && peak < GRADLET_INFINITE ? largest / gradlet_from_bits(peak) : 0.0f;
}

/* To the nearest whole number, for |x| below 2^22. Anything else gives some number of that size. */
GRADLET_INLINE int32_t gradlet_whole(float x) {
    return (int32_t)(gradlet_bits(x + 12582912.0f) & 0x7FFFFFu) - 0x400000;
}
GRADLET_INLINE int16_t gradlet_short(float x) { return (int16_t)gradlet_bits(x + 12582912.0f); }

/* A tile multiplies 2 rows by 4 columns, 8 terms at a time. These say where each operand keeps its terms. */
GRADLET_INLINE int gradlet_row_start(int row, int terms) { return (row & ~1) * terms + (row & 1) * 8; }
GRADLET_INLINE int gradlet_column_term(int term) { return term + 3 * (term & ~7); }

#define GRADLET_NARROW_CHUNK                                                                        \
    const float a = GRADLET_TERM(0), b = GRADLET_TERM(1), c = GRADLET_TERM(2), d = GRADLET_TERM(3); \
    const float e = GRADLET_TERM(4), f = GRADLET_TERM(5), g = GRADLET_TERM(6), h = GRADLET_TERM(7); \
    row[0] = gradlet_short(a * gain), row[1] = gradlet_short(b * gain);                             \
    row[2] = gradlet_short(c * gain), row[3] = gradlet_short(d * gain);                             \
    row[4] = gradlet_short(e * gain), row[5] = gradlet_short(f * gain);                             \
    row[6] = gradlet_short(g * gain), row[7] = gradlet_short(h * gain)

/* A row of `count` gradients, `stride` apart, filled up with zeros to a multiple of 8. */
GRADLET_SHARED void gradlet_narrow_row(int16_t *row, const float *dy, int stride, int count, float gain) {
    int term = 0, at = 0;
    GRADLET_AS_WRITTEN for (; count >= 8; count -= 8, at += 8 * stride, row += 16) {
#define GRADLET_TERM(n) dy[at + n * stride]
        GRADLET_NARROW_CHUNK;
    }
    for (; term < count; term++) row[term] = gradlet_short(GRADLET_TERM(term) * gain);
    for (; term & 7; term++) row[term] = 0;
#undef GRADLET_TERM
}

/* The same for the listed channels, each times its weights' scale. */
GRADLET_SHARED void gradlet_narrow_live(int16_t *row, const float *dy, const float *scales, const uint32_t *live,
        int count, float gain) {
    int term = 0;
    for (; count >= 8; count -= 8, live += 8, row += 16) {
#define GRADLET_TERM(n) (scales ? dy[live[n]] * scales[live[n]] : dy[live[n]])
        GRADLET_NARROW_CHUNK;
    }
    for (; term < count; term++) row[term] = gradlet_short(GRADLET_TERM(term) * gain);
    for (; term & 7; term++) row[term] = 0;
#undef GRADLET_TERM
}

/* Two neighbouring terms of each of a panel's 4 columns, from 4 bytes each. */
GRADLET_INLINE void gradlet_widen_pair(int16_t *to, const int8_t *first, const int8_t *second, int zero_point) {
#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_SIMD32) && !defined(__ARM_BIG_ENDIAN)
    gradlet_word *const words = (gradlet_word *)(void *)to;
    uint32_t a = gradlet_load_four(first), b = gradlet_load_four(second), c, d;
    __asm__ volatile("pkhtb %2, %1, %0, asr #16\n pkhbt %0, %0, %1, lsl #16\n"
        "sxtab16 %1, %4, %0, ror #8\n sxtab16 %0, %4, %0\n sxtab16 %3, %4, %2, ror #8\n sxtab16 %2, %4, %2"
        : "+&r"(a), "+&r"(b), "=&r"(c), "=&r"(d) : "r"(((uint32_t)-zero_point & 0xFFFFu) * 0x10001u));
    words[0] = a, words[4] = b, words[8] = c, words[12] = d;
#else
#define GRADLET_WIDEN(n) to[8 * n] = (int16_t)(first[n] - zero_point), to[8 * n + 1] = (int16_t)(second[n] - zero_point)
    GRADLET_WIDEN(0), GRADLET_WIDEN(1), GRADLET_WIDEN(2), GRADLET_WIDEN(3);
#undef GRADLET_WIDEN
#endif
}

/* The panel for the listed rows of weights, which lie `pitch` apart. */
GRADLET_SHARED void gradlet_widen_live(int16_t *panel, const int8_t *w, uint32_t pitch, const uint32_t *live,
        int count) {
    for (; count > 0; count -= 8, live += 8, panel += 32) {
        gradlet_widen_pair(panel, w + live[0] * pitch, w + live[1] * pitch, 0);
        gradlet_widen_pair(panel + 2, w + live[2] * pitch, w + live[3] * pitch, 0);
        gradlet_widen_pair(panel + 4, w + live[4] * pitch, w + live[5] * pitch, 0);
        gradlet_widen_pair(panel + 6, w + live[6] * pitch, w + live[7] * pitch, 0);
    }
}

/* sums[4 * r + c] = row r times column c, over `chunks` of 8 terms. With 1 to 32 chunks nothing overflows. */
#if defined(__GNUC__) && defined(__ARM_FEATURE_MVE)
/* Two columns at a time, since sums need even registers and r10 may be reserved. The first chunk starts the sums. */
#define GRADLET_CHUNK(multiply) \
    "vldrh.u16 q0, [%0], #16\n vldrh.u16 q2, [%1], #16\n" multiply " r4, q0, q2\n" \
    "vldrh.u16 q1, [%0], #16\n" multiply " r8, q1, q2\n" \
    "vldrh.u16 q2, [%1], #48\n" multiply " r6, q0, q2\n" multiply " r12, q1, q2\n"

GRADLET_INLINE void gradlet_half_tile(const int16_t *rows, const int16_t *columns, int chunks, int32_t *sums) {
    __asm__ volatile(GRADLET_CHUNK("vmladav.s16") "wls lr, %2, 2f\n"
        "1:" GRADLET_CHUNK("vmladava.s16") "le lr, 1b\n"
        "2: strd r4, r6, [%3]\n strd r8, r12, [%3, #16]"
        : "+&r"(rows), "+&r"(columns) : "r"(chunks - 1), "r"(sums)
        : "r4", "r6", "r8", "r12", "lr", "q0", "q1", "q2", "memory");
}

GRADLET_SHARED void gradlet_tile(const int16_t *rows, const int16_t *panel, int chunks, int32_t *sums) {
    gradlet_half_tile(rows, panel, chunks, sums);
    gradlet_half_tile(rows, panel + 16, chunks, sums + 2);
}
#elif defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_DSP)
/* Two terms of each row and column. The last pair of a chunk also moves the pointers on. The loop can use all 14
 * registers, but a statement has only four sums, so the compiler can spill the others where one is reserved. */
#define GRADLET_PRODUCTS \
    "smlad %0, %[u], %[x], %0\n smlad %1, %[u], %[y], %1\n smlad %2, %[l], %[x], %2\n smlad %3, %[l], %[y], %3"
#define GRADLET_PAIR(at, upper, first) \
    __asm__ volatile("ldr %[l], [%[r], #16 + " at "]\n ldr %[u], " upper "\n" \
        "ldr %[x], [%[p], #32 + " at "]\n ldr %[y], [%[p], #48 + " at "]\n" GRADLET_PRODUCTS \
        : "+r"(c), "+r"(d), "+r"(g), "+r"(h), [r] "+r"(rows), [u] "=&r"(u), [l] "=&r"(l), [x] "=&r"(x), [y] "=&r"(y) \
        : [p] "r"(panel) : "memory"); \
    __asm__ volatile("ldr %[y], [%[p], #16 + " at "]\n ldr %[x], " first "\n" GRADLET_PRODUCTS \
        : "+r"(a), "+r"(b), "+r"(e), "+r"(f), [p] "+&r"(panel), [x] "=&r"(x), [y] "=&r"(y) \
        : [u] "r"(u), [l] "r"(l) : "memory")

GRADLET_SHARED void gradlet_tile(const int16_t *rows, const int16_t *panel, int chunks, int32_t *sums) {
    const int16_t *volatile end = rows + 16 * chunks; /* no register is left for it */
    int32_t a = 0, b = 0, c = 0, d = 0, e = 0, f = 0, g = 0, h = 0;
    do {
        uint32_t u, l, x, y;
        GRADLET_PAIR("12", "[%[r], #12]", "[%[p], #12]");
        GRADLET_PAIR("8", "[%[r], #8]", "[%[p], #8]");
        GRADLET_PAIR("4", "[%[r], #4]", "[%[p], #4]");
        GRADLET_PAIR("0", "[%[r]], #32", "[%[p]], #64");
    } while (rows != end);
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d, sums[4] = e, sums[5] = f, sums[6] = g, sums[7] = h;
}
#else
GRADLET_INLINE int32_t gradlet_dot_chunk(const int16_t *a, const int16_t *b) {
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]
        + a[4] * b[4] + a[5] * b[5] + a[6] * b[6] + a[7] * b[7];
}

GRADLET_SHARED void gradlet_tile(const int16_t *rows, const int16_t *panel, int chunks, int32_t *sums) {
    for (int column = 0; column < 4; column++) {
        int32_t upper = 0, lower = 0;
        for (int chunk = 0; chunk < chunks; chunk++) {
            const int16_t *a = rows + 16 * chunk, *b = panel + 32 * chunk + 8 * column;
            upper += gradlet_dot_chunk(a, b);
            lower += gradlet_dot_chunk(a + 8, b);
        }
        sums[column] = upper;
        sums[4 + column] = lower;
    }
}
#endif

/* A tile of any length. */
GRADLET_SHARED void gradlet_long_tile(const int16_t *rows, const int16_t *panel, int chunks, float *sums) {
    int32_t part[8];
    float a = 0.0f, b = 0.0f, c = 0.0f, d = 0.0f, e = 0.0f, f = 0.0f, g = 0.0f, h = 0.0f;
    for (int done = 0; done < chunks; done += 32) {
        gradlet_tile(rows + 16 * done, panel + 32 * done, chunks - done < 32 ? chunks - done : 32, part);
        a += (float)part[0], b += (float)part[1], c += (float)part[2], d += (float)part[3];
        e += (float)part[4], f += (float)part[5], g += (float)part[6], h += (float)part[7];
    }
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d, sums[4] = e, sums[5] = f, sums[6] = g, sums[7] = h;
}

#endif
