/* SPDX-License-Identifier: MIT */
/* The parts of a self-test that no model changes. */
#ifndef GRADLET_SELF_TEST_H
#define GRADLET_SELF_TEST_H

#include "gradlet_tensors.h"

/* Four sums of a vector's elements under random signs. Those of two vectors differ by about the vectors' distance. */
typedef struct {
    float sums[4], allowed;
} gradlet_sketch;

typedef struct {
    const void *start;
    uint32_t size;
} gradlet_extent;

/* Takes an element out of the expected sums. They should be about zero once all are out. */
GRADLET_HELPER void gradlet_deduct(gradlet_sketch *sketch, uint32_t index, float value) {
    uint32_t bits = gradlet_mix(0, index);
    for (int i = 0; i < 4; i++, bits >>= 1) sketch->sums[i] += bits & 1 ? value : -value;
}

GRADLET_HELPER int gradlet_is_settled(const gradlet_sketch *sketch) {
    float error = 0.0f;
    for (int i = 0; i < 4; i++) error += gradlet_abs(sketch->sums[i]);
    return gradlet_all_finite(sketch->sums, 4) && error <= 4.0f * sketch->allowed;
}

/* A quarter and three quarters of the last place tell rounding to nearest from each of the other modes. */
GRADLET_HELPER int gradlet_rounds_to_nearest(void) {
    volatile float one = 1.0f, little = 0x1p-25f, most = 0x3p-25f;
    volatile float down = one + little, up = one + most;
    return down == 1.0f && up > 1.0f;
}

/* A change to any one word shows, but for the sign of a zero, which -ffast-math need not keep. */
GRADLET_HELPER uint32_t gradlet_checksum(const gradlet_extent *extent) {
    uint32_t sum = 0;
    for (; extent->size; extent++) {
        const volatile uint8_t *bytes = (const volatile uint8_t *)extent->start;
        for (uint32_t at = 0; at < extent->size; at += 4) {
            uint32_t word = 0;
            for (uint32_t i = 0; i < 4 && at + i < extent->size; i++) word |= (uint32_t)bytes[at + i] << 8 * i;
            if (word != 0x80000000u) sum += word * (at / 2 + 1);
        }
    }
    return sum;
}

/* Whether each tensor has moved from its first values as expected. Under Adam or LAMB, a move counts by its moment. */
GRADLET_HELPER int gradlet_moves_agree(const gradlet_tensor *tensor, const void *state,
                                       const gradlet_sketch *expected) {
    for (; tensor->count; tensor++) {
        gradlet_sketch sketch = *expected++;
        for (uint32_t i = 0; i < tensor->count; i++) {
            float move = gradlet_decode(tensor, gradlet_const_member(state, tensor->values), i);
            if (tensor->initial) move -= gradlet_decode(tensor, tensor->initial, i);
            if (tensor->moments[1]) {
                move *= gradlet_abs(((const float *)gradlet_const_member(state, tensor->moments[0]))[i]);
            }
            gradlet_deduct(&sketch, i, move);
        }
        if (!gradlet_is_settled(&sketch)) return 0;
    }
    return 1;
}

#endif
