/* SPDX-License-Identifier: MIT */
/* Spending a time slice's budget of cycles. */
#ifndef GRADLET_SLICES_H
#define GRADLET_SLICES_H

#include "gradlet_tensors.h"

/* Marks in a state's `busy`, beside the numbers of pieces. */
#define GRADLET_BLAMING UINT32_MAX
#define GRADLET_SAVING (UINT32_MAX - 1)

/* Work that can stop after any unit. Each visit costs at most `setup` cycles, and `cycles` more per unit. */
typedef struct {
    uint32_t units, cycles, setup;
} gradlet_piece;

/* Pays for as many units from `first` on as `*budget` allows, and returns where they end. */
GRADLET_INLINE uint32_t gradlet_afford(const gradlet_piece *piece, uint32_t first, uint32_t *budget) {
    if (*budget < piece->setup + piece->cycles) return first;
    uint32_t count = (*budget - piece->setup) / piece->cycles;
    if (count > piece->units - first) count = piece->units - first;
    *budget -= piece->setup + count * piece->cycles;
    return first + count;
}

/* Tells a bad sample from diverged weights as gradlet_tensors_finite would, a slice at a time. Cursors start at 0. */
GRADLET_HELPER gradlet_status gradlet_blame_slice(const gradlet_tensor *tensors, const void *state, uint32_t *member,
                                                  uint32_t *element, uint32_t budget) {
    for (; tensors[*member / 3].count; ++*member, *element = 0) {
        const gradlet_tensor *tensor = tensors + *member / 3;
        const uint32_t offset = *member % 3                       ? tensor->moments[*member % 3 - 1]
                                : tensor->type == GRADLET_FLOAT32 ? tensor->values
                                                                  : 0;
        const gradlet_piece scan = {offset ? tensor->count : 1, 10, 160};
        const uint32_t first = *element;
        *element = gradlet_afford(&scan, first, &budget);
        if (offset && !gradlet_all_finite((const float *)gradlet_const_member(state, offset) + first, *element - first))
            return GRADLET_DIVERGED;
        if (*element < scan.units) return GRADLET_AGAIN;
    }
    return GRADLET_NOT_FINITE;
}

#endif
