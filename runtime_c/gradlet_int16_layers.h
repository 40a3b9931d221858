/* SPDX-License-Identifier: MIT */
/* Rows of int16 inputs, called patches, against rows of int8 weights. */
#ifndef GRADLET_INT16_LAYERS_H
#define GRADLET_INT16_LAYERS_H

#include "gradlet_int8_dsp.h"

/* Quicker than a call of memcpy, which the compiler must not make of it. */
GRADLET_INLINE void gradlet_copy_shorts(int16_t *to, const int16_t *from, int count) {
    GRADLET_AS_WRITTEN for (; count; count--) {
        *to++ = *from++;
        GRADLET_AFRESH(to);
    }
}

/* Puts each four terms in the order in which the DSP extension widens weights: 0, 2, 1, 3. */
GRADLET_INLINE void gradlet_interleave(int16_t *patch, int count) {
    for (; GRADLET_INT8_DSP && count >= 4; count -= 4, patch += 4) {
        const int16_t second = patch[1];
        patch[1] = patch[2], patch[2] = second;
    }
}

GRADLET_INLINE int32_t gradlet_sum_weights(const int8_t *w, int count) {
    int32_t sum = 0;
    GRADLET_AS_WRITTEN for (; count; count--) sum += *w++;
    return sum;
}

/* Adds two patches times two rows of weights to `sums`, which has each patch's two. A pitch of 0 means that there is
 * only one. 32 bits hold the products of 256 terms. */
GRADLET_INLINE void gradlet_add_products(int64_t *sums, const int16_t *x, int x_pitch, const int8_t *w, int w_pitch,
        int count) {
    for (; count > 0; count -= 256) {
        const int part = gradlet_min(count, 256);
        const int8_t *const end = w + part;
        uint32_t a0 = 0, a1 = 0, b0 = 0, b1 = 0;
#if GRADLET_INT8_DSP
        const int8_t *const GRADLET_PARKED last_four = w + (part & ~3);
        while (w != last_four) {
            if (x_pitch) gradlet_mac_2x2(&a0, &b0, &a1, &b1, x, x + x_pitch, w, w + w_pitch);
            else gradlet_mac_1x2(&a0, &a1, gradlet_load_four(x), gradlet_load_four(x + 2), gradlet_load_four(w),
                                 gradlet_load_four(w + w_pitch));
            x += 4, w += 4;
            GRADLET_AFRESH(x); GRADLET_AFRESH(w);
        }
#endif
        GRADLET_AS_WRITTEN for (; w != end; x++, w++) {
            a0 += (uint32_t)(x[0] * w[0]), a1 += (uint32_t)(x[0] * w[w_pitch]);
            if (x_pitch) b0 += (uint32_t)(x[x_pitch] * w[0]), b1 += (uint32_t)(x[x_pitch] * w[w_pitch]);
        }
        sums[0] += (int32_t)a0, sums[1] += (int32_t)a1, sums[2] += (int32_t)b0, sums[3] += (int32_t)b1;
    }
}

#endif
