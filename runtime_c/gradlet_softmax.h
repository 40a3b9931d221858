/* SPDX-License-Identifier: MIT */
/* Softmax and its logarithm on one row: whole quads first, and then what is left. `count` is a constant, so a model
 * gets only the loops that its rows need. */
#ifndef GRADLET_SOFTMAX_H
#define GRADLET_SOFTMAX_H

#include "gradlet_smooth.h"

/* How many floats go in quads. A short row, such as a classifier's, is not worth their code. */
GRADLET_INLINE int gradlet_in_quads(int count) { return count < 16 ? 0 : count / 4 * 4; }

GRADLET_ONCE float gradlet_largest_of_quads(const float *x, int count) {
    gradlet_quad best = GRADLET_LOAD(x, 0, 4);
    for (int quads = count / 4 - 1; quads > 0; quads--, x += 4) best = gradlet_larger(best, GRADLET_LOAD(x, 4, 4));
    return gradlet_at_least(gradlet_at_least(gradlet_lane(best, 0), gradlet_lane(best, 1)),
        gradlet_at_least(gradlet_lane(best, 2), gradlet_lane(best, 3)));
}

GRADLET_ONCE float gradlet_largest_of_floats(const float *x, int count, float largest) {
    for (int i = 0; i < count; i++) largest = gradlet_at_least(largest, x[i]);
    return largest;
}

/* It may pass over a NaN, which then shows in its own exponential. */
GRADLET_INLINE float gradlet_largest(const float *x, int count) {
    const int whole = gradlet_in_quads(count);
    const float largest = whole ? gradlet_largest_of_quads(x, whole) : *x;
    return whole < count ? gradlet_largest_of_floats(x + whole, count - whole, largest) : largest;
}

GRADLET_ONCE float gradlet_sum_exp_of_quads(const float *x, float *y, int count, float largest) {
    gradlet_quad sums = gradlet_splat(0.0f);
    for (int i = 0, quads = count / 4; quads > 0; quads--, i += 4) {
        const gradlet_quad terms = gradlet_decay_lanes(gradlet_offset(GRADLET_LOAD(x + i, 0, 4), -largest, 4), 4);
        if (y) gradlet_put(y + i, terms, 4);
        sums = gradlet_add(sums, terms, 4);
    }
    return gradlet_total(sums);
}

/* The sum of e^(x - largest). Unless y is null, it gets the terms; it may be x. */
GRADLET_INLINE float gradlet_sum_exp(const float *x, float *y, int count, float largest) {
    const int whole = gradlet_in_quads(count);
    float sum = whole ? gradlet_sum_exp_of_quads(x, y, whole, largest) : 0.0f;
    for (int i = whole; i < count; i++) {
        const float term = gradlet_decay(x[i] - largest);
        if (y) y[i] = term;
        sum += term;
    }
    return sum;
}

GRADLET_INLINE float gradlet_log_sum_exp(const float *x, int count, float largest) {
    return gradlet_log(gradlet_sum_exp(x, NULL, count, largest));
}

/* y may be x. */
GRADLET_INLINE void gradlet_softmax(const float *x, float *y, int count) {
    const float share = 1.0f / gradlet_sum_exp(x, y, count, gradlet_largest(x, count));
    const int whole = gradlet_in_quads(count);
    for (int quads = whole / 4; quads > 0; quads--, y += 4) {
        gradlet_put(y, gradlet_scale(GRADLET_LOAD(y, 0, 4), share, 4), 4);
    }
    for (int i = 0; i < count - whole; i++) y[i] *= share;
}

#endif
