/* SPDX-License-Identifier: MIT */
/* A model's state as the sections of a record. Tensors are stored in the source file's layout, whatever RAM's is. */
#ifndef GRADLET_CHECKPOINT_H
#define GRADLET_CHECKPOINT_H

#include "gradlet_store.h"
#include "gradlet_tensors.h"

#define GRADLET_SECTION_MODEL GRADLET_TAG('M', 'O', 'D', 'L')
#define GRADLET_SECTION_WEIGHTS GRADLET_TAG('W', 'G', 'H', 'T')
#define GRADLET_SECTION_OPTIMIZER GRADLET_TAG('O', 'P', 'T', 'M')

typedef struct {
    const gradlet_tensor *tensors;
    void (*init)(void *state);
    const uint8_t *description;
    uint32_t description_bytes, weights_bytes, optimizer_bytes;
    uint32_t counters[3]; /* byte offsets in the state of the step, the seed and the rate's multiplier */
    uint8_t identity[GRADLET_IDENTITY_BYTES];
    uint32_t optimizer_identity[2];
    uint32_t statistics, statistics_words; /* the byte offset of the running statistics, and their size */
    uint32_t tensor_count;
} gradlet_checkpoint;

typedef struct {
    const gradlet_checkpoint *model;
    const void *state;
    uint32_t counters[3]; /* a copy, since the rate may be scaled between the slices of a save */
    int with_optimizer;
} gradlet_snapshot;

/* Without a tensor, the elements are in order. */
GRADLET_HELPER int gradlet_put_elements(gradlet_saver *saver, const gradlet_tensor *tensor, const void *values,
                                        uint32_t width, uint32_t size) {
    uint32_t cycles = 40; /* to find an element */
    for (const uint32_t *axis = tensor ? tensor->axes : NULL; axis && axis[0]; axis += 2) cycles += 30;
    const uint32_t count = gradlet_put_begin(saver, size, GRADLET_BYTE_CYCLES + cycles / width);
    uint8_t *to = saver->store.buffer + saver->store.used;
    for (uint32_t at = saver->task.write.done, end = at + count; at < end;) {
        const uint32_t position = tensor ? gradlet_position(tensor, at / width) : at / width;
        const uint32_t element = width == 4 ? ((const gradlet_word *)values)[position]
                                 : tensor && GRADLET_IS_SHORT(tensor) ? ((const uint16_t *)values)[position]
                                                                      : ((const uint8_t *)values)[position];
        do *to++ = (uint8_t)(element >> 8 * (at & (width - 1)));
        while (++at < end && at & (width - 1));
    }
    return gradlet_put_end(saver, size, count);
}

GRADLET_INLINE uint16_t gradlet_get_short(gradlet_store *store) {
    uint8_t bytes[2] = {0, 0};
    gradlet_store_get(store, bytes, 2);
    return (uint16_t)(bytes[0] | bytes[1] << 8);
}

GRADLET_HELPER void gradlet_get_tensor(gradlet_store *store, const gradlet_tensor *tensor, void *values,
                                       uint32_t width) {
    for (uint32_t i = 0; i < tensor->count; i++) {
        const uint32_t position = gradlet_position(tensor, i);
        if (width == 4) ((gradlet_word *)values)[position] = gradlet_store_get_word(store);
        else if (GRADLET_IS_SHORT(tensor)) ((uint16_t *)values)[position] = gradlet_get_short(store);
        else gradlet_store_get(store, (uint8_t *)values + position, 1);
    }
}

GRADLET_HELPER int gradlet_put_snapshot(gradlet_saver *saver, const void *source, uint32_t piece) {
    const gradlet_snapshot *snapshot = (const gradlet_snapshot *)source;
    const gradlet_checkpoint *model = snapshot->model;
    if (!piece--) return gradlet_put_pair(saver, GRADLET_SECTION_MODEL, model->description_bytes);
    if (!piece--) return gradlet_put_bytes(saver, model->description, model->description_bytes);
    if (!piece--) return gradlet_put_bytes(saver, NULL, gradlet_section_padding(model->description_bytes));

    if (!piece--) return gradlet_put_pair(saver, GRADLET_SECTION_WEIGHTS, model->weights_bytes);
    if (piece < model->tensor_count) {
        const gradlet_tensor *tensor = model->tensors + piece;
        return gradlet_put_elements(saver, tensor, gradlet_const_member(snapshot->state, tensor->values),
                                    gradlet_element_size(tensor), gradlet_element_size(tensor) * tensor->count);
    }
    piece -= model->tensor_count;
    if (!piece--) return gradlet_put_bytes(saver, NULL, gradlet_section_padding(model->weights_bytes));
    if (!snapshot->with_optimizer) return 0;

    if (!piece--) return gradlet_put_pair(saver, GRADLET_SECTION_OPTIMIZER, model->optimizer_bytes);
    if (!piece--) return gradlet_put_pair(saver, model->optimizer_identity[0], model->optimizer_identity[1]);
    if (!piece--) return gradlet_put_elements(saver, NULL, snapshot->counters, 4, sizeof snapshot->counters);
    if (piece < 2 * model->tensor_count) {
        const gradlet_tensor *tensor = model->tensors + piece / 2;
        const uint32_t moment = tensor->moments[piece % 2];
        return gradlet_put_elements(saver, tensor, gradlet_const_member(snapshot->state, moment), 4,
                                    moment ? 4 * tensor->count : 0);
    }
    if (piece > 2 * model->tensor_count) return 0;
    return gradlet_put_elements(saver, NULL, gradlet_const_member(snapshot->state, model->statistics), 4,
                                4 * model->statistics_words);
}

GRADLET_INLINE void gradlet_snapshot_take(gradlet_snapshot *snapshot, const gradlet_checkpoint *model,
                                          const void *state, int with_optimizer) {
    snapshot->model = model, snapshot->state = state, snapshot->with_optimizer = with_optimizer;
    for (int i = 0; i < 3; i++) {
        snapshot->counters[i] = *(const gradlet_word *)gradlet_const_member(state, model->counters[i]);
    }
}

/* Reads the whole record, into the state unless that is NULL. */
GRADLET_HELPER gradlet_status gradlet_get_snapshot(gradlet_store *store, const gradlet_checkpoint *model, void *state) {
    int has_weights = 0, has_optimizer = 0;
    gradlet_store_rewind(store);
    while (gradlet_store_left(store)) {
        const uint32_t tag = gradlet_store_get_word(store), size = gradlet_store_get_word(store),
                       left = gradlet_store_left(store);
        if (tag == GRADLET_SECTION_WEIGHTS && size == model->weights_bytes) {
            has_weights = 1;
            for (const gradlet_tensor *tensor = model->tensors; state && tensor->count; tensor++) {
                gradlet_get_tensor(store, tensor, gradlet_member(state, tensor->values), gradlet_element_size(tensor));
            }
        } else if (tag == GRADLET_SECTION_OPTIMIZER && size == model->optimizer_bytes &&
                   gradlet_store_get_word(store) == model->optimizer_identity[0] &&
                   gradlet_store_get_word(store) == model->optimizer_identity[1]) {
            has_optimizer = 1;
            for (int i = 0; state && i < 3; i++) {
                *(gradlet_word *)gradlet_member(state, model->counters[i]) = gradlet_store_get_word(store);
            }
            for (const gradlet_tensor *tensor = model->tensors; state && tensor->count; tensor++) {
                for (int i = 0; i < 2 && tensor->moments[i]; i++) {
                    gradlet_get_tensor(store, tensor, gradlet_member(state, tensor->moments[i]), 4);
                }
            }
            for (uint32_t i = 0; state && i < model->statistics_words; i++) {
                ((gradlet_word *)state)[model->statistics / 4 + i] = gradlet_store_get_word(store);
            }
        }
        gradlet_store_get(store, NULL, size - (left - gradlet_store_left(store)));
        gradlet_store_get(store, NULL, gradlet_section_padding(size));
    }
    if (!gradlet_store_got_all(store)) return GRADLET_FLASH_ERROR;
    return !has_weights ? GRADLET_WRONG_MODEL : has_optimizer ? GRADLET_OK : GRADLET_WEIGHTS_ONLY;
}

GRADLET_HELPER gradlet_status gradlet_checkpoint_save(const gradlet_checkpoint *model, const void *state, void *buffer,
                                                      const gradlet_flash *flash, int with_optimizer) {
    gradlet_snapshot snapshot;
    gradlet_saver saver;
    gradlet_snapshot_take(&snapshot, model, state, with_optimizer);
    const gradlet_status status =
        gradlet_save_open(&saver, flash, model->identity, buffer, gradlet_put_snapshot, &snapshot);
    if (status != GRADLET_OK) return status;
    return gradlet_tensors_finite(model->tensors, state) ? gradlet_save_all(&saver) : GRADLET_DIVERGED;
}

/* Loads this model's newest checkpoint but `skip`. */
GRADLET_HELPER gradlet_status gradlet_checkpoint_load(const gradlet_checkpoint *model, void *state, void *buffer,
                                                      const gradlet_flash *flash, uint32_t skip) {
    gradlet_store store;
    gradlet_status status = gradlet_store_open(&store, flash, model->identity, buffer);
    if (status == GRADLET_OK) status = gradlet_store_find(&store, skip);
    if (status != GRADLET_OK) return status;
    status = GRADLET_FLASH_ERROR;
    for (int i = 0; i < GRADLET_STORE_TRIES && status == GRADLET_FLASH_ERROR; i++) {
        status = gradlet_get_snapshot(&store, model, NULL);
    }
    if (status != GRADLET_OK && status != GRADLET_WEIGHTS_ONLY) return status;
    for (int i = 0; i < GRADLET_STORE_TRIES; i++) {
        model->init(state);
        if (gradlet_get_snapshot(&store, model, state) == status) return status;
    }
    model->init(state);
    return GRADLET_FLASH_ERROR;
}

#endif
