/* SPDX-License-Identifier: MIT */
/* From the statistics of groups to a linear discriminant with shrinkage, and to a score of novelty.
 *
 * Nothing here changes the statistics, and a result is written only once it is sure to exist. */
#ifndef GRADLET_DISCRIMINANT_H
#define GRADLET_DISCRIMINANT_H

#include "gradlet_groups.h"
#include "gradlet_threshold.h"

#define GRADLET_MOST_MODES 9

typedef struct {
    const float *counts, *origin, *means, *scatter;
    const float *factory; /* NULL, or its counts, its means and its covariance */
    int groups, columns, width, has_modes;
    float floor;
    float *factor; /* of the covariance, by Cholesky, with the diagonal inverted */
    float *centre, *mean, *other; /* each as large as a sample */
    const float *left_out; /* NULL, or a kept sample that is to count as never learned */
    uint8_t owner[GRADLET_MOST_MODES]; /* for each running mode, the one that it has joined */
} gradlet_fit;

GRADLET_INLINE int gradlet_fit_size(const gradlet_fit *fit) { return fit->columns * fit->width; }

/* How many of a running group's samples are left out. */
GRADLET_HELPER float gradlet_left_out_of(const gradlet_fit *fit, int part) {
    if (!fit->left_out || fit->left_out[GRADLET_KEPT_GROUP] != (float)part) return 0.0f;
    return gradlet_at_most(fit->left_out[GRADLET_KEPT_WEIGHT], fit->counts[part]);
}

/* How many samples a running group gives to `group`. */
GRADLET_ONCE float gradlet_part_count(const gradlet_fit *fit, int group, int part) {
    return (fit->has_modes ? fit->owner[part] : part) == group ?
            fit->counts[part] - gradlet_left_out_of(fit, part) : 0.0f;
}

/* The running groups that may be part of a group: itself, and among modes those after it. */
GRADLET_INLINE int gradlet_parts_end(const gradlet_fit *fit, int group) {
    return fit->has_modes ? fit->groups : group + 1;
}

GRADLET_ONCE float gradlet_group_count(const gradlet_fit *fit, int group) {
    float count = 0.0f;
    for (int part = group; part < gradlet_parts_end(fit, group); part++) count += gradlet_part_count(fit, group, part);
    return count;
}

GRADLET_INLINE int gradlet_is_from_factory(const gradlet_fit *fit, int group) {
    return fit->factory && fit->factory[group] > 0.0f;
}

/* Whether a group takes part. A mode of one sample does so only while the modes are being joined: it may be a fault. */
GRADLET_ONCE int gradlet_takes_part(const gradlet_fit *fit, int group, float least) {
    return gradlet_group_count(fit, group) > least || gradlet_is_from_factory(fit, group);
}

/* Adds `share` of a running group's mean onto fit->mean. */
GRADLET_ONCE void gradlet_add_part(const gradlet_fit *fit, int part, float share) {
    const int size = gradlet_fit_size(fit);
    const float *mean = fit->means + part * size, gone = gradlet_left_out_of(fit, part);
    GRADLET_AS_WRITTEN for (int j = 0; j < size; j++) fit->mean[j] += share * mean[j];
    if (gone <= 0.0f) return;
    const float *x = fit->left_out + GRADLET_KEPT_FEATURES, push = share * gone / (fit->counts[part] - gone);
    GRADLET_AS_WRITTEN for (int j = 0; j < size; j++) fit->mean[j] -= push * (x[j] - fit->origin[j] - mean[j]);
}

/* Sets fit->mean to a group's mean, from the origin or from the centre. The factory's weighs as much as the
 * device's. */
GRADLET_ONCE void gradlet_find_mean(const gradlet_fit *fit, int group, int is_centred) {
    const int size = gradlet_fit_size(fit), is_known = gradlet_is_from_factory(fit, group);
    const float count = gradlet_group_count(fit, group), share = is_known && count > 0.0f ? 0.5f : 1.0f;
    GRADLET_AS_WRITTEN for (int j = 0; j < size; j++) {
        fit->mean[j] = is_known ? share * (fit->factory[fit->groups + group * size + j] - fit->origin[j]) : 0.0f;
        if (is_centred) fit->mean[j] -= fit->centre[j];
    }
    for (int part = group; part < gradlet_parts_end(fit, group); part++) {
        const float own = gradlet_part_count(fit, group, part);
        if (own > 0.0f) gradlet_add_part(fit, part, share * own / count);
    }
}

/* Adds the outer products of fit->mean onto the covariance. */
GRADLET_ONCE void gradlet_add_outer(const gradlet_fit *fit, float weight) {
    for (int i = 0; i < fit->width; i++) {
        gradlet_add_outer_row(fit->factor + gradlet_triangle(i), i, fit->mean, weight, fit->columns, fit->width);
    }
}

/* Puts the scatter within the groups in fit->factor, and gives its degrees of freedom. */
GRADLET_ONCE float gradlet_find_scatter(const gradlet_fit *fit) {
    const int size = gradlet_fit_size(fit);
    float freedom = 0.0f;
    memcpy(fit->factor, fit->scatter, sizeof(float) * (size_t)gradlet_triangle(fit->width));
    for (int g = 0; g < fit->groups; g++) {
        const float count = gradlet_group_count(fit, g), gone = gradlet_left_out_of(fit, g), before = fit->counts[g];
        if (gone > 0.0f && gone < before) {
            const float *x = fit->left_out + GRADLET_KEPT_FEATURES;
            GRADLET_AS_WRITTEN
            for (int j = 0; j < size; j++) fit->mean[j] = x[j] - fit->origin[j] - fit->means[g * size + j];
            gradlet_add_outer(fit, -gone * before / (before - gone));
        }
        for (int part = g; part < gradlet_parts_end(fit, g); part++) {
            const float own = gradlet_part_count(fit, g, part);
            if (own <= 0.0f || own == count) continue;
            gradlet_find_mean(fit, g, 0);
            gradlet_add_part(fit, part, -1.0f);
            gradlet_add_outer(fit, own);
        }
        freedom += gradlet_at_least(count - 1.0f, 0.0f);
    }
    return freedom;
}

/* The device's covariance comes to weigh as much as the factory's. The gap between their means counts as spread too. */
GRADLET_ONCE void gradlet_blend_factory(const gradlet_fit *fit, float freedom) {
    const float *covariance = fit->factory + fit->groups * (1 + gradlet_fit_size(fit));
    const float share = freedom / (2.0f * freedom + 10.0f);
    int shared = 0;
    GRADLET_AS_WRITTEN for (int n = 0; n < gradlet_triangle(fit->width); n++) {
        fit->factor[n] = share * fit->factor[n] + (1.0f - share) * covariance[n];
    }
    for (int g = 0; g < fit->groups; g++) {
        shared += gradlet_is_from_factory(fit, g) && gradlet_group_count(fit, g) > 0.0f;
    }
    for (int g = 0; g < fit->groups; g++) {
        if (!gradlet_is_from_factory(fit, g) || gradlet_group_count(fit, g) <= 0.0f) continue;
        gradlet_find_mean(fit, g, 0);
        gradlet_add_part(fit, g, -1.0f);
        gradlet_add_outer(fit, 1.0f / (float)(shared * fit->columns));
    }
}

GRADLET_ONCE int gradlet_cholesky(float *matrix, int width) {
    for (int i = 0; i < width; i++) {
        float *row = matrix + gradlet_triangle(i);
        for (int j = 0; j <= i; j++) {
            const float *above = matrix + gradlet_triangle(j);
            float rest = row[j];
            GRADLET_AS_WRITTEN for (int k = 0; k < j; k++) rest -= row[k] * above[k];
            if (j == i && !(rest > 1e-36f)) return 0;
            row[j] = j < i ? rest * above[j] : 1.0f / gradlet_sqrt(rest);
        }
    }
    return gradlet_all_finite(matrix, (uint32_t)gradlet_triangle(width));
}

/* Finds the centre of the groups that have over `least` samples, and factors their shrunk covariance. 0 if none
 * exists. */
GRADLET_ONCE int gradlet_factor_covariance(const gradlet_fit *fit, float least) {
    const int size = gradlet_fit_size(fit), width = fit->width;
    const float freedom = gradlet_find_scatter(fit), scale = 1.0f / ((float)fit->columns *
            gradlet_at_least(freedom, 1.0f));
    float *spread = fit->other, typical = 0.0f;
    int present = 0;
    GRADLET_AS_WRITTEN for (int n = 0; n < gradlet_triangle(width); n++) fit->factor[n] *= scale;
    if (fit->factory) gradlet_blend_factory(fit, freedom);
    for (int g = 0; g < fit->groups; g++) present += gradlet_takes_part(fit, g, least);
    if (!present) return 0;

    memset(fit->centre, 0, sizeof(float) * (size_t)size);
    for (int g = 0; g < fit->groups; g++) {
        if (!gradlet_takes_part(fit, g, least)) continue;
        gradlet_find_mean(fit, g, 0);
        GRADLET_AS_WRITTEN for (int j = 0; j < size; j++) fit->centre[j] += fit->mean[j] / (float)present;
    }
    /* What is left where a left-out sample was a channel's only spread is rounding error. */
    GRADLET_AS_WRITTEN for (int i = 0; i < width; i++) {
        spread[i] = gradlet_at_least(fit->factor[gradlet_triangle(i) + i],
                1e-4f * scale * fit->scatter[gradlet_triangle(i) + i]);
    }
    /* With one sample a class, the spread between the classes is all that there is to go by. */
    const float share = 1.0f / (float)(present * fit->columns), between = fit->has_modes ? 0.01f * share : share;
    for (int g = 0; g < fit->groups; g++) {
        if (!gradlet_takes_part(fit, g, least)) continue;
        gradlet_find_mean(fit, g, 1);
        if (!fit->has_modes) gradlet_add_outer(fit, 0.1f * share);
        for (const float *mean = fit->mean; mean < fit->mean + size; mean += width) {
            GRADLET_AS_WRITTEN for (int i = 0; i < width; i++) spread[i] += between * mean[i] * mean[i];
        }
    }
    GRADLET_AS_WRITTEN for (int i = 0; i < width; i++) typical += spread[i] / (float)width;
    if (!(typical > 1e-24f)) return 0;
    GRADLET_AS_WRITTEN for (int i = 0; i < width; i++) {
        const float variance = spread[i] + fit->floor * typical;
        fit->factor[gradlet_triangle(i) + i] += (fit->has_modes ? 0.1f : 0.03f) *
                (variance > 1e-30f ? variance : 1e-6f * typical);
    }
    return gradlet_cholesky(fit->factor, width);
}

/* Turns each column into one whose covariance is the identity, and gives the squared length of them all. */
GRADLET_ONCE float gradlet_whiten(const gradlet_fit *fit, float *x, int columns) {
    float length = 0.0f;
    for (; columns; columns--, x += fit->width) {
        const float *row = fit->factor;
        for (int i = 0; i < fit->width; row += ++i) {
            float rest = x[i];
            GRADLET_AS_WRITTEN for (int k = 0; k < i; k++) rest -= row[k] * x[k];
            x[i] = rest * row[i];
            length += x[i] * x[i];
        }
    }
    return length;
}

/* Puts a group's whitened mean in fit->mean, and gives its squared length. */
GRADLET_HELPER float gradlet_find_prototype(const gradlet_fit *fit, int group) {
    gradlet_find_mean(fit, group, 1);
    return gradlet_whiten(fit, fit->mean, fit->columns);
}

GRADLET_ONCE float gradlet_distance(const gradlet_fit *fit) {
    float distance = 0.0f;
    GRADLET_AS_WRITTEN
    for (int j = 0; j < gradlet_fit_size(fit); j++) {
        distance += (fit->mean[j] - fit->other[j]) * (fit->mean[j] - fit->other[j]);
    }
    return distance;
}

/* Among classes, distances count in proportion to the lengths at both ends, so that direction matters more than
 * level. */
GRADLET_HELPER float gradlet_length_gain(const gradlet_fit *fit, float length) {
    return fit->has_modes ? 1.0f : 1.0f / gradlet_sqrt(length + (float)gradlet_fit_size(fit));
}

/* Joins modes until all that are left lie further apart than chance or a cut through one cloud would put them. */
GRADLET_HELPER void gradlet_join_modes(gradlet_fit *fit) {
    const int size = gradlet_fit_size(fit);
    for (int g = 0; g < fit->groups; g++) fit->owner[g] = (uint8_t)g;
    while (gradlet_factor_covariance(fit, 0.0f)) {
        float least = GRADLET_FLOAT_MAX, samples = 0.0f;
        int first = 0, second = 0, modes = 0;
        for (int a = 0; a < fit->groups; a++) {
            const float count = gradlet_group_count(fit, a);
            if (count <= 0.0f) continue;
            modes++, samples += count;
            gradlet_find_prototype(fit, a);
            memcpy(fit->other, fit->mean, sizeof(float) * (size_t)size);
            for (int b = a + 1; b < fit->groups; b++) {
                const float others = gradlet_group_count(fit, b);
                if (others <= 0.0f) continue;
                gradlet_find_prototype(fit, b);
                const float apart = gradlet_distance(fit) / (25.0f +
                        4.0f * (float)size * (1.0f / count + 1.0f / others));
                if (apart < least) least = apart, first = a, second = b;
            }
        }
        if (!second || (least > 1.0f && samples >= 8.0f * (float)modes)) return;
        for (int g = 0; g < fit->groups; g++) {
            if (fit->owner[g] == second) fit->owner[g] = (uint8_t)first;
        }
    }
}

GRADLET_INLINE float gradlet_least_count(const gradlet_fit *fit) { return fit->has_modes ? 1.0f : 0.0f; }

/* Scores each kept sample by a fit without it. One that was its class's only sample says nothing of that class. */
GRADLET_HELPER float gradlet_held_out_threshold(gradlet_fit *fit, const float *kept, int capacity, float *scores,
                                                float share) {
    const int size = gradlet_fit_size(fit);
    int count = 0;
    for (; capacity; capacity--, kept += GRADLET_KEPT_FEATURES + size) {
        const int group = gradlet_hold((int32_t)kept[GRADLET_KEPT_GROUP], 0, fit->groups - 1);
        fit->left_out = kept;
        if (kept[GRADLET_KEPT_KEY] == 0.0f) continue;
        if (!fit->has_modes && kept[GRADLET_KEPT_WEIGHT] > 0.0f && !gradlet_takes_part(fit, group, 0.0f)) continue;
        if (!gradlet_factor_covariance(fit, gradlet_least_count(fit))) continue;
        GRADLET_AS_WRITTEN
        for (int j = 0; j < size; j++) {
            fit->other[j] = kept[GRADLET_KEPT_FEATURES + j] - fit->origin[j] - fit->centre[j];
        }
        const float gain = gradlet_length_gain(fit, gradlet_whiten(fit, fit->other, fit->columns));
        float score = 1e30f;
        for (int g = 0; g < fit->groups; g++) {
            if (!gradlet_takes_part(fit, g, gradlet_least_count(fit))) continue;
            const float own_gain = gradlet_length_gain(fit, gradlet_find_prototype(fit, g));
            const float distance = gradlet_distance(fit) * gain * own_gain;
            if (gradlet_all_finite(&distance, 1) && distance < score) score = distance;
        }
        scores[count++] = score;
    }
    fit->left_out = NULL;
    return gradlet_threshold(scores, count, share);
}

/* The scores of the classes that have samples sum to 0, so one of them always beats the -100 of those that have
 * none. */
GRADLET_HELPER void gradlet_write_head(const gradlet_fit *fit, float *weight, float *bias) {
    const int size = gradlet_fit_size(fit);
    float lengths = 0.0f, present = 0.0f;
    for (int g = 0; g < fit->groups; g++, weight += size) {
        memset(weight, 0, sizeof(float) * (size_t)size);
        bias[g] = -100.0f;
        if (!gradlet_takes_part(fit, g, 0.0f)) continue;
        const float half = 0.5f * gradlet_find_prototype(fit, g);
        bias[g] = -half, lengths += half, present += 1.0f;
        for (int start = 0; start < size; start += fit->width) {
            float *rest = fit->mean + start;
            for (int i = fit->width - 1; i >= 0; i--) {
                const float *row = fit->factor + gradlet_triangle(i), value = rest[i] * row[i];
                GRADLET_AS_WRITTEN for (int k = 0; k < i; k++) rest[k] -= row[k] * value;
                weight[start + i] = value;
                bias[g] -= value * (fit->origin[start + i] + fit->centre[start + i]);
            }
        }
    }
    for (int g = 0; g < fit->groups; g++) bias[g] += gradlet_takes_part(fit, g, 0.0f) ? lengths / present : 0.0f;
}

GRADLET_HELPER void gradlet_write_whitening(const gradlet_fit *fit, float *centre, float *whitening) {
    GRADLET_AS_WRITTEN for (int j = 0; j < gradlet_fit_size(fit); j++) centre[j] = fit->origin[j] + fit->centre[j];
    for (int j = 0; j < fit->width; j++) {
        memset(fit->mean, 0, sizeof(float) * (size_t)fit->width);
        fit->mean[j] = 1.0f;
        gradlet_whiten(fit, fit->mean, 1);
        GRADLET_AS_WRITTEN for (int i = 0; i < fit->width; i++) whitening[i * fit->width + j] = fit->mean[i];
    }
}

/* Each of the `rows` gets the next group that takes part. They start over if they run out, so no row needs a mask. */
GRADLET_HELPER void gradlet_write_prototypes(const gradlet_fit *fit, float *prototypes, float *gains, int rows,
                                             float threshold) {
    const int size = gradlet_fit_size(fit);
    for (int row = 0, g = 0; row < rows; g = (g + 1) % fit->groups) {
        if (!gradlet_takes_part(fit, g, gradlet_least_count(fit))) continue;
        const float gain = gradlet_length_gain(fit, gradlet_find_prototype(fit, g));
        gains[row] = threshold > 0.0f ? gain / threshold : 0.0f;
        memcpy(prototypes + row++ * size, fit->mean, sizeof(float) * (size_t)size);
    }
}

#endif
