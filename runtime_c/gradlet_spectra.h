/* SPDX-License-Identifier: MIT */
/* The spectrum of a window of real samples, and its bands. `turns` holds the cosine and sine of -2 pi k / size. */
#ifndef GRADLET_SPECTRA_H
#define GRADLET_SPECTRA_H

#include "gradlet_math.h"

GRADLET_INLINE void gradlet_turn(float *z, float cosine, float sine) {
    const float re = z[0] * cosine - z[1] * sine;
    z[1] = z[0] * sine + z[1] * cosine, z[0] = re;
}

/* One step of radix 4 at `a`, and at every `span` floats after it. `turn` is NULL where the three turns are all 1. */
GRADLET_INLINE void gradlet_butterflies(float *a, int count, int span, const float *turn) {
    float *b = a + span / 4, *c = b + span / 4, *d = c + span / 4;
    GRADLET_AS_WRITTEN for (; count; count--, a += span, b += span, c += span, d += span) {
#ifdef __GNUC__
        __asm__("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d)); /* or GCC keeps a pointer for each of the eight floats */
#endif
        const float a_re = a[0], a_im = a[1], b_re = b[0], b_im = b[1], c_re = c[0], c_im = c[1], d_re = d[0],
                d_im = d[1];
        const float sum_re = a_re + c_re, sum_im = a_im + c_im, gap_re = a_re - c_re, gap_im = a_im - c_im;
        const float odd_re = b_re + d_re, odd_im = b_im + d_im, side_re = b_im - d_im, side_im = d_re - b_re;
        float y[6] = {sum_re - odd_re, sum_im - odd_im, gap_re + side_re, gap_im + side_im, gap_re - side_re,
                gap_im - side_im};
        if (turn) {
            gradlet_turn(y, turn[2], turn[3]);
            gradlet_turn(y + 2, turn[0], turn[1]);
            gradlet_turn(y + 4, turn[4], turn[5]);
        }
        a[0] = sum_re + odd_re, a[1] = sum_im + odd_im;
        b[0] = y[0], b[1] = y[1], c[0] = y[2], c[1] = y[3], d[0] = y[4], d[1] = y[5];
    }
}

/* Transforms `size` floats in place, taking each pair for a complex number. The results are in bit-reversed order.
 * Each round does two halvings at once, which takes three quarters of the products and half of the loads. */
GRADLET_ONCE void gradlet_fft(float *x, int size, const float *turns) {
    int span = size;
    for (int count = 1; span >= 8; span /= 4, count *= 4) {
        gradlet_butterflies(x, count, span, NULL);
        GRADLET_AS_WRITTEN for (int j = 2; j < span / 4; j += 2) {
            const float *one = turns + 2 * count * j, *two = one + 2 * count * j, *three = two + 2 * count * j;
            const float turn[6] = {one[0], one[1], two[0], two[1], three[0], three[1]};
            if (count == 1) gradlet_butterflies(x + j, 1, span, turn);
            else gradlet_butterflies(x + j, count, span, turn);
        }
    }
    GRADLET_AS_WRITTEN for (float *a = x; span == 4 && a < x + size; a += 4) {
        const float gap_re = a[0] - a[2], gap_im = a[1] - a[3];
        a[0] += a[2], a[1] += a[3], a[2] = gap_re, a[3] = gap_im;
    }
}

/* Twice a bin of the real transform. `places` says where the complex transform has that bin and its mirror image. */
GRADLET_INLINE void gradlet_real_bin(const float *x, const uint16_t *places, const float *turn, float *z) {
    const float *bin = x + places[0], *mirror = x + places[1];
    const float odd_re = bin[1] + mirror[1], odd_im = mirror[0] - bin[0];
    const float re = bin[0] + mirror[0] + (odd_re * turn[0] - odd_im * turn[1]);
    const float im = bin[1] - mirror[1] + (odd_re * turn[1] + odd_im * turn[0]);
    z[0] = re, z[1] = im;
}

/* Twice each of `count` bins, as its magnitude to `power`. `places` and `turns` start at the first. */
GRADLET_ONCE void gradlet_real_bins(const float *x, const uint16_t *places, const float *turns, int count, int power,
                                    float *bins) {
    GRADLET_AS_WRITTEN for (; count; count--, places += 2, turns += 2) {
        float z[2];
        gradlet_real_bin(x, places, turns, z);
        *bins++ = power == 2 ? z[0] * z[0] + z[1] * z[1] : gradlet_sqrt(z[0] * z[0] + z[1] * z[1]);
    }
}

GRADLET_INLINE float gradlet_weighted_sum(const float *x, const float *weights, int count) {
    float sum = 0.0f;
    GRADLET_AS_WRITTEN for (; count >= 4; count -= 4, x += 4, weights += 4) {
        sum += (x[0] * weights[0] + x[1] * weights[1]) + (x[2] * weights[2] + x[3] * weights[3]);
    }
    GRADLET_AS_WRITTEN for (; count; count--) sum += *x++ * *weights++;
    return sum;
}

/* A cosine of even order is the same from both ends, and one of odd order the opposite. So the DCT needs only the sums
 * of opposite bands, which this leaves in the first half, and their differences, which start `count` floats on. */
GRADLET_INLINE void gradlet_fold_bands(float *bands, int count) {
    GRADLET_AS_WRITTEN for (int n = 0; n < (count + 1) / 2; n++) {
        const float one = bands[n], other = bands[count - 1 - n];
        bands[count + n] = one - other;
        bands[n] = 2 * n + 1 == count ? one : one + other;
    }
}

/* `spans` holds each band's first bin and its count of bins, and `weights` theirs, end to end. */
GRADLET_ONCE void gradlet_log_bands(const float *bins, const uint16_t *spans, const float *weights, int count,
                                    float floor, float *bands) {
    for (; count; count--, weights += spans[1], spans += 2) {
        *bands++ = gradlet_log(gradlet_weighted_sum(bins + spans[0], weights, spans[1]) + floor);
    }
}

#endif
