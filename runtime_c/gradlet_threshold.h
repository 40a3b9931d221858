/* SPDX-License-Identifier: MIT */
/* The score that a given share of familiar samples will exceed, from the scores of a few held-out ones. */
#ifndef GRADLET_THRESHOLD_H
#define GRADLET_THRESHOLD_H

#include "gradlet_pauses.h"

/* It sorts the scores, and gives 0 if they are too few.
 *
 * A few dozen scores do not reach a small share. So the top quarter is taken for an exponential tail, in which the
 * scores that may exceed the threshold anyway count only up to the next one: an outlier then does no harm. */
GRADLET_HELPER float gradlet_threshold(float *scores, int count, float share, gradlet_pacer *pacer) {
    struct { int n; } v = {1};
    if (count < 3) return 0.0f;
    GRADLET_RESUMABLE(pacer) {
        for (; v.n < count; v.n++) {
            GRADLET_SPEND(v.n + 1);
            const float score = scores[v.n];
            int place = v.n;
            for (; place && scores[place - 1] > score; place--) scores[place] = scores[place - 1];
            scores[place] = score;
        }
        GRADLET_SPEND(count / 2 + 20);
    }
    const int tail = gradlet_max(count / 4, 2), outliers = gradlet_min((int)((float)count * share), tail - 1);
    const float rarity = (float)(tail + 1) / ((float)(count + 1) * share), base = scores[count - 1 - tail];
    float threshold;
    if (rarity <= 1.0f) {
        const float rank = gradlet_at_least((float)(count + 1) * (1.0f - share) - 1.0f, 0.0f);
        const int below = (int)rank;
        threshold = scores[below] + (rank - (float)below) * (scores[below + 1] - scores[below]);
    } else {
        float excess = 0.0f;
        for (int n = count - tail; n < count; n++) excess += scores[gradlet_min(n, count - 1 - outliers)] - base;
        /* This is e^y - 1, and not y, since the tail's width is itself only an estimate. */
        const float y = gradlet_log(rarity) / (float)(tail - outliers);
        threshold = base + excess * y * (1.0f + y * (0.5f + y * (1.0f / 6 + y * (1.0f / 24))));
    }
    return gradlet_clamp(threshold, 1e-12f, 1e30f);
}

#endif
