/* SPDX-License-Identifier: MIT */
/* Loading the checkpoint of an earlier firmware, which trained other tensors of the same model file.
 *
 * gradlet's docs/updates.md has the rules, and gradlet.artifact.routes is the twin that tells them beforehand. */
#ifndef GRADLET_COMPATIBLE_H
#define GRADLET_COMPATIBLE_H

#include "gradlet_checkpoint.h"
#include "gradlet_routes.h"
#include "gradlet_sha256.h"

#define GRADLET_FINGERPRINT_BYTES 32u
#define GRADLET_FIRST_KEY (8u + GRADLET_FINGERPRINT_BYTES + 4u) /* from the start of the sections */
#define GRADLET_ALL_RANKS UINT32_MAX

typedef struct {
    const gradlet_checkpoint *model;
    const gradlet_route *routes;
    const uint8_t *taps;   /* the 32 bytes that they add to an identity, or NULL */
    uint32_t needed;       /* how many routes are marked so */
    uint32_t classes;      /* without the spare ones */
    uint32_t fresh_rows;   /* the same, or 0 unless the head starts from nothing */
    /* Of a one-pass head, or NULL. For each statistic: its words, and how many of them each class has. */
    const uint32_t *statistics;
    const uint32_t *optimizers; /* then, for each smaller number of classes, how the optimizer's identity starts */
} gradlet_heir;

/* One reading of a record. The keys are read beside the stream of values, since the buffer cannot hold them all. */
typedef struct {
    gradlet_store store;
    const gradlet_heir *heir;
    uint32_t key_at, keys_end, keys_crc;
    gradlet_key key;
    uint32_t rows, first_taken, first_lost; /* the last two are ranks */
    uint16_t needed;
    uint8_t marks, has_flags, is_indivisible, is_refused;
} gradlet_legacy;

GRADLET_ONCE uint32_t gradlet_legacy_byte(gradlet_legacy *old, uint32_t position) {
    gradlet_store *const store = &old->store;
    uint8_t byte = 0, *const buffer = store->buffer;
    store->buffer = &byte;
    if (!gradlet_store_fetch(store, &store->record, position, position + 1)) store->failed = 1;
    store->buffer = buffer;
    return byte;
}

GRADLET_ONCE uint32_t gradlet_key_byte(gradlet_legacy *old) {
    if (old->key_at == old->keys_end) return old->is_refused = 1, 0;
    const uint8_t byte = (uint8_t)gradlet_legacy_byte(old, old->key_at++);
    old->keys_crc = gradlet_crc(old->keys_crc, &byte, 1);
    return byte;
}

GRADLET_ONCE uint32_t gradlet_key_number(gradlet_legacy *old) {
    uint32_t number = 0, byte = 0x80;
    for (uint32_t shift = 0; byte >= 0x80 && shift < 32; shift += 7) {
        byte = gradlet_key_byte(old);
        number |= (byte & 0x7F) << shift;
    }
    return number;
}

GRADLET_ONCE void gradlet_next_key(gradlet_legacy *old) {
    gradlet_key *const key = &old->key;
    uint32_t flags = gradlet_key_byte(old), role = flags & GRADLET_KEY_ROLE, type = flags >> 2 & 3;
    if (flags == GRADLET_KEY_WIDE) {
        role = gradlet_key_byte(old), type = gradlet_key_byte(old), flags = gradlet_key_byte(old);
        if (role > GRADLET_KEY_ROLE || type > GRADLET_UINT16) old->is_refused = 1; /* a later release's */
    }
    key->flags = (uint8_t)(role | (flags & (GRADLET_KEY_FRESH | GRADLET_KEY_TIED))), key->type = (uint8_t)type;
    key->op = gradlet_key_number(old);
    key->size = gradlet_key_number(old);
    key->ordinal = flags & GRADLET_KEY_ORDINAL ? gradlet_key_number(old) : 0;
    key->cut.axis = flags & GRADLET_KEY_SLICE ? gradlet_key_number(old) : 0;
    key->cut.start = flags & GRADLET_KEY_SLICE ? gradlet_key_number(old) : 0;
    key->cut.stop = flags & GRADLET_KEY_SLICE ? gradlet_key_number(old) : 0;
}

/* The identity comes out right only if the record is of this model file and these taps, and lists all its keys. */
GRADLET_ONCE int gradlet_is_related(gradlet_legacy *old) {
    gradlet_sha256 *const hash = (gradlet_sha256 *)(void *)old->store.buffer;
    uint8_t *const identity = (uint8_t *)(hash + 1);
    const uint32_t body = old->store.record.body;
    uint32_t format = 0, size = 0;
    GRADLET_AS_WRITTEN for (uint32_t i = 7; i >= 4; i--) {
        format = format << 8 | gradlet_legacy_byte(old, i);
        size = size << 8 | (i < old->store.record.size ? gradlet_legacy_byte(old, body + i) : 0);
    }
    if (format != GRADLET_RECORD_FORMAT || size >= old->store.record.size || size > 1024) return 0;
    old->keys_end = body + 8 + size;
    if (old->keys_end < body + GRADLET_FIRST_KEY || old->keys_end > body + old->store.record.size) return 0;
    gradlet_sha256_start(hash);
    GRADLET_AS_WRITTEN for (uint32_t i = 0; i < GRADLET_FINGERPRINT_BYTES; i++) {
        gradlet_sha256_add(hash, old->heir->model->description[i]);
        if (i < GRADLET_IDENTITY_BYTES) identity[i] = (uint8_t)gradlet_legacy_byte(old, 32 + i);
    }
    for (uint32_t at = body + GRADLET_FIRST_KEY; at < old->keys_end; at++) {
        gradlet_sha256_add(hash, gradlet_legacy_byte(old, at));
    }
    for (uint32_t i = 0; old->heir->taps && i < 32; i++) gradlet_sha256_add(hash, old->heir->taps[i]);
    return gradlet_sha256_gives(hash, identity, GRADLET_IDENTITY_BYTES);
}

/* Tensors act in the order of their ranks: by op, and in an op the running averages, the weights and the biases. What
 * the recipe added ranks last. */
GRADLET_INLINE uint32_t gradlet_key_rank(const gradlet_key *key) {
    const uint32_t role = key->flags & GRADLET_KEY_ROLE;
    return key->flags & GRADLET_KEY_FRESH ? GRADLET_ALL_RANKS - 1 : 3 * key->op + (role < 2 ? role + 1 : 0);
}

/* Reads the key's tensor, into the state unless that is NULL or its rank is above `last`. */
GRADLET_ONCE void gradlet_inherit_tensor(gradlet_legacy *old, void *state, uint32_t last) {
    const gradlet_key *const key = &old->key;
    const gradlet_route *first = old->heir->routes, *end;
    const uint32_t rank = gradlet_key_rank(key);
    /* A threshold, or a count of samples: no prediction reads it. */
    const int is_aside = key->flags == (GRADLET_KEY_FRESH | GRADLET_ROLE_VARIANCE);
    while (first->volumes && !gradlet_route_is_for(first, key)) first++;
    for (end = first; gradlet_route_is_for(end, key) && gradlet_route_fits(end, key); end++) {
        old->marks |= end->marks, old->needed += end->marks & GRADLET_ROUTE_NEEDED;
        if (end->kind != GRADLET_ROUTE_ROWS) continue;
        old->is_refused |= old->rows && old->rows != key->size / end->volumes[1];
        old->rows = key->size / end->volumes[1], old->has_flags |= key->ordinal != 0;
    }
    /* The file has nothing in a fresh tensor's place, and a tied one also acts behind its rank. */
    old->is_indivisible |= !is_aside && key->flags & (GRADLET_KEY_FRESH | GRADLET_KEY_TIED);
    for (uint32_t i = 0; i < key->size && !old->store.failed; i++) {
        uint8_t bytes[4] = {0};
        uint32_t served = 0;
        gradlet_store_get(&old->store, bytes, gradlet_type_size(key->type));
        for (const gradlet_route *route = first; route < end; route++) {
            const uint32_t index = gradlet_route_index(route, key, i);
            if (index == UINT32_MAX) continue;
            served += route->share;
            if (!state || rank > last) continue;
            const gradlet_tensor *const tensor = old->heir->model->tensors + route->tensor;
            gradlet_route_put(route, tensor, state, index, gradlet_unpack_word(bytes));
        }
        if (is_aside) continue;
        if (served) old->first_taken = gradlet_fewer(old->first_taken, rank);
        if (!served || served < first->uses) old->first_lost = gradlet_fewer(old->first_lost, rank);
    }
}

/* Whether the section holds a one-pass head's statistics for fewer classes. The added classes have seen nothing. */
GRADLET_ONCE int gradlet_inherit_statistics(gradlet_legacy *old, void *state) {
    const gradlet_heir *const heir = old->heir;
    gradlet_store *const store = &old->store;
    if (old->rows >= heir->classes || gradlet_store_get_word(store) != heir->optimizers[old->rows]) return 0;
    gradlet_store_get(store, NULL, 4);
    for (int i = 0; i < 3; i++) {
        const uint32_t counter = gradlet_store_get_word(store);
        if (state) *(gradlet_word *)gradlet_member(state, heir->model->counters[i]) = counter;
    }
    uint32_t at = heir->model->statistics / 4;
    for (const uint32_t *words = heir->statistics; words[0]; at += words[0], words += 2) {
        for (uint32_t i = 0; i < words[0] - (heir->classes - old->rows) * words[1]; i++) {
            const uint32_t word = gradlet_store_get_word(store);
            if (state) ((gradlet_word *)state)[at + i] = word;
        }
    }
    return 1;
}

/* Reads the whole record, into the state unless that is NULL, and leaves out the tensors that rank above `last`. */
GRADLET_ONCE gradlet_status gradlet_get_legacy(gradlet_legacy *old, void *state, uint32_t last) {
    const gradlet_heir *const heir = old->heir;
    gradlet_store *const store = &old->store;
    uint32_t crc = 0;
    int has_statistics = 0;
    gradlet_store_rewind(store);
    if (!gradlet_is_related(old)) return store->failed ? GRADLET_FLASH_ERROR : GRADLET_WRONG_MODEL;
    old->key_at = store->record.body + GRADLET_FIRST_KEY;
    old->keys_crc = old->rows = old->needed = 0;
    old->marks = old->has_flags = old->is_indivisible = old->is_refused = 0;
    old->first_taken = old->first_lost = GRADLET_ALL_RANKS;
    while (gradlet_store_left(store)) {
        const uint32_t tag = gradlet_store_get_word(store), size = gradlet_store_get_word(store),
                       left = gradlet_store_left(store);
        if (tag == GRADLET_SECTION_MODEL) {
            gradlet_store_get(store, NULL, GRADLET_FIRST_KEY - 8);
            for (uint32_t at = GRADLET_FIRST_KEY - 8; at < size && !store->failed; at++) {
                uint8_t byte = 0;
                gradlet_store_get(store, &byte, 1);
                crc = gradlet_crc(crc, &byte, 1);
            }
        } else if (tag == GRADLET_SECTION_WEIGHTS) {
            while (old->key_at < old->keys_end && !store->failed) {
                gradlet_next_key(old);
                gradlet_inherit_tensor(old, state, last);
            }
            old->is_refused |= left - gradlet_store_left(store) != size;
        } else if (tag == GRADLET_SECTION_OPTIMIZER && heir->statistics) {
            has_statistics = gradlet_inherit_statistics(old, state);
        }
        gradlet_store_get(store, NULL, size - (left - gradlet_store_left(store)));
        gradlet_store_get(store, NULL, gradlet_section_padding(size));
    }
    if (!gradlet_store_got_all(store) || crc != old->keys_crc) return GRADLET_FLASH_ERROR;
    const int is_partial = old->first_lost != GRADLET_ALL_RANKS;
    const int has_head = heir->statistics ? has_statistics
                         : old->has_flags ? old->rows > heir->classes
                                          : old->rows == heir->fresh_rows;
    if (old->is_refused || !has_head || old->needed < heir->needed || old->first_taken == GRADLET_ALL_RANKS ||
        (is_partial && (old->is_indivisible || old->first_taken > old->first_lost)) ||
        (old->marks & GRADLET_ROUTE_DOUBTFUL && (is_partial || old->marks & GRADLET_ROUTE_UNTIED))) {
        return GRADLET_WRONG_MODEL;
    }
    return heir->statistics ? GRADLET_OK : GRADLET_WEIGHTS_ONLY;
}

GRADLET_INLINE int gradlet_is_loaded(gradlet_status status) {
    return status == GRADLET_OK || status == GRADLET_WEIGHTS_ONLY;
}

/* Finds the newest record that is the firmware's own, which gives GRADLET_AGAIN, or that it can take whole; failing
 * that, the newest that it can take a part of. */
GRADLET_INLINE gradlet_status gradlet_find_legacy(gradlet_legacy *old) {
    gradlet_store *const store = &old->store;
    gradlet_status nothing = GRADLET_NO_CHECKPOINT;
    for (int is_last_round = 0; is_last_round < 2; is_last_round++) {
        store->record.length = 0;
        while (gradlet_store_older(store, &store->record)) {
            gradlet_status status = GRADLET_NO_CHECKPOINT;
            store->failed_reads = 0;
            if (gradlet_store_is_whole(store, &store->record)) {
                if (store->record.is_ours) return GRADLET_AGAIN;
                /* A read that garbles once must not condemn a record. */
                for (int i = 0; i < GRADLET_STORE_TRIES && !gradlet_is_loaded(status); i++) {
                    status = gradlet_get_legacy(old, NULL, 0);
                }
                if (gradlet_is_loaded(status) && (is_last_round || old->first_lost == GRADLET_ALL_RANKS)) return status;
            } else if (store->failed_reads) {
                status = GRADLET_FLASH_ERROR;
            }
            if (nothing != GRADLET_FLASH_ERROR && status != GRADLET_NO_CHECKPOINT) {
                nothing = status == GRADLET_FLASH_ERROR ? status : GRADLET_WRONG_MODEL;
            }
        }
    }
    return nothing;
}

/* GRADLET_AGAIN leaves the loading to the caller, so that the two never share the stack. */
GRADLET_ONCE gradlet_status gradlet_inherit(const gradlet_heir *heir, void *state, void *buffer,
                                            const gradlet_flash *flash) {
    gradlet_legacy old;
    gradlet_status status = gradlet_store_open(&old.store, flash, heir->model->identity, buffer);
    old.heir = heir;
    if (status == GRADLET_OK) status = gradlet_find_legacy(&old);
    if (!gradlet_is_loaded(status)) return status;
    const uint32_t last = old.first_lost;
    for (int i = 0;; i++) {
        heir->model->init(state);
        if (i == GRADLET_STORE_TRIES) return GRADLET_FLASH_ERROR;
        if (gradlet_get_legacy(&old, state, last) == status) return status;
    }
}

#endif
