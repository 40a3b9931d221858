/* SPDX-License-Identifier: MIT */
/* Writing a record so that a power cut, a worn cell or a failing read never costs the one before it. */
#ifndef GRADLET_STORE_H
#define GRADLET_STORE_H

#include "gradlet_records.h"

/* Puts a record's sections. It is called several times, and must put the same bytes each time. */
typedef void gradlet_writer(gradlet_store *store, const void *source);

GRADLET_HELPER int gradlet_store_erase(gradlet_store *store, uint32_t offset) {
    for (uint32_t done = 0; done < store->unit; done += store->flash->erase_size) {
        if (store->flash->erase(store->flash->context, offset + done)) return 0;
    }
    return 1;
}

/* Programs the buffer and reads it back, since worn cells fail silently. */
GRADLET_INLINE int gradlet_store_program(gradlet_store *store, uint32_t offset, uint32_t count) {
    const uint32_t crc = gradlet_crc(0, store->buffer, count);
    return !store->flash->program(store->flash->context, offset, store->buffer, count) &&
           gradlet_store_read(store, offset, count) && gradlet_crc(0, store->buffer, count) == crc;
}

/* Sets how full the buffer may get: to the end of the page, the unit or the record. */
GRADLET_HELPER void gradlet_store_next_page(gradlet_store *store) {
    const uint32_t size = store->flash->program_size, inside = store->position % store->unit;
    const uint32_t page = size > GRADLET_STORE_PAGE_BYTES ? size : GRADLET_STORE_PAGE_BYTES / size * size;
    store->filled = gradlet_fewer(gradlet_fewer(page - inside % page, store->unit - inside),
                                  store->record.length - store->position);
    store->used = 0;
}

/* With NULL it puts zeros. Units are erased only as they are reached, so that a failure destroys the least. */
GRADLET_HELPER void gradlet_store_put(gradlet_store *store, const void *data, uint32_t count) {
    for (uint32_t i = 0; i < count && !store->failed; i++) {
        const uint8_t byte = data ? ((const uint8_t *)data)[i] : 0;
        if (!store->record.length) { /* only measuring */
            store->crc = gradlet_crc(store->crc, &byte, 1), store->position++;
            continue;
        }
        store->buffer[store->used++] = byte;
        if (store->used < store->filled) continue;
        const uint32_t offset = gradlet_record_address(&store->record, store->position);
        store->failed = !store->filled || (offset % store->unit == 0 && !gradlet_store_erase(store, offset)) ||
                        !gradlet_store_program(store, offset, store->filled);
        if (store->failed) return;
        store->position += store->filled;
        gradlet_store_next_page(store);
    }
}

GRADLET_HELPER void gradlet_store_put_word(gradlet_store *store, uint32_t word) {
    uint8_t bytes[4];
    if (store->used + 4 < store->filled) {
        gradlet_pack_word(store->buffer + store->used, word);
        store->used += 4;
        return;
    }
    gradlet_pack_word(bytes, word);
    if (store->record.length) gradlet_store_put(store, bytes, 4);
    else store->crc = gradlet_crc(store->crc, bytes, 4), store->position += 4;
}

/* Starts a section. Put its `size` bytes, and then gradlet_section_padding(size) zeros. */
GRADLET_HELPER void gradlet_store_put_section(gradlet_store *store, uint32_t tag, uint32_t size) {
    gradlet_store_put_word(store, tag);
    gradlet_store_put_word(store, size);
}

GRADLET_INLINE uint32_t gradlet_section_padding(uint32_t size) { return (0u - size) & 3u; }

GRADLET_KERNEL int gradlet_store_commit(gradlet_store *store) {
    const gradlet_record *record = &store->record;
    uint8_t *bytes = store->buffer;
    memset(bytes, 0, record->body);
    gradlet_pack_word(bytes, GRADLET_RECORD_MAGIC);
    gradlet_pack_word(bytes + 4, GRADLET_RECORD_FORMAT);
    gradlet_pack_word(bytes + 8, record->sequence);
    gradlet_pack_word(bytes + 12, record->length);
    gradlet_pack_word(bytes + 16, record->body);
    gradlet_pack_word(bytes + 20, record->size);
    gradlet_pack_word(bytes + 24, record->head);
    gradlet_pack_word(bytes + 28, record->back);
    memcpy(bytes + 32, store->identity, GRADLET_IDENTITY_BYTES);
    gradlet_pack_word(bytes + 48, record->crc);
    gradlet_pack_word(bytes + 52, gradlet_crc(0, bytes, 52));
    return gradlet_store_program(store, record->offset, record->body);
}

/* Writes the record where it has been placed. On failure, `position` is where it went wrong. */
GRADLET_INLINE int gradlet_store_write(gradlet_store *store, gradlet_writer *writer, const void *source) {
    gradlet_record *record = &store->record;
    store->position = 0;
    if (!++record->sequence || !gradlet_store_erase(store, record->offset)) return 0;
    gradlet_store_rewind(store);
    gradlet_store_next_page(store);
    writer(store, source);
    gradlet_store_put(store, NULL, record->length - record->body - record->size);
    if (store->failed) return 0;
    store->position = 0;
    return gradlet_store_commit(store) && gradlet_store_is_whole(store, record);
}

GRADLET_HELPER int gradlet_store_covers(const gradlet_store *store, const gradlet_record *record, uint32_t unit) {
    const uint32_t rest = record->offset - record->back;
    if (!record->length) return 0;
    if (unit >= record->offset) return unit - record->offset < record->head;
    return record->length > record->head && unit + store->unit > rest && unit < rest + (record->length - record->head);
}

GRADLET_HELPER int gradlet_store_collides(const gradlet_store *store, const gradlet_record *other) {
    for (uint32_t position = 0; position < store->record.length; position += store->unit) {
        if (gradlet_store_covers(store, other, gradlet_record_address(&store->record, position))) return 1;
    }
    return 0;
}

/* Finds the newest header, and the record that this save must not touch: the one that a load would give. */
GRADLET_KERNEL void gradlet_store_survey(gradlet_store *store, gradlet_record *newest, gradlet_record *kept) {
    newest->length = newest->sequence = newest->offset = 0;
    gradlet_store_older(store, newest);
    *kept = *newest;
    while (kept->length && !gradlet_store_is_whole(store, kept)) gradlet_store_older(store, kept);
    if (!kept->length || !kept->is_ours) {
        kept->length = 0;
    } else if (kept->crc != store->record.crc) {
        /* After a rollback the record before holds just what is being saved. Keeping that one instead means that a
         * cut cannot leave only the checkpoint that was rejected. */
        gradlet_record before = *kept;
        if (gradlet_store_older(store, &before) && before.is_ours && before.crc == store->record.crc &&
            before.size == store->record.size && gradlet_store_is_whole(store, &before)) {
            *kept = before;
        }
    }
}

/* Where to try first: behind the newest record, and clear of unreadable units, which may hide a newer one. */
GRADLET_KERNEL uint32_t gradlet_store_start(gradlet_store *store, const gradlet_record *newest) {
    const uint32_t span = gradlet_whole_units(store->record.length, store->unit);
    if (!newest->length) {
        for (uint32_t at = 0; store->failed_reads && at < store->ring; at += store->unit) {
            if (!gradlet_store_probe(store, at)) return (at + store->ring - span) % store->ring;
        }
        return 0;
    }
    const uint32_t last = gradlet_record_address(newest, newest->length - 1);
    const uint32_t stride = newest->length > span ? gradlet_whole_units(newest->length, store->unit) : span;
    uint32_t start = gradlet_whole_units(last + 1, store->unit) % store->ring;
    for (uint32_t moved = 0; store->failed_reads && moved < store->ring && !gradlet_store_probe(store, start);
         moved += stride) {
        start = (start + stride) % store->ring;
    }
    return start;
}

/* Once the new record is safe, what is still unreadable is wiped, so that nothing can come back to outrank it. The
 * zeros make the unit readable on flash that cannot read what is erased. */
GRADLET_KERNEL void gradlet_store_sweep(gradlet_store *store, const gradlet_record *kept) {
    for (uint32_t at = 0; at < store->ring; at += store->unit) {
        if (gradlet_store_covers(store, &store->record, at) || gradlet_store_covers(store, kept, at) ||
            gradlet_store_probe(store, at))
            continue;
        memset(store->buffer, 0, store->record.body);
        if (gradlet_store_erase(store, at)) (void)gradlet_store_program(store, at, store->record.body);
    }
}

/* Goes round the ring until the record sticks: first sparing the newest header's record too, then only the kept one. */
GRADLET_INLINE gradlet_status gradlet_store_place(gradlet_store *store, gradlet_writer *writer, const void *source) {
    gradlet_record *record = &store->record, newest, kept;
    gradlet_status status = GRADLET_NO_SPACE;
    store->failed_reads = 0;
    gradlet_store_survey(store, &newest, &kept);
    const uint32_t unreadable = store->failed_reads, start = gradlet_store_start(store, &newest);
    const int laps = newest.length && (!kept.length || kept.offset != newest.offset) ? 2 : 1;
    record->sequence = newest.sequence;
    for (int lap = 0; lap < laps; lap++) {
        for (uint32_t moved = 0; moved < store->ring; moved += store->unit) {
            record->offset = (start + moved) % store->ring;
            record->head = gradlet_fewer(record->length, store->ring - record->offset);
            record->back = record->head < record->length ? record->offset : 0;
            if (gradlet_store_collides(store, &kept) || (!lap && gradlet_store_collides(store, &newest))) continue;
            store->reads = 0;
            if (gradlet_store_write(store, writer, source)) {
                if (unreadable) gradlet_store_sweep(store, &kept);
                return GRADLET_OK;
            }
            /* If reading is what is broken, going on would erase one good record after another. */
            status = GRADLET_FLASH_ERROR;
            if (!record->sequence || (kept.length ? !gradlet_store_probe(store, kept.offset)
                                                  : unreadable && !store->reads && store->position))
                return status;
            moved += store->position / store->unit * store->unit;
        }
    }
    return status;
}

GRADLET_HELPER gradlet_status gradlet_store_save(gradlet_store *store, gradlet_writer *writer, const void *source) {
    gradlet_record *record = &store->record;
    if (!store->flash->program || !store->flash->erase) return GRADLET_BAD_ARGUMENT;
    memset(record, 0, sizeof *record);
    gradlet_store_rewind(store);
    writer(store, source);
    record->size = store->position, record->crc = store->crc;
    record->body = gradlet_whole_units(GRADLET_HEADER_BYTES, store->flash->program_size);
    record->length = record->body + gradlet_whole_units(record->size, store->flash->program_size);
    if (gradlet_whole_units(record->length, store->unit) > store->ring / 2) return GRADLET_NO_SPACE;
    /* A record that was unreadable at first may be back, with a higher number: then save again. */
    for (int i = 0; i < GRADLET_STORE_TRIES; i++) {
        const gradlet_status status = gradlet_store_place(store, writer, source);
        if (status != GRADLET_OK) return status;
        gradlet_record newest = {0, 0, 0, 0, 0, 0, 0, 0, 0};
        if (gradlet_store_older(store, &newest) && newest.offset == record->offset) return GRADLET_OK;
    }
    return GRADLET_FLASH_ERROR;
}

#endif
