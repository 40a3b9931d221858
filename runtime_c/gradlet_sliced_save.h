/* SPDX-License-Identifier: MIT */
/* A save in time slices: the same steps as a plain one, with all that they remember in a struct of the caller's. */
#ifndef GRADLET_SLICED_SAVE_H
#define GRADLET_SLICED_SAVE_H

#include "gradlet_checkpoint.h"
#include "gradlet_slices.h"

typedef struct {
    gradlet_saver saver;
    gradlet_snapshot snapshot;
    gradlet_flash flash;
    uint32_t member, element, is_finite; /* how far the state has been checked */
    uint32_t buffer[GRADLET_STORE_BUFFER_BYTES / 4];
} gradlet_sliced_save;

GRADLET_HELPER gradlet_status gradlet_sliced_save_begin(gradlet_sliced_save *save, const gradlet_checkpoint *model,
                                                        const void *state, const gradlet_flash *flash) {
    save->flash = *flash;
    save->member = save->element = save->is_finite = 0;
    gradlet_snapshot_take(&save->snapshot, model, state, 1);
    return gradlet_save_open(&save->saver, &save->flash, model->identity, save->buffer, gradlet_put_snapshot,
                             &save->snapshot);
}

GRADLET_HELPER gradlet_status gradlet_sliced_save_resume(gradlet_sliced_save *save, uint32_t cycles) {
    if (save->is_finite) return gradlet_save_slice(&save->saver, cycles);
    const gradlet_status status =
        gradlet_blame_slice(save->snapshot.model->tensors, save->snapshot.state, &save->member, &save->element, cycles);
    save->is_finite = status == GRADLET_NOT_FINITE; /* the state is not to blame */
    return save->is_finite ? GRADLET_AGAIN : status;
}

#endif
