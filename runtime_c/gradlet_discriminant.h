/* SPDX-License-Identifier: MIT */
/* From the statistics of groups to a linear discriminant with shrinkage, and to a score of novelty.
 *
 * Nothing here changes the statistics, and a result is written only once it is sure to exist. The functions that
 * take longer than a few passes over a sample can pause, as gradlet_pauses.h describes. */
#ifndef GRADLET_DISCRIMINANT_H
#define GRADLET_DISCRIMINANT_H

#include "gradlet_groups.h"
#include "gradlet_pauses.h"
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
    uint8_t *owner; /* for each running mode, the one that it has joined */
    gradlet_pacer *pacer;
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

/* What it costs to count a group, or to ask whether it takes part. */
GRADLET_INLINE int gradlet_count_terms(const gradlet_fit *fit) { return 4 + 4 * (fit->has_modes ? fit->groups : 1); }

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

GRADLET_INLINE int gradlet_part_terms(const gradlet_fit *fit) {
    return 6 + (fit->left_out ? 3 : 1) * gradlet_fit_size(fit);
}

/* Sets fit->mean to a group's mean, from the origin or from the centre. The factory's weighs as much as the
 * device's. */
GRADLET_ONCE int gradlet_find_mean(const gradlet_fit *fit, int group, int is_centred) {
    const int size = gradlet_fit_size(fit), is_known = gradlet_is_from_factory(fit, group);
    struct { float count, share, own; int part; } v = {0};
    GRADLET_RESUMABLE(fit->pacer) {
        GRADLET_SPEND(gradlet_count_terms(fit) + 2 * size);
        v.count = gradlet_group_count(fit, group), v.share = is_known && v.count > 0.0f ? 0.5f : 1.0f;
        GRADLET_AS_WRITTEN for (int j = 0; j < size; j++) {
            fit->mean[j] = is_known ? v.share * (fit->factory[fit->groups + group * size + j] - fit->origin[j]) : 0.0f;
            if (is_centred) fit->mean[j] -= fit->centre[j];
        }
        for (v.part = group; v.part < gradlet_parts_end(fit, group); v.part++) {
            GRADLET_SPEND(1);
            v.own = gradlet_part_count(fit, group, v.part);
            if (!(v.own > 0.0f)) continue;
            GRADLET_SPEND(gradlet_part_terms(fit));
            gradlet_add_part(fit, v.part, v.share * v.own / v.count);
        }
    }
    return 0;
}

/* Adds the outer products of fit->mean onto the covariance. */
GRADLET_ONCE int gradlet_add_outer(const gradlet_fit *fit, float weight) {
    struct { int i; } v = {0};
    GRADLET_RESUMABLE(fit->pacer) {
        for (; v.i < fit->width; v.i++) {
            GRADLET_SPEND(fit->columns * (v.i + 2));
            gradlet_add_outer_row(fit->factor + gradlet_triangle(v.i), v.i, fit->mean, weight, fit->columns,
                                  fit->width);
        }
    }
    return 0;
}

/* Puts the scatter within the groups in fit->factor, and gives its degrees of freedom. */
GRADLET_ONCE float gradlet_find_scatter(const gradlet_fit *fit) {
    const int size = gradlet_fit_size(fit);
    struct { float freedom, count, weight; int i, g, part; } v = {0};
    GRADLET_RESUMABLE(fit->pacer) {
        for (; v.i < fit->width; v.i++) {
            GRADLET_SPEND(2 + v.i);
            const int start = gradlet_triangle(v.i);
            memcpy(fit->factor + start, fit->scatter + start, sizeof(float) * (size_t)(v.i + 1));
        }
        for (; v.g < fit->groups; v.g++) {
            GRADLET_SPEND(gradlet_count_terms(fit) + 2);
            const float gone = gradlet_left_out_of(fit, v.g), before = fit->counts[v.g];
            v.count = gradlet_group_count(fit, v.g);
            if (gone > 0.0f && gone < before) {
                v.weight = -gone * before / (before - gone);
                GRADLET_SPEND(2 * size);
                const float *x = fit->left_out + GRADLET_KEPT_FEATURES;
                GRADLET_AS_WRITTEN
                for (int j = 0; j < size; j++) fit->mean[j] = x[j] - fit->origin[j] - fit->means[v.g * size + j];
                GRADLET_AWAIT(gradlet_add_outer(fit, v.weight));
            }
            for (v.part = v.g; v.part < gradlet_parts_end(fit, v.g); v.part++) {
                GRADLET_SPEND(1);
                v.weight = gradlet_part_count(fit, v.g, v.part);
                if (v.weight <= 0.0f || v.weight == v.count) continue;
                GRADLET_AWAIT(gradlet_find_mean(fit, v.g, 0));
                GRADLET_SPEND(gradlet_part_terms(fit));
                gradlet_add_part(fit, v.part, -1.0f);
                GRADLET_AWAIT(gradlet_add_outer(fit, v.weight));
            }
            v.freedom += gradlet_at_least(v.count - 1.0f, 0.0f);
        }
    }
    return v.freedom;
}

/* The device's covariance comes to weigh as much as the factory's. The gap between their means counts as spread too. */
GRADLET_ONCE int gradlet_blend_factory(const gradlet_fit *fit, float freedom) {
    const float *covariance = fit->factory + fit->groups * (1 + gradlet_fit_size(fit));
    const float share = freedom / (2.0f * freedom + 10.0f);
    struct { int i, g, shared; } v = {0};
    GRADLET_RESUMABLE(fit->pacer) {
        for (; v.i < fit->width; v.i++) {
            GRADLET_SPEND(2 * v.i + 2);
            GRADLET_AS_WRITTEN for (int n = gradlet_triangle(v.i); n < gradlet_triangle(v.i + 1); n++) {
                fit->factor[n] = share * fit->factor[n] + (1.0f - share) * covariance[n];
            }
        }
        for (; v.g < fit->groups; v.g++) {
            GRADLET_SPEND(gradlet_count_terms(fit));
            v.shared += gradlet_is_from_factory(fit, v.g) && gradlet_group_count(fit, v.g) > 0.0f;
        }
        for (v.g = 0; v.g < fit->groups; v.g++) {
            GRADLET_SPEND(gradlet_count_terms(fit));
            if (!gradlet_is_from_factory(fit, v.g) || gradlet_group_count(fit, v.g) <= 0.0f) continue;
            GRADLET_AWAIT(gradlet_find_mean(fit, v.g, 0));
            GRADLET_SPEND(gradlet_part_terms(fit));
            gradlet_add_part(fit, v.g, -1.0f);
            GRADLET_AWAIT(gradlet_add_outer(fit, 1.0f / (float)(v.shared * fit->columns)));
        }
    }
    return 0;
}

GRADLET_ONCE int gradlet_cholesky(float *matrix, int width, gradlet_pacer *pacer) {
    struct { int i, j; } v = {0};
    GRADLET_RESUMABLE(pacer) {
        for (; v.i < width; v.i++) {
            for (v.j = 0; v.j <= v.i; v.j++) {
                GRADLET_SPEND(v.j + 2);
                float *row = matrix + gradlet_triangle(v.i), rest = row[v.j];
                const float *above = matrix + gradlet_triangle(v.j);
                GRADLET_AS_WRITTEN for (int k = 0; k < v.j; k++) rest -= row[k] * above[k];
                if (v.j == v.i && !(rest > 1e-36f)) return 0;
                row[v.j] = v.j < v.i ? rest * above[v.j] : 1.0f / gradlet_sqrt(rest);
            }
            GRADLET_SPEND(v.i + 2);
            if (!gradlet_all_finite(matrix + gradlet_triangle(v.i), (uint32_t)v.i + 1)) return 0;
        }
    }
    return 1;
}

/* Sets fit->centre to the mean of the means of the groups that take part, and gives their number. */
GRADLET_HELPER int gradlet_find_centre(const gradlet_fit *fit, float least) {
    const int size = gradlet_fit_size(fit);
    struct { int g, present; } v = {0};
    GRADLET_RESUMABLE(fit->pacer) {
        for (; v.g < fit->groups; v.g++) {
            GRADLET_SPEND(gradlet_count_terms(fit));
            v.present += gradlet_takes_part(fit, v.g, least);
        }
        GRADLET_SPEND(size + 2);
        memset(fit->centre, 0, sizeof(float) * (size_t)size);
        for (v.g = 0; v.g < fit->groups; v.g++) {
            GRADLET_SPEND(gradlet_count_terms(fit));
            if (!gradlet_takes_part(fit, v.g, least)) continue;
            GRADLET_AWAIT(gradlet_find_mean(fit, v.g, 0));
            GRADLET_SPEND(2 * size);
            GRADLET_AS_WRITTEN for (int j = 0; j < size; j++) fit->centre[j] += fit->mean[j] / (float)v.present;
        }
    }
    return v.present;
}

/* Finds the centre of the groups that have over `least` samples, and factors their shrunk covariance. 0 if none
 * exists. */
GRADLET_ONCE int gradlet_factor_covariance(const gradlet_fit *fit, float least) {
    const int size = gradlet_fit_size(fit), width = fit->width;
    float *spread = fit->other;
    struct { float freedom, scale, share, typical; int n, result; } v = {0};
    GRADLET_RESUMABLE(fit->pacer) {
        GRADLET_AWAIT(v.freedom = gradlet_find_scatter(fit));
        v.scale = 1.0f / ((float)fit->columns * gradlet_at_least(v.freedom, 1.0f));
        for (; v.n < width; v.n++) {
            GRADLET_SPEND(v.n + 2);
            GRADLET_AS_WRITTEN for (int k = 0; k <= v.n; k++) fit->factor[gradlet_triangle(v.n) + k] *= v.scale;
        }
        if (fit->factory) GRADLET_AWAIT(gradlet_blend_factory(fit, v.freedom));
        GRADLET_AWAIT(v.result = gradlet_find_centre(fit, least));
        if (!v.result) return 0;
        v.share = 1.0f / (float)(v.result * fit->columns);

        /* What is left where a left-out sample was a channel's only spread is rounding error. */
        GRADLET_SPEND(2 * width + 2);
        GRADLET_AS_WRITTEN for (int i = 0; i < width; i++) {
            spread[i] = gradlet_at_least(fit->factor[gradlet_triangle(i) + i],
                    1e-4f * v.scale * fit->scatter[gradlet_triangle(i) + i]);
        }
        /* With one sample a class, the spread between the classes is all that there is to go by. */
        for (v.n = 0; v.n < fit->groups; v.n++) {
            GRADLET_SPEND(gradlet_count_terms(fit));
            if (!gradlet_takes_part(fit, v.n, least)) continue;
            GRADLET_AWAIT(gradlet_find_mean(fit, v.n, 1));
            if (!fit->has_modes) GRADLET_AWAIT(gradlet_add_outer(fit, 0.1f * v.share));
            GRADLET_SPEND(2 * size + fit->columns);
            const float between = fit->has_modes ? 0.01f * v.share : v.share;
            for (const float *mean = fit->mean; mean < fit->mean + size; mean += width) {
                GRADLET_AS_WRITTEN for (int i = 0; i < width; i++) spread[i] += between * mean[i] * mean[i];
            }
        }
        GRADLET_SPEND(2 * width);
        GRADLET_AS_WRITTEN for (int i = 0; i < width; i++) v.typical += spread[i] / (float)width;
        if (!(v.typical > 1e-24f)) return 0;
        GRADLET_SPEND(3 * width);
        GRADLET_AS_WRITTEN for (int i = 0; i < width; i++) {
            const float variance = spread[i] + fit->floor * v.typical;
            fit->factor[gradlet_triangle(i) + i] += (fit->has_modes ? 0.1f : 0.03f) *
                    (variance > 1e-30f ? variance : 1e-6f * v.typical);
        }
        GRADLET_AWAIT(v.result = gradlet_cholesky(fit->factor, width, fit->pacer));
    }
    return v.result;
}

/* Turns each column into one whose covariance is the identity, and gives the squared length of them all. */
GRADLET_ONCE float gradlet_whiten(const gradlet_fit *fit, float *columns, int count) {
    struct { float length; int column, i; } v = {0};
    GRADLET_RESUMABLE(fit->pacer) {
        for (; v.column < count; v.column++) {
            for (v.i = 0; v.i < fit->width; v.i++) {
                GRADLET_SPEND(v.i + 1);
                const float *row = fit->factor + gradlet_triangle(v.i);
                float *x = columns + v.column * fit->width, rest = x[v.i];
                GRADLET_AS_WRITTEN for (int k = 0; k < v.i; k++) rest -= row[k] * x[k];
                x[v.i] = rest * row[v.i];
                v.length += x[v.i] * x[v.i];
            }
        }
    }
    return v.length;
}

/* Puts a group's whitened mean in fit->mean, and gives its squared length. */
GRADLET_HELPER float gradlet_find_prototype(const gradlet_fit *fit, int group) {
    struct { float length; } v = {0};
    GRADLET_RESUMABLE(fit->pacer) {
        GRADLET_AWAIT(gradlet_find_mean(fit, group, 1));
        GRADLET_AWAIT(v.length = gradlet_whiten(fit, fit->mean, fit->columns));
    }
    return v.length;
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
GRADLET_HELPER int gradlet_join_modes(const gradlet_fit *fit) {
    const int size = gradlet_fit_size(fit);
    struct { float least, samples, count; int first, second, modes, a, b; } v = {0};
    GRADLET_RESUMABLE(fit->pacer) {
        for (int g = 0; g < fit->groups; g++) fit->owner[g] = (uint8_t)g;
        for (;;) {
            GRADLET_AWAIT(v.modes = gradlet_factor_covariance(fit, 0.0f));
            if (!v.modes) break;
            v.least = GRADLET_FLOAT_MAX, v.samples = 0.0f, v.first = v.second = v.modes = 0;
            for (v.a = 0; v.a < fit->groups; v.a++) {
                GRADLET_SPEND(gradlet_count_terms(fit));
                v.count = gradlet_group_count(fit, v.a);
                if (v.count <= 0.0f) continue;
                v.modes++, v.samples += v.count;
                GRADLET_AWAIT(gradlet_find_prototype(fit, v.a));
                GRADLET_SPEND(size + 2);
                memcpy(fit->other, fit->mean, sizeof(float) * (size_t)size);
                for (v.b = v.a + 1; v.b < fit->groups; v.b++) {
                    GRADLET_SPEND(gradlet_count_terms(fit));
                    if (gradlet_group_count(fit, v.b) <= 0.0f) continue;
                    GRADLET_AWAIT(gradlet_find_prototype(fit, v.b));
                    GRADLET_SPEND(gradlet_count_terms(fit) + size + 6);
                    const float apart = gradlet_distance(fit) / (25.0f +
                            4.0f * (float)size * (1.0f / v.count + 1.0f / gradlet_group_count(fit, v.b)));
                    if (apart < v.least) v.least = apart, v.first = v.a, v.second = v.b;
                }
            }
            if (!v.second || (v.least > 1.0f && v.samples >= 8.0f * (float)v.modes)) break;
            GRADLET_SPEND(fit->groups);
            for (int g = 0; g < fit->groups; g++) {
                if (fit->owner[g] == v.second) fit->owner[g] = (uint8_t)v.first;
            }
        }
    }
    return 0;
}

GRADLET_INLINE float gradlet_least_count(const gradlet_fit *fit) { return fit->has_modes ? 1.0f : 0.0f; }

/* Scores a kept sample by a fit without it, or gives 0. One that was its class's only sample says nothing of that
 * class. */
GRADLET_HELPER int gradlet_score_kept(gradlet_fit *fit, const float *kept, float *score) {
    const int size = gradlet_fit_size(fit);
    struct { float gain, length; int n; } v = {0};
    fit->left_out = kept;
    GRADLET_RESUMABLE(fit->pacer) {
        GRADLET_SPEND(gradlet_count_terms(fit) + 2);
        const int group = gradlet_hold((int32_t)kept[GRADLET_KEPT_GROUP], 0, fit->groups - 1);
        if (kept[GRADLET_KEPT_KEY] == 0.0f) return 0;
        if (!fit->has_modes && kept[GRADLET_KEPT_WEIGHT] > 0.0f && !gradlet_takes_part(fit, group, 0.0f)) return 0;
        GRADLET_AWAIT(v.n = gradlet_factor_covariance(fit, gradlet_least_count(fit)));
        if (!v.n) return 0;
        GRADLET_SPEND(2 * size);
        GRADLET_AS_WRITTEN
        for (int j = 0; j < size; j++) {
            fit->other[j] = kept[GRADLET_KEPT_FEATURES + j] - fit->origin[j] - fit->centre[j];
        }
        GRADLET_AWAIT(v.length = gradlet_whiten(fit, fit->other, fit->columns));
        v.gain = gradlet_length_gain(fit, v.length);
        *score = 1e30f;
        for (v.n = 0; v.n < fit->groups; v.n++) {
            GRADLET_SPEND(gradlet_count_terms(fit) + 3);
            if (!gradlet_takes_part(fit, v.n, gradlet_least_count(fit))) continue;
            GRADLET_AWAIT(v.length = gradlet_find_prototype(fit, v.n));
            GRADLET_SPEND(size + 8);
            const float distance = gradlet_distance(fit) * v.gain * gradlet_length_gain(fit, v.length);
            if (gradlet_all_finite(&distance, 1) && distance < *score) *score = distance;
        }
    }
    return 1;
}

GRADLET_HELPER float gradlet_held_out_threshold(gradlet_fit *fit, const float *kept, int capacity, float *scores,
                                                float share) {
    const int stride = GRADLET_KEPT_FEATURES + gradlet_fit_size(fit);
    struct { float threshold; int n, count, is_scored; } v = {0};
    GRADLET_RESUMABLE(fit->pacer) {
        for (; v.n < capacity; v.n++, v.count += v.is_scored) {
            GRADLET_AWAIT(v.is_scored = gradlet_score_kept(fit, kept + v.n * stride, scores + v.count));
        }
        fit->left_out = NULL;
        GRADLET_AWAIT(v.threshold = gradlet_threshold(scores, v.count, share, fit->pacer));
    }
    return v.threshold;
}

/* The scores of the classes that have samples sum to 0, so one of them always beats the -100 of those that have
 * none. */
GRADLET_HELPER int gradlet_write_head(const gradlet_fit *fit, float *weight, float *bias) {
    const int size = gradlet_fit_size(fit);
    struct { float lengths, present, half; int g, start, i; } v = {0};
    GRADLET_RESUMABLE(fit->pacer) {
        for (; v.g < fit->groups; v.g++) {
            GRADLET_SPEND(gradlet_count_terms(fit) + size + 2);
            memset(weight + v.g * size, 0, sizeof(float) * (size_t)size);
            bias[v.g] = -100.0f;
            if (!gradlet_takes_part(fit, v.g, 0.0f)) continue;
            GRADLET_AWAIT(v.half = 0.5f * gradlet_find_prototype(fit, v.g));
            bias[v.g] = -v.half, v.lengths += v.half, v.present += 1.0f;
            for (v.start = 0; v.start < size; v.start += fit->width) {
                for (v.i = fit->width - 1; v.i >= 0; v.i--) {
                    GRADLET_SPEND(v.i + 3);
                    float *rest = fit->mean + v.start;
                    const float *row = fit->factor + gradlet_triangle(v.i), value = rest[v.i] * row[v.i];
                    GRADLET_AS_WRITTEN for (int k = 0; k < v.i; k++) rest[k] -= row[k] * value;
                    weight[v.g * size + v.start + v.i] = value;
                    bias[v.g] -= value * (fit->origin[v.start + v.i] + fit->centre[v.start + v.i]);
                }
            }
        }
        for (v.g = 0; v.g < fit->groups; v.g++) {
            GRADLET_SPEND(gradlet_count_terms(fit) + 2);
            bias[v.g] += gradlet_takes_part(fit, v.g, 0.0f) ? v.lengths / v.present : 0.0f;
        }
    }
    return 0;
}

GRADLET_HELPER int gradlet_write_whitening(const gradlet_fit *fit, float *centre, float *whitening) {
    const int size = gradlet_fit_size(fit);
    struct { int j; } v = {0};
    GRADLET_RESUMABLE(fit->pacer) {
        GRADLET_SPEND(size + 2);
        GRADLET_AS_WRITTEN for (int j = 0; j < size; j++) centre[j] = fit->origin[j] + fit->centre[j];
        for (; v.j < fit->width; v.j++) {
            GRADLET_SPEND(fit->width + 2);
            memset(fit->mean, 0, sizeof(float) * (size_t)fit->width);
            fit->mean[v.j] = 1.0f;
            GRADLET_AWAIT(gradlet_whiten(fit, fit->mean, 1));
            GRADLET_SPEND(fit->width);
            GRADLET_AS_WRITTEN for (int i = 0; i < fit->width; i++) whitening[i * fit->width + v.j] = fit->mean[i];
        }
    }
    return 0;
}

/* Each of the `rows` gets the next group that takes part. They start over if they run out, so no row needs a mask. */
GRADLET_HELPER int gradlet_write_prototypes(const gradlet_fit *fit, float *prototypes, float *gains, int rows,
                                            float threshold) {
    const int size = gradlet_fit_size(fit);
    struct { float length; int row, g; } v = {0};
    GRADLET_RESUMABLE(fit->pacer) {
        for (; v.row < rows; v.g = (v.g + 1) % fit->groups) {
            GRADLET_SPEND(gradlet_count_terms(fit) + 1);
            if (!gradlet_takes_part(fit, v.g, gradlet_least_count(fit))) continue;
            GRADLET_AWAIT(v.length = gradlet_find_prototype(fit, v.g));
            GRADLET_SPEND(size + 8);
            gains[v.row] = threshold > 0.0f ? gradlet_length_gain(fit, v.length) / threshold : 0.0f;
            memcpy(prototypes + v.row++ * size, fit->mean, sizeof(float) * (size_t)size);
        }
    }
    return 0;
}

#endif
