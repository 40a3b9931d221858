/* SPDX-License-Identifier: MIT */
/* The steps of TFLite Micro's audio front end. Quiet bands are a few counts, so every rounding has to be that one's. */
#ifndef GRADLET_MICRO_FEATURES_H
#define GRADLET_MICRO_FEATURES_H

#include "gradlet_math.h"

typedef struct {
    int32_t re, im;
} gradlet_point;

GRADLET_INLINE int gradlet_bit_length(uint32_t x) {
#if defined(__GNUC__)
    return x ? 32 - __builtin_clz(x) : 0;
#else
    int length = 0;
    GRADLET_AS_WRITTEN for (; x; x >>= 1) length++;
    return length;
#endif
}

GRADLET_INLINE int32_t gradlet_from_q15(int32_t x) { return (x + 16384) >> 15; }

GRADLET_INLINE gradlet_point gradlet_shrunk(int32_t re, int32_t im, int32_t divisor) {
    const gradlet_point shrunk = {gradlet_from_q15(re * (32767 / divisor)), gradlet_from_q15(im * (32767 / divisor))};
    return shrunk;
}

GRADLET_INLINE gradlet_point gradlet_turned_by(gradlet_point x, const int16_t *turn) {
    const int32_t re = x.re * turn[0] - x.im * turn[1], im = x.re * turn[1] + x.im * turn[0];
    const gradlet_point turned = {(int16_t)gradlet_from_q15(re), (int16_t)gradlet_from_q15(im)};
    return turned;
}

/* Tapers the window, scales it up to 16 bits and scatters its pairs to `places`. Gives the shift. */
GRADLET_ONCE int gradlet_micro_load(const int16_t *window, const int16_t *taper, int size, const uint16_t *places,
        int fft, int16_t *points) {
    uint32_t used = 0;
    memset(points, 0, sizeof *points * (size_t)fft);
    GRADLET_AS_WRITTEN for (int n = 0; n < size; n += 2) {
        const int32_t re = (window[n] * taper[n]) >> 12, im = n + 1 < size ? (window[n + 1] * taper[n + 1]) >> 12 : 0;
        int16_t *point = points + 2 * *places++;
        point[0] = (int16_t)re, point[1] = (int16_t)im;
        used |= (uint32_t)((re < 0 ? -re : re) | (im < 0 ? -im : im));
    }
    /* As in the original, -32768 has no magnitude. */
    const int shift = 15 - gradlet_bit_length(used & 0x7FFF);
    GRADLET_AS_WRITTEN for (int16_t *point = points; point < points + fft; point += 2) {
        point[0] = (int16_t)(point[0] * (1 << shift)), point[1] = (int16_t)(point[1] * (1 << shift));
    }
    return shift;
}

/* Of `count` complex points, a power of 4, in place. Each stage divides by 4. */
GRADLET_ONCE void gradlet_micro_fft(int16_t *points, int count, const int16_t *turns) {
    GRADLET_AS_WRITTEN for (int quarter = 1; quarter < count; quarter *= 4) {
        GRADLET_AS_WRITTEN for (int k = 0; k < quarter; k++) {
            const int turn = k * (count / (2 * quarter));
            GRADLET_AS_WRITTEN for (int start = k; start < count; start += 4 * quarter) {
                int16_t *p = points + 2 * start, *q = p + 2 * quarter, *r = q + 2 * quarter, *s = r + 2 * quarter;
                const gradlet_point a = gradlet_shrunk(p[0], p[1], 4);
                gradlet_point b = gradlet_shrunk(q[0], q[1], 4), c = gradlet_shrunk(r[0], r[1], 4);
                gradlet_point d = gradlet_shrunk(s[0], s[1], 4);
                /* A turn by nothing is a product with 32767, which leaves 14 bits as they are. */
                if (k) {
                    b = gradlet_turned_by(b, turns + turn);
                    c = gradlet_turned_by(c, turns + 2 * turn);
                    d = gradlet_turned_by(d, turns + 3 * turn);
                }
                p[0] = (int16_t)(a.re + c.re + (b.re + d.re)), p[1] = (int16_t)(a.im + c.im + (b.im + d.im));
                r[0] = (int16_t)(a.re + c.re - (b.re + d.re)), r[1] = (int16_t)(a.im + c.im - (b.im + d.im));
                q[0] = (int16_t)(a.re - c.re + (b.im - d.im)), q[1] = (int16_t)(a.im - c.im - (b.re - d.re));
                s[0] = (int16_t)(a.re - c.re - (b.im - d.im)), s[1] = (int16_t)(a.im - c.im + (b.re - d.re));
            }
        }
    }
}

/* Of one bin of the real transform, from the complex one of half its length. */
GRADLET_INLINE uint32_t gradlet_micro_energy(const int16_t *points, int count, const int16_t *splits, int bin) {
    const int is_low = bin < count / 2, k = is_low ? bin : count - bin;
    const int16_t *far = points + 2 * (count - k);
    const gradlet_point a = gradlet_shrunk(points[2 * k], points[2 * k + 1], 2);
    const gradlet_point b = gradlet_shrunk(far[0], (int16_t)-far[1], 2), difference = {a.re - b.re, a.im - b.im};
    const gradlet_point turned = gradlet_turned_by(difference, splits + 2 * k);
    const int32_t re = (int16_t)((a.re + b.re + (is_low ? turned.re : -turned.re)) >> 1);
    const int32_t im = (int16_t)((turned.im + (is_low ? a.im + b.im : -(a.im + b.im))) >> 1);
    return (uint32_t)(re * re) + (uint32_t)(im * im);
}

/* To the nearest whole number, for x below 2^56. The root of 32 bits stays within 16. */
GRADLET_INLINE uint32_t gradlet_micro_root(uint64_t x) {
    const uint32_t high = (uint32_t)(x >> 32), low = (uint32_t)x;
    if (!(high | low)) return 0;
    /* Newton's steps give the root of the top 32 bits, and the others follow digit by digit. */
    const int below = (gradlet_bit_length(high) + 1) & ~1;
    const uint32_t top = (uint32_t)(x >> below);
    uint32_t root = 1u << ((gradlet_bit_length(top) + 1) / 2);
    GRADLET_AS_WRITTEN for (uint32_t next; (next = (root + top / root) / 2) < root;) root = next;
    uint32_t rest = top - root * root;
    GRADLET_AS_WRITTEN for (int bit = below - 2; bit >= 0; bit -= 2) {
        rest = rest << 2 | (low >> bit & 3);
        root <<= 1;
        if (rest > 2 * root) rest -= 2 * root + 1, root++;
    }
    return root + (rest > root && (high || root != 0xFFFF));
}

/* The magnitude of each band. A bin has two weights: for the band below it, and for the one above. */
GRADLET_ONCE void gradlet_micro_bands(const int16_t *points, int count, const int16_t *splits, const uint16_t *edges,
        const int16_t *weights, int bands, int shift, uint32_t *magnitudes) {
    uint64_t below = 0;
    GRADLET_AS_WRITTEN for (int band = -1; band < bands; band++, edges++) {
        uint64_t above = 0;
        GRADLET_AS_WRITTEN for (int bin = edges[0]; bin < edges[1]; bin++, weights += 2) {
            const uint64_t energy = gradlet_micro_energy(points, count, splits, bin);
            below += energy * (uint16_t)weights[0], above += energy * (uint16_t)weights[1];
        }
        if (band >= 0) magnitudes[band] = gradlet_micro_root(below) >> shift;
        below = above;
    }
}

/* `gains` has those at 0, 1 and 2, and then a parabola for each octave. */
GRADLET_INLINE uint32_t gradlet_micro_gain(uint32_t noise, const int16_t *gains) {
    if (noise <= 2) return (uint32_t)gains[noise];
    const int length = gradlet_bit_length(noise);
    const int16_t *octave = gains + 3 * (length - 1);
    const int32_t part = (int32_t)(noise << (32 - length) >> 21 & 0x3FF);
    return (uint32_t)(octave[0] + gradlet_from_q15((((octave[2] * part) >> 5) + octave[1] * 32) * part));
}

/* 64 times the natural logarithm. `logs` has what a straight line misses of log2, in 128 steps of an octave. */
GRADLET_INLINE uint32_t gradlet_micro_log(uint32_t x, const int16_t *logs) {
    if (x <= 1) return 0;
    const int whole = gradlet_bit_length(x) - 1;
    const int32_t part = (int32_t)(x << (31 - whole) >> 15 & 0xFFFF);
    const int16_t *step = logs + (part >> 9);
    const uint32_t binary = (uint32_t)((whole << 16) + part + step[0] + (((step[1] - step[0]) * (part & 511)) >> 16));
    return ((uint32_t)(((uint64_t)45426 * binary + 32768) >> 16) * 64 + 32768) >> 16;
}

/* From magnitudes to features, in place. It follows each band's noise, takes it out, and sets the gain by it. */
GRADLET_ONCE void gradlet_micro_features(uint32_t *values, uint32_t *noise, int bands, int correction,
        const int16_t *gains, const int16_t *logs) {
    GRADLET_AS_WRITTEN for (int band = 0; band < bands; band++) {
        const uint32_t smoothing = band % 2 ? 983 : 409, scaled = values[band] << 10;
        noise[band] = (uint32_t)(((uint64_t)scaled * smoothing + (uint64_t)noise[band] * (16384 - smoothing)) >> 14);
        const uint32_t least = (uint32_t)((uint64_t)values[band] * 819 >> 14);
        const uint32_t rest = noise[band] < scaled ? (scaled - noise[band]) >> 10 : 0;
        const uint64_t gained = (uint64_t)(rest > least ? rest : least) * gradlet_micro_gain(noise[band], gains);
        const uint32_t ratio = (uint32_t)(gained >> (9 - correction));
        values[band] = gradlet_micro_log((ratio < 8192 ? ratio * ratio >> 20 : (ratio >> 6) - 64) << correction, logs);
    }
}

#endif
