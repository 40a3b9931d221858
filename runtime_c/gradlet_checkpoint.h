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
} gradlet_checkpoint;

typedef struct {
    const gradlet_checkpoint *model;
    const void *state;
    int with_optimizer;
} gradlet_snapshot;

GRADLET_INLINE void gradlet_put_tensor(gradlet_store *store, const gradlet_tensor *tensor, const void *values,
                                       uint32_t width) {
    for (uint32_t i = 0; i < tensor->count && !store->failed; i++) {
        const uint32_t position = gradlet_position(tensor, i);
        if (width == 4) gradlet_store_put_word(store, ((const gradlet_word *)values)[position]);
        else gradlet_store_put(store, (const uint8_t *)values + position, 1);
    }
}

GRADLET_HELPER void gradlet_get_tensor(gradlet_store *store, const gradlet_tensor *tensor, void *values,
                                       uint32_t width) {
    for (uint32_t i = 0; i < tensor->count; i++) {
        const uint32_t position = gradlet_position(tensor, i);
        if (width == 4) ((gradlet_word *)values)[position] = gradlet_store_get_word(store);
        else gradlet_store_get(store, (uint8_t *)values + position, 1);
    }
}

GRADLET_HELPER void gradlet_put_snapshot(gradlet_store *store, const void *source) {
    const gradlet_snapshot *snapshot = (const gradlet_snapshot *)source;
    const gradlet_checkpoint *model = snapshot->model;
    gradlet_store_put_section(store, GRADLET_SECTION_MODEL, model->description_bytes);
    gradlet_store_put(store, model->description, model->description_bytes);
    gradlet_store_put(store, NULL, gradlet_section_padding(model->description_bytes));

    gradlet_store_put_section(store, GRADLET_SECTION_WEIGHTS, model->weights_bytes);
    for (const gradlet_tensor *tensor = model->tensors; tensor->count; tensor++) {
        gradlet_put_tensor(store, tensor, gradlet_const_member(snapshot->state, tensor->values),
                           gradlet_element_size(tensor));
    }
    gradlet_store_put(store, NULL, gradlet_section_padding(model->weights_bytes));
    if (!snapshot->with_optimizer) return;

    gradlet_store_put_section(store, GRADLET_SECTION_OPTIMIZER, model->optimizer_bytes);
    for (int i = 0; i < 2; i++) gradlet_store_put_word(store, model->optimizer_identity[i]);
    for (int i = 0; i < 3; i++) {
        gradlet_store_put_word(store, *(const gradlet_word *)gradlet_const_member(snapshot->state, model->counters[i]));
    }
    for (const gradlet_tensor *tensor = model->tensors; tensor->count; tensor++) {
        for (int i = 0; i < 2 && tensor->moments[i]; i++) {
            gradlet_put_tensor(store, tensor, gradlet_const_member(snapshot->state, tensor->moments[i]), 4);
        }
    }
    for (uint32_t i = 0; i < model->statistics_words && !store->failed; i++) {
        gradlet_store_put_word(store, ((const gradlet_word *)snapshot->state)[model->statistics / 4 + i]);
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
    const gradlet_snapshot snapshot = {model, state, with_optimizer};
    gradlet_store store;
    const gradlet_status status = gradlet_store_open(&store, flash, model->identity, buffer);
    if (status != GRADLET_OK) return status;
    if (!gradlet_tensors_finite(model->tensors, state)) return GRADLET_DIVERGED;
    return gradlet_store_save(&store, gradlet_put_snapshot, &snapshot);
}

/* Loads the newest checkpoint but `skip`. */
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
