/* SPDX-License-Identifier: MIT */
/* Waking a spare class from a few samples, and putting it back to sleep. */
#ifndef GRADLET_CLASSES_H
#define GRADLET_CLASSES_H

#include "gradlet_tensors.h"

/* Adds what the classifier reads for sample `index` onto `row`, and gives the score of every class. */
typedef gradlet_status gradlet_describer(const void *state, void *arena, const void *samples, uint32_t index,
                                         float *row, float *scores);

typedef struct {
    const gradlet_tensor *weight, *bias, *live;
    uint32_t learned; /* the classes below this came with the model, and stay */
    gradlet_describer *describe;
} gradlet_classifier;

GRADLET_HELPER int gradlet_is_live(const gradlet_classifier *classifier, const void *state, int32_t label) {
    return (uint32_t)label < classifier->live->count &&
           ((const float *)gradlet_const_member(state, classifier->live->values))[label] > 0.0f;
}

/* Zeroes a class's share of a tensor, of its moments and of its pending gradient. */
GRADLET_HELPER void gradlet_clear_row(const gradlet_tensor *tensor, void *state, uint32_t label, uint32_t width) {
    const uint32_t members[4] = {tensor->values, tensor->moments[0], tensor->moments[1], tensor->gradient};
    for (int i = 0; i < 4; i++) {
        if (members[i]) memset((float *)gradlet_member(state, members[i]) + label * width, 0, width * sizeof(float));
    }
}

GRADLET_HELPER void gradlet_clear_class(const gradlet_classifier *classifier, void *state, uint32_t label) {
    gradlet_clear_row(classifier->weight, state, label, classifier->weight->count / classifier->bias->count);
    gradlet_clear_row(classifier->bias, state, label, 1);
    gradlet_clear_row(classifier->live, state, label, 1);
}

GRADLET_HELPER gradlet_status gradlet_remove_class(const gradlet_classifier *classifier, void *state, int32_t label) {
    if (!gradlet_is_live(classifier, state, label) || (uint32_t)label < classifier->learned) return GRADLET_BAD_LABEL;
    gradlet_clear_class(classifier, state, (uint32_t)label);
    return GRADLET_OK;
}

/* An added row is the mean of the model's own rows, plus a scale times a direction: the samples' mean feature at length
 * 1, less this share of the unit vector that has all elements equal. Features behind a ReLU all lean that way. */
#define GRADLET_COMMON_LEAN 0.6f

/* Element j of the mean of the model's own rows. With a width of 1, that serves for the bias too. */
GRADLET_ONCE float gradlet_mean_row(const gradlet_classifier *classifier, const float *rows, uint32_t width,
                                    uint32_t j) {
    float sum = 0.0f;
    GRADLET_AS_WRITTEN for (uint32_t c = 0; c < classifier->learned; c++) sum += rows[c * width + j];
    return sum / (float)classifier->learned;
}

/* Whether a class is as adding left it. Any training moves its bias. */
GRADLET_ONCE int gradlet_is_untrained(const gradlet_classifier *classifier, const void *state, uint32_t label) {
    const float *bias = (const float *)gradlet_const_member(state, classifier->bias->values);
    const float mean = gradlet_mean_row(classifier, bias, 1, 0);
    return label >= classifier->learned && gradlet_is_live(classifier, state, (int32_t)label) &&
           gradlet_abs(bias[label] - mean) <= 1e-6f * (1.0f + gradlet_abs(mean));
}

/* Finds the scale of an untrained row, raises it to `least`, and gives it. */
GRADLET_ONCE float gradlet_raise_scale(const gradlet_classifier *classifier, float *weight, uint32_t width,
                                       uint32_t label, float least) {
    const float rest = 1.0f - GRADLET_COMMON_LEAN * GRADLET_COMMON_LEAN;
    float *row = weight + label * width, lean = 0.0f, length = 0.0f;
    for (uint32_t j = 0; j < width; j++) {
        const float own = row[j] - gradlet_mean_row(classifier, weight, width, j);
        lean += own, length += own * own;
    }
    lean *= GRADLET_COMMON_LEAN / gradlet_sqrt((float)width);
    const float scale = (lean + gradlet_sqrt(lean * lean + rest * length)) / rest;
    for (uint32_t j = 0; j < width && scale > 0.0f && scale < least; j++) {
        const float mean = gradlet_mean_row(classifier, weight, width, j);
        row[j] = mean + (row[j] - mean) * (least / scale);
    }
    return scale;
}

/* Leaves the sum of the samples' features in the class's row. `lead` gets how far that must lift the class above the
 * mean row to win most of them from the trained classes. `scores` holds a float for each class. */
GRADLET_HELPER gradlet_status gradlet_find_lead(const gradlet_classifier *classifier, const void *state, void *arena,
                                                float *row, const void *samples, uint32_t count, float *scores,
                                                        float *lead) {
    const uint32_t classes = classifier->bias->count;
    float gap = 0.0f, spread = 0.0f, loudest = 0.0f, others = 0.0f;
    for (uint32_t i = 0; i < count; i++) {
        const gradlet_status status = classifier->describe(state, arena, samples, i, row, scores);
        if (status != GRADLET_OK) return status;
        float best = scores[0], size = 0.0f;
        for (uint32_t c = 0; c < classes; c++) {
            if (!gradlet_is_live(classifier, state, (int32_t)c) || gradlet_is_untrained(classifier, state, c)) continue;
            best = gradlet_at_least(scores[c], best), size = gradlet_at_least(gradlet_abs(scores[c]), size);
        }
        others += gradlet_at_most(size, loudest);
        loudest = gradlet_at_least(size, loudest);
        const float behind = best - gradlet_mean_row(classifier, scores, 1, 0), surprise = behind - gap;
        gap += surprise / (float)(i + 1);
        spread += surprise * (behind - gap);
    }
    /* A sample whose scores dwarf those of the others is a glitch, and the mean would be that sample alone. */
    if (count > 1 && loudest > 32.0f * gradlet_at_least(others / (float)(count - 1), 1.0f)) return GRADLET_NOT_FINITE;
    /* A few samples show too little spread, and equal rows leave no gap, yet the class must win rather than tie. */
    const float least = gradlet_at_least(gap * (count < 4 ? 0.5f / (float)count : 0.125f), 1e-3f);
    *lead = gap + gradlet_at_least(1.25f * gradlet_sqrt(gradlet_abs(spread) / (float)count), least);
    return GRADLET_OK;
}

/* All untrained classes share one scale, the largest that any of them needs. So among them the nearest mean by angle
 * wins, and the order of adding does not matter. */
GRADLET_HELPER gradlet_status gradlet_imprint(const gradlet_classifier *classifier, void *state, void *arena,
                                              uint32_t label, const void *samples, uint32_t count, float *scores) {
    const uint32_t classes = classifier->bias->count, width = classifier->weight->count / classes;
    float *weight = (float *)gradlet_member(state, classifier->weight->values), *row = weight + label * width;
    float *bias = (float *)gradlet_member(state, classifier->bias->values), lead = 0.0f, length = 0.0f, sum = 0.0f;
    gradlet_clear_class(classifier, state, label);
    const gradlet_status status = gradlet_find_lead(classifier, state, arena, row, samples, count, scores, &lead);
    if (status != GRADLET_OK) return status;
    for (uint32_t j = 0; j < width; j++) row[j] /= (float)count, length += row[j] * row[j], sum += row[j];
    if (!gradlet_all_finite(&length, 1)) return GRADLET_NOT_FINITE;
    if (length < 1e-30f) return GRADLET_BAD_ARGUMENT;

    const float lean = GRADLET_COMMON_LEAN / gradlet_sqrt((float)width);
    length = gradlet_sqrt(length);
    float scale = lead / (length - lean * sum);
    if (gradlet_largest_bits(&scale, 1) > gradlet_bits(1e18f)) return GRADLET_NOT_FINITE;
    for (uint32_t c = 0; c < classes; c++) {
        if (!gradlet_is_untrained(classifier, state, c)) continue;
        scale = gradlet_at_least(gradlet_raise_scale(classifier, weight, width, c, 0.0f), scale);
    }
    for (uint32_t c = 0; c < classes; c++) {
        if (gradlet_is_untrained(classifier, state, c)) gradlet_raise_scale(classifier, weight, width, c, scale);
    }
    for (uint32_t j = 0; j < width; j++) {
        row[j] = gradlet_mean_row(classifier, weight, width, j) + scale * (row[j] / length - lean);
    }
    bias[label] = gradlet_mean_row(classifier, bias, 1, 0);
    ((float *)gradlet_member(state, classifier->live->values))[label] = 1.0f;
    return gradlet_all_finite(row, width) ? GRADLET_OK : GRADLET_NOT_FINITE;
}

GRADLET_HELPER gradlet_status gradlet_add_class(const gradlet_classifier *classifier, void *state, void *arena,
                                                int32_t label, const void *samples, uint32_t count, float *scores) {
    if (!count) return GRADLET_BAD_ARGUMENT;
    if ((uint32_t)label >= classifier->live->count || gradlet_is_live(classifier, state, label)) {
        return GRADLET_BAD_LABEL;
    }
    const gradlet_status status = gradlet_imprint(classifier, state, arena, (uint32_t)label, samples, count, scores);
    if (status != GRADLET_OK) gradlet_clear_class(classifier, state, (uint32_t)label);
    return status;
}

#endif
