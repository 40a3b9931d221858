/* SPDX-License-Identifier: MIT */
/* Least squares from a running QR factor, which keeps twice the digits that the normal equations would.
 *
 * A sample is `size` features and then its targets: `length` values in all. The factor is that of the centred samples.
 * It has a row for each feature, and row i is packed from its column i on. */
#ifndef GRADLET_LEAST_SQUARES_H
#define GRADLET_LEAST_SQUARES_H

#include "gradlet_groups.h"
#include "gradlet_pauses.h"

GRADLET_INLINE int gradlet_row_start(int row, int length) { return row * length - gradlet_triangle(row - 1); }

/* Moves the means, and turns the sample into the row that the factor must take in. Gives the factor's own weight. */
GRADLET_HELPER float gradlet_centre_sample(float *count, float *origin, float *means, float *sample, int length) {
    const int is_full = *count >= GRADLET_MOST_SAMPLES;
    if (*count == 0.0f) memcpy(origin, sample, sizeof *sample * (size_t)length);
    const float before = is_full ? 0.5f * *count : *count, share = 1.0f / (before + 1.0f),
            weight = gradlet_sqrt(before * share);
    GRADLET_AS_WRITTEN for (int j = 0; j < length; j++) {
        const float delta = sample[j] - origin[j] - means[j];
        means[j] += share * delta;
        sample[j] = weight * delta;
    }
    *count = before + 1.0f;
    return is_full ? 0.707106781f : 1.0f;
}

/* A Givens rotation, which takes the first of `rest` into `row`. */
GRADLET_ONCE void gradlet_rotate(float *row, float *rest, int length) {
    const float square = row[0] * row[0] + rest[0] * rest[0];
    if (rest[0] == 0.0f || square < 1e-36f) return;
    const float root = gradlet_sqrt(square), cosine = row[0] / root, sine = rest[0] / root;
    GRADLET_AS_WRITTEN for (int j = 0; j < length; j++) {
        const float old = row[j];
        row[j] = cosine * old + sine * rest[j];
        rest[j] = cosine * rest[j] - sine * old;
    }
}

GRADLET_ONCE float gradlet_column_square(const float *factor, int column, int length) {
    float square = 0.0f;
    for (int i = 0; i <= column; i++) {
        const float value = factor[gradlet_row_start(i, length) + column - i];
        square += value * value;
    }
    return square;
}

/* Copies the factor, with a ridge rotated in. That is tiny, but where many features have few samples. 0 if none
 * varies. */
GRADLET_HELPER int gradlet_add_ridge(const float *factor, float *copy, float *rest, int size, int length, float count,
                                     float floor, gradlet_pacer *pacer) {
    const float scarcity = size > 16 ? 0.1f * gradlet_at_least(1.0f - count / (float)(2 * size), 0.0f) : 0.0f;
    struct { float typical; int i, j; } v = {0};
    GRADLET_RESUMABLE(pacer) {
        for (; v.j < size; v.j++) {
            GRADLET_SPEND(2 * length + 6);
            const int start = gradlet_row_start(v.j, length);
            v.typical += gradlet_column_square(factor, v.j, length) / (float)size;
            memcpy(copy + start, factor + start, sizeof *copy * (size_t)(length - v.j));
        }
        if (!(v.typical > 1e-24f)) return 0;
        for (v.j = 0; v.j < size; v.j++) {
            GRADLET_SPEND(2 * length + 6);
            const float square = gradlet_column_square(factor, v.j, length);
            memset(rest, 0, sizeof *rest * (size_t)length);
            rest[v.j] = square > 1e-24f ? gradlet_sqrt(1e-9f * square + scarcity * (square + floor * v.typical)) : 1.0f;
            for (v.i = v.j; v.i < size; v.i++) {
                GRADLET_SPEND(2 * (length - v.i) + 6);
                gradlet_rotate(copy + gradlet_row_start(v.i, length), rest + v.i, length - v.i);
            }
        }
    }
    return 1;
}

/* Puts the solution in place of the targets' columns. 0 if it overflows. */
GRADLET_HELPER int gradlet_substitute_back(float *factor, int size, int length, gradlet_pacer *pacer) {
    struct { int i, k; } v = {0};
    GRADLET_RESUMABLE(pacer) {
        for (v.i = size - 1; v.i >= 0; v.i--) {
            for (v.k = size; v.k < length; v.k++) {
                GRADLET_SPEND(2 * (size - v.i) + 2);
                float *row = factor + gradlet_row_start(v.i, length) - v.i;
                for (int j = v.i + 1; j < size; j++) {
                    row[v.k] -= row[j] * factor[gradlet_row_start(j, length) + v.k - j];
                }
                row[v.k] /= row[v.i];
            }
            GRADLET_SPEND(length - size + 2);
            const float *solved = factor + gradlet_row_start(v.i, length) - v.i + size;
            if (gradlet_largest_bits(solved, (uint32_t)(length - size)) > gradlet_bits(1e20f)) return 0;
        }
    }
    return 1;
}

/* The row of weights and the bias for the target in column k. */
GRADLET_HELPER void gradlet_write_solution(const float *solved, const float *origin, const float *means, int size,
                                           int length, int k, float *weight, float *bias) {
    float far = origin[k], near = means[k];
    for (int j = 0; j < size; j++) {
        weight[j] = solved[gradlet_row_start(j, length) + k - j];
        far -= weight[j] * origin[j], near -= weight[j] * means[j];
    }
    *bias = far + near;
}

#endif
