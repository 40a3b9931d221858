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

GRADLET_HELPER uint32_t gradlet_best_class(const float *live, const float *scores, uint32_t classes) {
    uint32_t best = 0;
    for (uint32_t c = 1; c < classes; c++) {
        if (live[c] > 0.0f && (live[best] <= 0.0f || scores[c] > scores[best])) best = c;
    }
    return best;
}

/* The new row is a blend of the live ones, plus a multiple of the samples' mean feature.
 *
 * Features behind a ReLU all point much the same way, so the mean alone, at a learned row's length, would win every
 * sample. A blend of live rows can never win; it leans to the classes that claim the samples now, and so is far
 * behind on all the others. The multiple is what lifts it past the winner on most of the new class's own samples.
 * `scratch` holds two floats for each class. */
GRADLET_HELPER gradlet_status gradlet_imprint(const gradlet_classifier *classifier, void *state, void *arena,
                                              uint32_t label, const void *samples, uint32_t count, float *scratch) {
    const uint32_t classes = classifier->bias->count, width = classifier->weight->count / classes;
    float *weight = (float *)gradlet_member(state, classifier->weight->values), *row = weight + label * width;
    float *bias = (float *)gradlet_member(state, classifier->bias->values),
          *live = (float *)gradlet_member(state, classifier->live->values);
    float *shares = scratch, *scores = scratch + classes;
    float rivals = 0.0f, gap = 0.0f, spread = 0.0f, length = 0.0f, loudest = 0.0f, others = 0.0f;
    for (uint32_t c = 0; c < classes; c++) rivals += live[c] > 0.0f ? 1.0f : 0.0f;
    for (uint32_t c = 0; c < classes; c++) shares[c] = live[c] > 0.0f ? 0.25f / rivals : 0.0f;

    for (int pass = 0; pass < 2; pass++) {
        gradlet_clear_class(classifier, state, label);
        for (uint32_t i = 0; i < count; i++) {
            const gradlet_status status = classifier->describe(state, arena, samples, i, row, scores);
            if (status != GRADLET_OK) return status;
            const uint32_t best = gradlet_best_class(live, scores, classes);
            if (!pass) {
                const float size = gradlet_from_bits(gradlet_largest_bits(scores, classes));
                others += gradlet_at_most(size, loudest);
                loudest = gradlet_at_least(size, loudest);
                shares[best] += 0.75f / (float)count;
                continue;
            }
            float behind = 0.0f;
            for (uint32_t c = 0; c < classes; c++) behind += shares[c] * (scores[best] - scores[c]);
            const float surprise = behind - gap;
            gap += surprise / (float)(i + 1);
            spread += surprise * (behind - gap);
        }
    }

    /* A sample whose scores dwarf those of the others is a glitch, and the mean would be that sample alone. */
    if (count > 1 && loudest > 32.0f * gradlet_at_least(others / (float)(count - 1), 1.0f)) return GRADLET_NOT_FINITE;
    for (uint32_t j = 0; j < width; j++) row[j] /= (float)count, length += row[j] * row[j];
    if (!gradlet_all_finite(&length, 1)) return GRADLET_NOT_FINITE;
    if (length < 1e-30f) return GRADLET_BAD_ARGUMENT;
    /* A few samples show too little spread, and equal rows leave no gap, yet the class must win rather than tie. */
    const float least = gradlet_at_least(gap * (count < 4 ? 0.5f / (float)count : 0.125f), 1e-3f);
    const float margin = gradlet_at_least(gradlet_sqrt(gradlet_abs(spread) / (float)count), least);
    const float multiple = (gap + margin) / length;
    for (uint32_t j = 0; j < width; j++) row[j] *= multiple;
    for (uint32_t c = 0; c < classes; c++) {
        if (c == label) continue;
        for (uint32_t j = 0; j < width; j++) row[j] += shares[c] * weight[c * width + j];
        bias[label] += shares[c] * bias[c];
    }
    live[label] = 1.0f;
    return gradlet_all_finite(row, width) ? GRADLET_OK : GRADLET_NOT_FINITE;
}

GRADLET_HELPER gradlet_status gradlet_add_class(const gradlet_classifier *classifier, void *state, void *arena,
                                                int32_t label, const void *samples, uint32_t count, float *scratch) {
    if (!count) return GRADLET_BAD_ARGUMENT;
    if ((uint32_t)label >= classifier->live->count || gradlet_is_live(classifier, state, label)) {
        return GRADLET_BAD_LABEL;
    }
    const gradlet_status status = gradlet_imprint(classifier, state, arena, (uint32_t)label, samples, count, scratch);
    if (status != GRADLET_OK) gradlet_clear_class(classifier, state, (uint32_t)label);
    return status;
}

#endif
