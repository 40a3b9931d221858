/* SPDX-License-Identifier: MIT */
/* Running statistics of samples that fall into groups: classes, or the modes of normal running.
 *
 * A sample is `columns` rows of `width` channels. Each group has a count and a mean, and all groups and columns share
 * one scatter matrix of the channels. Means count from the first sample, so that a large offset costs no digits. */
#ifndef GRADLET_GROUPS_H
#define GRADLET_GROUPS_H

#include "gradlet_math.h"

/* At this many samples all counts are halved, since a float would stop taking in new ones. */
#define GRADLET_MOST_SAMPLES 1048576.0f

/* A kept sample: its key, its group, how often it was learned, and then its features. A key of 0 is no sample. */
enum { GRADLET_KEPT_KEY, GRADLET_KEPT_GROUP, GRADLET_KEPT_WEIGHT, GRADLET_KEPT_FEATURES };

typedef struct {
    float *counts, *origin, *means, *scatter, *kept;
    int groups, columns, width, capacity;
    float floor; /* the share of the mean variance that every channel is taken to have */
} gradlet_groups;

/* Where a row starts in a lower triangle that is packed by rows. */
GRADLET_INLINE int gradlet_triangle(int row) { return row * (row + 1) / 2; }

/* From 1 to 2^23, and the same for the same bits. */
GRADLET_HELPER float gradlet_sample_key(const float *x, int size) {
    uint32_t sum = 0;
    GRADLET_AS_WRITTEN for (int j = 0; j < size; j++) sum += gradlet_mix(gradlet_bits(x[j]), (uint32_t)j);
    return (float)(1 + (gradlet_mix(sum, 0) >> 9));
}

/* Adds `weight` times one row of the sum of the columns' outer products. */
GRADLET_ONCE void gradlet_add_outer_row(float *row, int i, const float *x, float weight, int columns, int width) {
    for (; columns; columns--, x += width) {
        const float factor = weight * x[i];
        GRADLET_AS_WRITTEN for (int j = 0; j <= i; j++) row[j] += factor * x[j];
    }
}

/* Keeps the samples with the largest keys: an even draw that does not depend on their order. */
GRADLET_HELPER void gradlet_keep(float *kept, int capacity, int size, const float *x, int group, float weight,
                                 int is_labelled) {
    const float key = gradlet_sample_key(x, size);
    float *lowest = kept;
    for (; capacity; capacity--, kept += GRADLET_KEPT_FEATURES + size) {
        if (kept[GRADLET_KEPT_KEY] == key && !memcmp(kept + GRADLET_KEPT_FEATURES, x, sizeof *x * (size_t)size)) {
            if (kept[GRADLET_KEPT_WEIGHT] == 0.0f) kept[GRADLET_KEPT_GROUP] = (float)group;
            if (!is_labelled || kept[GRADLET_KEPT_GROUP] == (float)group) kept[GRADLET_KEPT_WEIGHT] += weight;
            return;
        }
        if (kept[GRADLET_KEPT_KEY] < lowest[GRADLET_KEPT_KEY]) lowest = kept;
    }
    if (key <= lowest[GRADLET_KEPT_KEY]) return;
    lowest[GRADLET_KEPT_KEY] = key, lowest[GRADLET_KEPT_GROUP] = (float)group, lowest[GRADLET_KEPT_WEIGHT] = weight;
    memcpy(lowest + GRADLET_KEPT_FEATURES, x, sizeof *x * (size_t)size);
}

/* Gives the factor on the scatter so far: 1, or a half. */
GRADLET_HELPER float gradlet_make_room(const gradlet_groups *all, const float *x) {
    const int size = all->columns * all->width;
    float total = 0.0f;
    GRADLET_AS_WRITTEN for (int g = 0; g < all->groups; g++) total += all->counts[g];
    if (total == 0.0f) memcpy(all->origin, x, sizeof *x * (size_t)size);
    if (total < GRADLET_MOST_SAMPLES) return 1.0f;
    GRADLET_AS_WRITTEN for (int g = 0; g < all->groups; g++) all->counts[g] *= 0.5f;
    GRADLET_AS_WRITTEN
    for (int n = 0; n < all->capacity; n++) all->kept[n * (GRADLET_KEPT_FEATURES + size) + GRADLET_KEPT_WEIGHT] *= 0.5f;
    return 0.5f;
}

/* Moves a group's mean towards `count` samples that lie `delta` from it. Gives the weight of delta in the scatter. */
GRADLET_HELPER float gradlet_join(const gradlet_groups *all, int group, float count, const float *delta) {
    const int size = all->columns * all->width;
    const float before = all->counts[group], share = count / (before + count);
    GRADLET_AS_WRITTEN for (int j = 0; j < size; j++) all->means[group * size + j] += share * delta[j];
    all->counts[group] = before + count;
    return before * share;
}

GRADLET_HELPER float gradlet_add_to_class(const gradlet_groups *all, const float *x, int label, float *delta) {
    const int size = all->columns * all->width;
    if (all->capacity) gradlet_keep(all->kept, all->capacity, size, x, label, 1.0f, 1);
    GRADLET_AS_WRITTEN for (int j = 0; j < size; j++) delta[j] = x[j] - all->origin[j] - all->means[label * size + j];
    return gradlet_join(all, label, 1.0f, delta);
}

/* For each channel, one over its variance among all samples, but for a common factor. */
GRADLET_HELPER void gradlet_channel_weights(const gradlet_groups *all, float *weights) {
    const int size = all->columns * all->width;
    float total = 0.0f, typical = 0.0f;
    GRADLET_AS_WRITTEN for (int g = 0; g < all->groups; g++) total += all->counts[g];
    for (int i = 0; i < all->width; i++) {
        weights[i] = all->scatter[gradlet_triangle(i) + i];
        for (int j = i; j < size; j += all->width) {
            float mean = 0.0f;
            GRADLET_AS_WRITTEN for (int g = 0; g < all->groups; g++) mean += all->counts[g] * all->means[g * size + j];
            mean /= total;
            GRADLET_AS_WRITTEN for (int g = 0; g < all->groups; g++) {
                const float gap = all->means[g * size + j] - mean;
                weights[i] += all->counts[g] * gap * gap;
            }
        }
        typical += weights[i] / (float)all->width;
    }
    GRADLET_AS_WRITTEN
    for (int i = 0; i < all->width; i++) weights[i] = 1.0f / (weights[i] + all->floor * typical + 1e-30f);
}

/* The pair of groups whose joining adds least to the scatter, which is Ward's rule, as first * groups + second. */
GRADLET_HELPER int gradlet_nearest_pair(const gradlet_groups *all, const float *weights) {
    const int size = all->columns * all->width;
    float least = GRADLET_FLOAT_MAX;
    int pair = 1;
    for (int a = 0; a < all->groups; a++) {
        for (int b = a + 1; b < all->groups; b++) {
            float cost = 0.0f;
            for (int start = 0; start < size; start += all->width) {
                const float *one = all->means + a * size + start, *other = all->means + b * size + start;
                GRADLET_AS_WRITTEN
                for (int i = 0; i < all->width; i++) cost += weights[i] * (one[i] - other[i]) * (one[i] - other[i]);
            }
            cost *= all->counts[a] * all->counts[b] / (all->counts[a] + all->counts[b]);
            if (cost < least) least = cost, pair = a * all->groups + b;
        }
    }
    return pair;
}

/* The sample starts a mode of its own. If that takes the last place, the two nearest modes become one. */
GRADLET_HELPER float gradlet_add_to_modes(const gradlet_groups *all, const float *x, float *delta) {
    const int size = all->columns * all->width, last = all->groups - 1;
    int place = 0;
    while (place < last && all->counts[place] > 0.0f) place++;
    gradlet_keep(all->kept, all->capacity, size, x, place, 1.0f, 0);
    GRADLET_AS_WRITTEN for (int j = 0; j < size; j++) delta[j] = all->means[place * size + j] = x[j] - all->origin[j];
    all->counts[place] = 1.0f;
    if (place < last) return 0.0f;

    gradlet_channel_weights(all, delta);
    const int pair = gradlet_nearest_pair(all, delta), a = pair / all->groups, b = pair % all->groups;
    GRADLET_AS_WRITTEN for (int j = 0; j < size; j++) delta[j] = all->means[b * size + j] - all->means[a * size + j];
    const float weight = gradlet_join(all, a, all->counts[b], delta);
    memmove(all->means + b * size, all->means + last * size, sizeof *x * (size_t)size);
    all->counts[b] = all->counts[last];
    all->counts[last] = 0.0f;
    GRADLET_AS_WRITTEN for (int n = 0; n < all->capacity; n++) {
        float *group = all->kept + n * (GRADLET_KEPT_FEATURES + size) + GRADLET_KEPT_GROUP;
        *group = *group == (float)b ? (float)a : *group == (float)last ? (float)b : *group;
    }
    return weight;
}

#endif
