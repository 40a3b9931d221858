/* SPDX-License-Identifier: MIT */
/* A memory of labelled samples that keeps its classes in balance. It knows samples only as runs of bytes.
 *
 * The samples lie in order of class, so none needs a label and an epoch finds any of them without a search. */
#ifndef GRADLET_REPLAY_H
#define GRADLET_REPLAY_H

#include "gradlet_math.h"
#include "gradlet_store.h"

#define GRADLET_SECTION_REPLAY GRADLET_TAG('R', 'P', 'L', 'Y')
#define GRADLET_SECTION_INPUTS GRADLET_TAG('I', 'N', 'P', 'T')
#define GRADLET_REPLAY_NOTES 2u

/* A quantised input, in a sample of raw inputs. */
typedef struct {
    uint32_t offset, count;
    int32_t low, high;
} gradlet_field;

/* A memory is a word for each class that counts the samples held, one that counts those offered, and the samples. */
typedef struct gradlet_replay {
    uint32_t classes, capacity, sample_bytes, seed;
    const uint32_t *seed_starts; /* for each class and one more; NULL with no seeds */
    const uint8_t *seeds;
    /* In pairs: its own, and that under which the first release saved the same samples. Then with fewer spares. */
    const uint8_t (*identities)[GRADLET_IDENTITY_BYTES];
    uint32_t pairs;
    /* Of raw inputs alone: the notes, then each field's scale and zero point; and what reads such a section. */
    uint32_t meaning_words;
    const uint32_t *meaning;
    const gradlet_field *fields;
    int (*get_meaning)(gradlet_store *store, const struct gradlet_replay *replay, void *memory);
} gradlet_replay;

GRADLET_INLINE uint32_t *gradlet_held(void *memory) { return (uint32_t *)memory; }
GRADLET_INLINE uint32_t *gradlet_offered(const gradlet_replay *replay, void *memory) {
    return (uint32_t *)memory + replay->classes;
}
GRADLET_INLINE uint32_t gradlet_sample_offset(const gradlet_replay *replay, uint32_t index) {
    return 8 * replay->classes + index * replay->sample_bytes;
}
GRADLET_INLINE uint8_t *gradlet_sample(const gradlet_replay *replay, void *memory, uint32_t index) {
    return (uint8_t *)memory + gradlet_sample_offset(replay, index);
}

GRADLET_HELPER uint32_t gradlet_class_start(const void *memory, uint32_t label) {
    uint32_t start = 0;
    while (label--) start += ((const uint32_t *)memory)[label];
    return start;
}

GRADLET_HELPER uint32_t gradlet_replay_count(const gradlet_replay *replay, const void *memory, uint32_t label) {
    return ((const uint32_t *)memory)[label] +
           (replay->seed_starts ? replay->seed_starts[label + 1] - replay->seed_starts[label] : 0);
}

/* A class's samples in RAM come first, then its seeds. */
GRADLET_HELPER const uint8_t *gradlet_replay_find(const gradlet_replay *replay, const void *memory, uint32_t label,
                                                  uint32_t index) {
    const uint32_t held = ((const uint32_t *)memory)[label];
    if (index >= held && replay->seed_starts) {
        return replay->seeds + (replay->seed_starts[label] + index - held) * replay->sample_bytes;
    }
    return (const uint8_t *)memory + gradlet_sample_offset(replay, gradlet_class_start(memory, label) + index);
}

/* The hole travels to the end: the last sample of its own class fills it, then the last of each later class. */
GRADLET_HELPER void gradlet_replay_remove(const gradlet_replay *replay, void *memory, uint32_t label, uint32_t index) {
    uint32_t end = gradlet_class_start(memory, label), hole = end + index;
    for (uint32_t c = label; c < replay->classes; c++) {
        end += gradlet_held(memory)[c];
        if (hole != end - 1) {
            memcpy(gradlet_sample(replay, memory, hole), gradlet_sample(replay, memory, end - 1), replay->sample_bytes);
        }
        hole = end - 1;
    }
    memset(gradlet_sample(replay, memory, hole), 0, replay->sample_bytes);
    gradlet_held(memory)[label]--;
}

/* Where a new sample goes, or NULL if it is passed over. In a full memory a class takes room from the largest one,
 * and once it is as large itself it keeps an even draw of all that it was offered. */
GRADLET_HELPER uint8_t *gradlet_replay_admit(const gradlet_replay *replay, void *memory, uint32_t label) {
    uint32_t *held = gradlet_held(memory), *offered = gradlet_offered(replay, memory) + label;
    uint32_t hole = gradlet_class_start(memory, replay->classes);
    if (*offered < UINT32_MAX) ++*offered;
    if (hole >= replay->capacity) {
        const uint32_t drawn = gradlet_mix(gradlet_mix(replay->seed, label), *offered);
        uint32_t largest = label;
        for (uint32_t c = 0; c < replay->classes; c++) largest = held[c] > held[largest] ? c : largest;
        /* With a lead of one, the two classes would only trade the same place for ever. */
        if (held[largest] <= held[label] + 1 && held[label]) {
            return drawn % *offered < held[label]
                       ? gradlet_sample(replay, memory, gradlet_class_start(memory, label) + drawn % *offered)
                       : NULL;
        }
        gradlet_replay_remove(replay, memory, largest, drawn % held[largest]);
        hole--;
    }
    for (uint32_t c = replay->classes - 1; c > label; hole -= held[c--]) {
        if (held[c]) {
            memcpy(gradlet_sample(replay, memory, hole), gradlet_sample(replay, memory, hole - held[c]),
                   replay->sample_bytes);
        }
    }
    held[label]++;
    return gradlet_sample(replay, memory, hole);
}

GRADLET_HELPER void gradlet_replay_forget(const gradlet_replay *replay, void *memory, uint32_t label) {
    while (gradlet_held(memory)[label]) gradlet_replay_remove(replay, memory, label, gradlet_held(memory)[label] - 1);
    gradlet_offered(replay, memory)[label] = 0;
}

/* Where a random permutation of `count` things puts one of them, with no table: a bijection on the next power of
 * two, repeated until it lands inside. */
GRADLET_HELPER uint32_t gradlet_shuffled(uint32_t key, uint32_t count, uint32_t index) {
    uint32_t bits = 1;
    while (count >> bits) bits++;
    do {
        for (uint32_t round = 0; round < 3; round++) {
            const uint32_t drawn = gradlet_mix(key, round);
            index = (index * (drawn >> 8 | 1u) + drawn) & ((1u << bits) - 1);
            index ^= index >> (bits + 1) / 2;
        }
    } while (index >= count);
    return index;
}

/* Floats as the least of them, the size of a step, and a byte each: 256 even steps over this sample's own range. */
GRADLET_HELPER void gradlet_quantize_range(const float *values, uint32_t count, uint8_t *bytes) {
    float least = values[0], most = values[0];
    for (uint32_t i = 1; i < count; i++) {
        least = gradlet_at_most(least, values[i]), most = gradlet_at_least(most, values[i]);
    }
    const float step = gradlet_at_least(most * (1.0f / 255) - least * (1.0f / 255), 1e-30f);
    memcpy(bytes, &least, 4), memcpy(bytes + 4, &step, 4);
    for (uint32_t i = 0; i < count; i++) {
        bytes[8 + i] = (uint8_t)gradlet_quantize((values[i] - least) / step, 0, 0, 255);
    }
}

GRADLET_HELPER void gradlet_dequantize_range(const uint8_t *bytes, uint32_t count, float *values) {
    float least, step;
    memcpy(&least, bytes, 4), memcpy(&step, bytes + 4, 4);
    for (uint32_t i = 0; i < count; i++) values[i] = least + step * (float)bytes[8 + i];
}

typedef struct {
    const gradlet_replay *replay;
    const void *memory;
} gradlet_replay_source;

/* For each class: the samples held, those offered, and the samples. Seeds are in the firmware, so are not saved. */
GRADLET_HELPER int gradlet_put_replay(gradlet_saver *saver, const void *source, uint32_t piece) {
    const gradlet_replay *replay = ((const gradlet_replay_source *)source)->replay;
    const uint32_t *counts = (const uint32_t *)((const gradlet_replay_source *)source)->memory;
    if (!piece--) {
        return gradlet_put_pair(saver, GRADLET_SECTION_REPLAY,
                                gradlet_sample_offset(replay, gradlet_class_start(counts, replay->classes)));
    }
    const uint32_t c = piece / 2;
    if (c >= replay->classes) {
        const uint32_t at = 2 * (piece - 2 * replay->classes), words = replay->meaning_words;
        if (!words || at > words) return 0;
        if (!at) return gradlet_put_pair(saver, GRADLET_SECTION_INPUTS, 4 * words);
        return gradlet_put_pair(saver, replay->meaning[at - 2], replay->meaning[at - 1]);
    }
    if (piece % 2 == 0) return gradlet_put_pair(saver, counts[c], counts[replay->classes + c]);
    const uint32_t offset = gradlet_sample_offset(replay, gradlet_class_start(counts, c));
    return gradlet_put_bytes(saver, (const uint8_t *)counts + offset, counts[c] * replay->sample_bytes);
}

/* Whether saved raw inputs mean what this firmware's do. Those in the memory get this firmware's scales. */
GRADLET_ONCE int gradlet_get_meaning(gradlet_store *store, const gradlet_replay *replay, void *memory) {
    const uint32_t *own = replay->meaning, *const end = own + replay->meaning_words;
    for (; own < replay->meaning + GRADLET_REPLAY_NOTES; own++) {
        const uint32_t note = gradlet_store_get_word(store);
        if (note && *own && note != *own) return 0;
    }
    for (const gradlet_field *field = replay->fields; memory && own < end; own += 2, field++) {
        const float ratio = gradlet_from_bits(gradlet_store_get_word(store)) / gradlet_from_bits(own[0]);
        const float zero_point = (float)(int32_t)gradlet_store_get_word(store);
        const uint32_t width = field->high > UINT8_MAX ? 2 : 1;
        for (uint32_t sample = gradlet_class_start(memory, replay->classes); sample--;) {
            uint8_t *at = gradlet_sample(replay, memory, sample) + field->offset;
            GRADLET_AS_WRITTEN for (uint32_t i = 0; i < field->count; i++, at += width) {
                const int32_t bits = at[0] | (width == 2 ? at[1] << 8 : 0);
                const float steps = (float)(bits > field->high ? bits + 2 * field->low : bits) - zero_point;
                const int32_t stored = gradlet_quantize(steps * ratio, (int32_t)own[1], field->low, field->high);
                at[width - 1] = (uint8_t)((uint32_t)stored >> 8), at[0] = (uint8_t)stored;
            }
        }
    }
    return 1;
}

/* Reads the whole record, into an empty memory unless that is NULL. Samples are admitted as new ones are, so a
 * memory of any capacity can take them. The record may have fewer classes, or more. */
GRADLET_HELPER gradlet_status gradlet_get_replay(gradlet_store *store, const gradlet_replay *replay, void *memory) {
    gradlet_status status = GRADLET_WRONG_MODEL;
    gradlet_store_rewind(store);
    while (gradlet_store_left(store)) {
        const uint32_t tag = gradlet_store_get_word(store), size = gradlet_store_get_word(store),
                       left = gradlet_store_left(store);
        if (tag == GRADLET_SECTION_INPUTS && replay->meaning_words && !replay->get_meaning(store, replay, memory)) {
            status = GRADLET_WRONG_MODEL;
        }
        for (uint32_t c = 0; tag == GRADLET_SECTION_REPLAY && c < replay->classes; c++) {
            if (left - gradlet_store_left(store) >= size) break;
            const uint32_t held = gradlet_store_get_word(store), offered = gradlet_store_get_word(store);
            for (uint32_t i = 0; i < held && !store->failed; i++) {
                gradlet_store_get(store, memory ? gradlet_replay_admit(replay, memory, c) : NULL, replay->sample_bytes);
            }
            if (memory && offered > held) gradlet_offered(replay, memory)[c] = offered;
            status = GRADLET_OK;
        }
        gradlet_store_get(store, NULL, size - (left - gradlet_store_left(store)));
        gradlet_store_get(store, NULL, gradlet_section_padding(size));
    }
    return gradlet_store_got_all(store) ? status : GRADLET_FLASH_ERROR;
}

GRADLET_HELPER gradlet_status gradlet_replay_save(const gradlet_replay *replay, const void *memory, void *buffer,
                                                  const gradlet_flash *flash) {
    const gradlet_replay_source source = {replay, memory};
    gradlet_saver saver;
    const gradlet_status status =
        gradlet_save_open(&saver, flash, replay->identities[0], buffer, gradlet_put_replay, &source);
    saver.store.former_identity = replay->identities[1];
    return status == GRADLET_OK ? gradlet_save_all(&saver) : status;
}

GRADLET_HELPER gradlet_status gradlet_replay_load(const gradlet_replay *replay, void *memory, void *buffer,
                                                  const gradlet_flash *flash) {
    gradlet_store store;
    gradlet_status status = gradlet_store_open(&store, flash, replay->identities[0], buffer);
    if (status != GRADLET_OK) return status;
    status = GRADLET_WRONG_MODEL;
    for (uint32_t i = 0; i < replay->pairs && status == GRADLET_WRONG_MODEL; i++) {
        store.identity = replay->identities[2 * i], store.former_identity = replay->identities[2 * i + 1];
        status = gradlet_store_find(&store, 0);
    }
    if (status != GRADLET_OK) return status;
    status = GRADLET_FLASH_ERROR;
    for (int i = 0; i < GRADLET_STORE_TRIES && status == GRADLET_FLASH_ERROR; i++) {
        status = gradlet_get_replay(&store, replay, NULL);
    }
    if (status != GRADLET_OK) return status;
    for (int i = 0;; i++) {
        memset(memory, 0, gradlet_sample_offset(replay, replay->capacity));
        if (i == GRADLET_STORE_TRIES) return GRADLET_FLASH_ERROR;
        if (gradlet_get_replay(&store, replay, memory) == GRADLET_OK) return GRADLET_OK;
    }
}

#endif
