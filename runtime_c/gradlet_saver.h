/* SPDX-License-Identifier: MIT */
/* What a save remembers from one step to the next, and how it is given a record's sections. */
#ifndef GRADLET_SAVER_H
#define GRADLET_SAVER_H

#include "gradlet_records.h"

/* Bounds on a Cortex-M4, without the callbacks. Of its own cycles, a step may spend GRADLET_FREE_CYCLES on bytes. */
#define GRADLET_SAVE_STEP_CYCLES 3600u
#define GRADLET_FREE_CYCLES 2000u
#define GRADLET_BYTE_CYCLES 32u /* to copy one and add it to a CRC */

typedef struct gradlet_saver gradlet_saver;
typedef void gradlet_save_step(gradlet_saver *saver);

/* Returns what a gradlet_put function does for one piece of a record's sections, or 0 past the last piece. It is
 * called several times for each, and must put the same bytes each time. */
typedef int gradlet_writer(gradlet_saver *saver, const void *source, uint32_t piece);

/* Where a record lies: from its header on, and what wraps round. Zeros for no record. */
typedef struct {
    uint32_t from[2], to[2];
} gradlet_span;

struct gradlet_saver {
    gradlet_store store; /* its record is the one being looked at, and then the one being written */
    gradlet_writer *writer;
    const void *source;
    gradlet_save_step *next, *then; /* `then` follows a search; `next` is NULL at the end */
    union {
        gradlet_search search;
        gradlet_check check;
        struct {
            uint32_t piece, done; /* the writer's place */
            uint32_t handled;     /* bytes so far of an erase, or of a reading back */
            uint32_t crc;         /* of what was programmed */
        } write;
    } task;
    gradlet_span kept, theirs, newest; /* our newest whole record, any other identity's, and the newest header's */
    uint32_t size, crc, length;        /* of the new record */
    uint32_t sequence, index;          /* of the newest header */
    uint32_t start, moved;             /* where to try first, and how far round the ring it has gone */
    uint32_t budget;                   /* cycles left in this slice */
    uint8_t status, tries, expected;
    uint8_t is_newest_ours, is_newest_whole, is_appending, saw_unreadable;
};

/* Pays for as many of `count` bytes as the slice allows. */
GRADLET_HELPER uint32_t gradlet_save_afford(gradlet_saver *saver, uint32_t count, uint32_t cycles) {
    count = gradlet_fewer(gradlet_fewer(count, GRADLET_STORE_BUFFER_BYTES),
                          (saver->budget + GRADLET_FREE_CYCLES) / cycles);
    saver->budget -= gradlet_fewer(saver->budget, count * cycles);
    return count;
}

/* How many more bytes of a piece of `size` to put in the buffer now. */
GRADLET_INLINE uint32_t gradlet_put_begin(gradlet_saver *saver, uint32_t size, uint32_t cycles) {
    const uint32_t room = saver->store.filled - saver->store.used;
    return gradlet_save_afford(saver, gradlet_fewer(size - saver->task.write.done, room), cycles);
}

GRADLET_HELPER int gradlet_put_end(gradlet_saver *saver, uint32_t size, uint32_t count) {
    gradlet_store *store = &saver->store;
    store->crc = gradlet_crc(store->crc, store->buffer + store->used, count);
    store->used += count, saver->task.write.done += count;
    if (saver->task.write.done == size) saver->task.write.done = 0, saver->task.write.piece++;
    return 1;
}

/* With NULL it puts zeros. */
GRADLET_HELPER int gradlet_put_bytes(gradlet_saver *saver, const void *data, uint32_t size) {
    const uint32_t count = gradlet_put_begin(saver, size, GRADLET_BYTE_CYCLES);
    uint8_t *to = saver->store.buffer + saver->store.used;
    if (data) memcpy(to, (const uint8_t *)data + saver->task.write.done, count);
    else memset(to, 0, count);
    return gradlet_put_end(saver, size, count);
}

/* A section is a pair of its tag and size, its bytes, and gradlet_section_padding(size) zeros. */
GRADLET_HELPER int gradlet_put_pair(gradlet_saver *saver, uint32_t first, uint32_t second) {
    uint8_t bytes[8];
    gradlet_pack_word(bytes, first), gradlet_pack_word(bytes + 4, second);
    return gradlet_put_bytes(saver, bytes, sizeof bytes);
}

GRADLET_INLINE uint32_t gradlet_section_padding(uint32_t size) { return (0u - size) & 3u; }

#endif
