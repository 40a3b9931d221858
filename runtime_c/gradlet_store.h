/* SPDX-License-Identifier: MIT */
/* Writing a record so that a power cut, a worn cell or a failing read never costs the one before it.
 *
 * A save is a chain of short steps, so that it can run at once or in time slices. A step runs again and again until it
 * names the next. gradlet's docs/checkpoint-format.md gives the order, and the reasons. */
#ifndef GRADLET_STORE_H
#define GRADLET_STORE_H

#include "gradlet_saver.h"

GRADLET_HELPER gradlet_save_step gradlet_save_measure, gradlet_save_search, gradlet_save_check,
    gradlet_save_found_newest, gradlet_save_found_ours, gradlet_save_found_before, gradlet_save_found_theirs,
    gradlet_save_look_behind, gradlet_save_claim, gradlet_save_read_claim, gradlet_save_find_start, gradlet_save_place,
    gradlet_save_erase_head, gradlet_save_fill, gradlet_save_program, gradlet_save_read_back, gradlet_save_clear_header,
    gradlet_save_commit, gradlet_save_read_header, gradlet_save_written, gradlet_save_failed, gradlet_save_sweep,
    gradlet_save_wipe, gradlet_save_confirm;

GRADLET_HELPER void gradlet_span_set(gradlet_span *span, const gradlet_record *record) {
    memset(span, 0, sizeof *span);
    if (!record->length) return;
    span->from[0] = record->offset, span->to[0] = record->offset + record->head;
    if (record->head == record->length) return;
    span->from[1] = record->offset - record->back, span->to[1] = span->from[1] + (record->length - record->head);
}

/* Whether erasing the units from `from` to `to` would cost a record that is spared. */
GRADLET_HELPER int gradlet_save_collides(const gradlet_saver *saver, uint32_t from, uint32_t to) {
    const gradlet_span *const spans[3] = {&saver->kept, &saver->theirs, &saver->newest};
    to = gradlet_whole_units(to, saver->store.unit);
    for (int i = 0; i < 6; i++) {
        if (spans[i / 2]->from[i % 2] < to && from < spans[i / 2]->to[i % 2]) return 1;
    }
    return 0;
}

GRADLET_INLINE uint32_t gradlet_save_body(const gradlet_saver *saver) {
    return gradlet_whole_units(GRADLET_HEADER_BYTES, saver->store.flash->program_size);
}

/* How many of `count` bytes one program at `offset` may take: up to the end of the page or the unit. */
GRADLET_HELPER uint32_t gradlet_save_page(const gradlet_saver *saver, uint32_t offset, uint32_t count) {
    const uint32_t size = saver->store.flash->program_size, inside = offset % saver->store.unit;
    const uint32_t page = size > GRADLET_STORE_PAGE_BYTES ? size : GRADLET_STORE_PAGE_BYTES / size * size;
    return gradlet_fewer(gradlet_fewer(page - inside % page, saver->store.unit - inside), count);
}

GRADLET_HELPER void gradlet_save_end(gradlet_saver *saver, gradlet_status status) {
    saver->status = (uint8_t)status, saver->next = NULL;
}

/* Starts a step whose task counts from zero. */
GRADLET_HELPER void gradlet_save_turn_to(gradlet_saver *saver, gradlet_save_step *next) {
    memset(&saver->task, 0, sizeof saver->task);
    saver->next = next;
}

/* An erase or a program ends a slice. With `count` of 0, this erases. */
GRADLET_HELPER int gradlet_save_change(gradlet_saver *saver, uint32_t offset, uint32_t count) {
    const gradlet_flash *flash = saver->store.flash;
    saver->budget = 0;
    return !(count ? flash->program(flash->context, offset, saver->store.buffer, count)
                   : flash->erase(flash->context, offset));
}

/* If `offset` starts a unit that is not yet erased, erases some of it and returns 1. */
GRADLET_HELPER int gradlet_save_erases(gradlet_saver *saver, uint32_t offset, gradlet_save_step *on_failure) {
    uint32_t *erased = &saver->task.write.handled;
    if (offset % saver->store.unit || *erased == saver->store.unit) return 0;
    if (!gradlet_save_change(saver, offset + *erased, 0)) saver->next = on_failure;
    *erased += saver->store.flash->erase_size;
    return 1;
}

/* ---- What the region holds ---- */

/* Steps from the store's record to the next older whole one of `whose`; for anyone's, to the next header. */
GRADLET_HELPER void gradlet_save_seek(gradlet_saver *saver, int whose, gradlet_save_step *then) {
    gradlet_search_begin(&saver->task.search, &saver->store.record, whose);
    saver->next = gradlet_save_search, saver->then = then;
}

GRADLET_HELPER void gradlet_save_seek_newest(gradlet_saver *saver, int whose, gradlet_save_step *then) {
    saver->store.record.length = 0;
    gradlet_save_seek(saver, whose, then);
}

GRADLET_HELPER void gradlet_save_survey(gradlet_saver *saver) {
    saver->store.failed_reads = 0, saver->is_newest_whole = 0, saver->status = GRADLET_NO_SPACE;
    gradlet_save_seek_newest(saver, GRADLET_ANYONES, gradlet_save_found_newest);
}

GRADLET_INLINE int gradlet_save_repeats(const gradlet_saver *saver, const gradlet_record *record) {
    return record->length && record->crc == saver->crc && record->size == saver->size;
}

GRADLET_HELPER void gradlet_save_measure(gradlet_saver *saver) {
    gradlet_store *store = &saver->store;
    store->used = 0, store->filled = GRADLET_STORE_BUFFER_BYTES;
    if (saver->writer(saver, saver->source, saver->task.write.piece)) {
        saver->size += store->used;
        return;
    }
    saver->crc = store->crc;
    saver->length = gradlet_save_body(saver) + gradlet_whole_units(saver->size, store->flash->program_size);
    if (gradlet_whole_units(saver->length, store->unit) > store->ring / 2) gradlet_save_end(saver, GRADLET_NO_SPACE);
    else gradlet_save_survey(saver);
}

GRADLET_HELPER void gradlet_save_search(gradlet_saver *saver) {
    gradlet_record *record = &saver->store.record;
    if (gradlet_search_step(&saver->store, &saver->task.search, record)) return;
    const int matters = record->length && saver->task.search.whose != GRADLET_ANYONES &&
                        (saver->then != gradlet_save_found_before || gradlet_save_repeats(saver, record));
    gradlet_save_turn_to(saver, matters ? gradlet_save_check : saver->then);
}

GRADLET_HELPER void gradlet_save_check(gradlet_saver *saver) {
    const gradlet_record *record = &saver->store.record;
    const gradlet_status status = gradlet_check_step(&saver->store, &saver->task.check, record,
                                                     gradlet_save_afford(saver, record->length, GRADLET_BYTE_CYCLES));
    if (status == GRADLET_AGAIN) return;
    if (status == GRADLET_OK) {
        saver->is_newest_whole |= record->offset == saver->newest.from[0];
        saver->next = saver->then;
    } else if (saver->then == gradlet_save_written) {
        saver->next = gradlet_save_failed;
    } else {
        gradlet_save_seek(saver, record->is_ours, saver->then);
    }
}

GRADLET_HELPER void gradlet_save_found_newest(gradlet_saver *saver) {
    const gradlet_store *store = &saver->store;
    const gradlet_record *record = &store->record;
    gradlet_span_set(&saver->newest, record);
    saver->is_appending = 0;
    if (record->length) {
        saver->sequence = record->sequence, saver->index = gradlet_record_index(record);
        saver->is_newest_ours = (uint8_t)record->is_ours;
        saver->start = gradlet_store_behind(store, record);
        /* Number 1 may be a file, behind which a debugger has programmed padding that looks erased. */
        saver->is_appending = record->sequence > 1 && saver->start % store->unit && record->length <= store->unit / 2 &&
                              record->head == record->length && record->body == gradlet_save_body(saver) &&
                              record->length % store->flash->program_size == 0;
    } else {
        saver->sequence = store->unit > store->slot && saver->length <= store->unit / 2;
    }
    gradlet_save_seek_newest(saver, GRADLET_OURS, gradlet_save_found_ours);
}

GRADLET_HELPER void gradlet_save_found_ours(gradlet_saver *saver) {
    const gradlet_record *record = &saver->store.record;
    gradlet_span_set(&saver->kept, record);
    if (record->length && !gradlet_save_repeats(saver, record)) {
        gradlet_save_seek(saver, GRADLET_OURS, gradlet_save_found_before);
    } else {
        gradlet_save_seek_newest(saver, GRADLET_THEIRS, gradlet_save_found_theirs);
    }
}

/* After a rollback the record before holds just what is being saved. Keeping that one instead means that a cut cannot
 * leave only the checkpoint that was rejected. */
GRADLET_HELPER void gradlet_save_found_before(gradlet_saver *saver) {
    if (gradlet_save_repeats(saver, &saver->store.record)) gradlet_span_set(&saver->kept, &saver->store.record);
    gradlet_save_seek_newest(saver, GRADLET_THEIRS, gradlet_save_found_theirs);
}

GRADLET_HELPER void gradlet_save_found_theirs(gradlet_saver *saver) {
    gradlet_span_set(&saver->theirs, &saver->store.record);
    saver->saw_unreadable = saver->store.failed_reads != 0;
    saver->moved = 0;
    /* A broken record may be what a torn erase left, and then the cells behind it only look erased. */
    saver->is_appending &= saver->is_newest_whole;
    gradlet_save_turn_to(saver, saver->is_appending ? gradlet_save_look_behind : gradlet_save_find_start);
}

/* ---- Where the new record goes ---- */

GRADLET_HELPER void gradlet_save_write_at(gradlet_saver *saver, uint32_t offset) {
    gradlet_store *store = &saver->store;
    gradlet_record *record = &store->record;
    record->offset = offset, record->sequence = ++saver->sequence;
    record->length = saver->length, record->body = gradlet_save_body(saver);
    record->size = saver->size, record->crc = saver->crc;
    record->head = gradlet_fewer(record->length, store->ring - offset);
    record->back = saver->is_appending ? saver->index + 1 : record->head < record->length ? offset : 0;
    store->reads = store->position = 0;
    gradlet_save_turn_to(saver, record->sequence ? gradlet_save_erase_head : gradlet_save_failed);
}

/* Reads on through the `size` bytes behind the newest record. Returns 1 once all have proved to be `expected`. */
GRADLET_HELPER int gradlet_save_finds_only(gradlet_saver *saver, uint32_t size, int expects_first) {
    gradlet_store *store = &saver->store;
    uint32_t *done = &saver->task.write.handled;
    const uint32_t count = gradlet_save_afford(saver, size - *done, GRADLET_BYTE_CYCLES);
    int is_same = gradlet_store_read(store, saver->newest.to[0] + *done, count);
    if (expects_first && !*done) saver->expected = store->buffer[0];
    for (uint32_t i = 0; is_same && i < count; i++) is_same = store->buffer[i] == saver->expected;
    if (!is_same) saver->next = gradlet_save_find_start;
    *done += count;
    return is_same && *done == size;
}

GRADLET_INLINE uint32_t gradlet_save_room(const gradlet_saver *saver) {
    return saver->store.unit - saver->start % saver->store.unit;
}

/* Cells that cannot be read, or that differ, may have been touched. */
GRADLET_HELPER void gradlet_save_look_behind(gradlet_saver *saver) {
    const uint32_t end = saver->start + gradlet_fewer(saver->length, gradlet_save_room(saver));
    if (gradlet_save_finds_only(saver, end - saver->newest.to[0], 1)) gradlet_save_turn_to(saver, gradlet_save_claim);
}

GRADLET_INLINE uint32_t gradlet_save_claim_bytes(const gradlet_saver *saver) {
    return gradlet_save_page(saver, saver->newest.to[0], gradlet_save_body(saver));
}

/* A cut can touch cells without changing what they read as. So a save touches the rest of a unit only once its own
 * claim shows there. If the record does not fit, the claim closes the unit, whose erase might later be torn. */
GRADLET_HELPER void gradlet_save_claim(gradlet_saver *saver) {
    const uint32_t count = gradlet_save_claim_bytes(saver);
    saver->expected = (uint8_t)~saver->expected;
    memset(saver->store.buffer, saver->expected, count);
    const int is_made = gradlet_save_change(saver, saver->newest.to[0], count);
    const int fits = saver->length <= gradlet_save_room(saver);
    saver->next = is_made && fits ? gradlet_save_read_claim : gradlet_save_find_start;
}

GRADLET_HELPER void gradlet_save_read_claim(gradlet_saver *saver) {
    if (gradlet_save_finds_only(saver, gradlet_save_claim_bytes(saver), 0)) gradlet_save_write_at(saver, saver->start);
}

/* The unit to try first: behind the newest record, and clear of unreadable units, which may hide a newer one. */
GRADLET_HELPER void gradlet_save_find_start(gradlet_saver *saver) {
    gradlet_store *store = &saver->store;
    gradlet_span *newest = &saver->newest;
    const uint32_t units = gradlet_whole_units(saver->length, store->unit);
    const int is_looking = saver->saw_unreadable && saver->moved < store->ring;
    if (newest->to[0]) {
        const uint32_t length = newest->to[0] - newest->from[0] + newest->to[1] - newest->from[1];
        const uint32_t behind = gradlet_whole_units(newest->to[1] ? newest->to[1] : newest->to[0], store->unit);
        saver->start = (behind + saver->moved) % store->ring;
        if (is_looking && !gradlet_store_probe(store, saver->start)) {
            saver->moved += length > units ? gradlet_whole_units(length, store->unit) : units;
            return;
        }
    } else if (is_looking && gradlet_store_probe(store, saver->moved)) {
        saver->moved += store->unit;
        return;
    } else {
        saver->start = is_looking ? (saver->moved + store->ring - units) % store->ring : 0;
    }
    if (!memcmp(newest, &saver->kept, sizeof *newest) || !memcmp(newest, &saver->theirs, sizeof *newest)) {
        memset(newest, 0, sizeof *newest);
    }
    saver->is_appending = 0, saver->moved = 0, saver->next = gradlet_save_place;
}

/* Goes round the ring until the record sticks. Each further lap spares one record less, but always the kept one. */
GRADLET_HELPER void gradlet_save_place(gradlet_saver *saver) {
    const uint32_t ring = saver->store.ring, offset = (saver->start + saver->moved) % ring;
    const uint32_t head = gradlet_fewer(saver->length, ring - offset);
    if (saver->moved >= ring) {
        const int keeps_newest = !saver->newest.to[0] || (saver->is_newest_ours && saver->theirs.to[0]);
        gradlet_span *least = keeps_newest ? &saver->theirs : &saver->newest;
        if (!least->to[0]) saver->next = NULL;
        memset(least, 0, sizeof *least);
        saver->moved = 0;
    } else if (gradlet_save_collides(saver, offset, offset + head) ||
               gradlet_save_collides(saver, 0, saver->length - head)) {
        saver->moved += saver->store.unit;
    } else {
        gradlet_save_write_at(saver, offset);
    }
}

/* ---- Writing it. On a failure, the store's `position` is where it went wrong. ---- */

GRADLET_HELPER void gradlet_save_next_page(gradlet_saver *saver, uint32_t position) {
    gradlet_store *store = &saver->store;
    const uint32_t offset = gradlet_record_address(&store->record, position);
    store->filled = gradlet_save_page(saver, offset, saver->length - position);
    store->position = store->filled ? position : 0;
    store->used = store->crc = saver->task.write.handled = 0;
    saver->next = store->filled ? gradlet_save_fill : gradlet_save_clear_header;
}

GRADLET_HELPER void gradlet_save_erase_head(gradlet_saver *saver) {
    const gradlet_record *record = &saver->store.record;
    if (!gradlet_save_erases(saver, record->offset, gradlet_save_failed)) gradlet_save_next_page(saver, record->body);
}

GRADLET_HELPER void gradlet_save_fill(gradlet_saver *saver) {
    const gradlet_store *store = &saver->store;
    if (!saver->writer(saver, saver->source, saver->task.write.piece)) {
        gradlet_put_bytes(saver, NULL, saver->task.write.done + store->filled - store->used);
    }
    if (store->used == store->filled) saver->next = gradlet_save_program;
}

/* Units are erased only as they are reached, so that a failure destroys the least. */
GRADLET_HELPER void gradlet_save_program(gradlet_saver *saver) {
    gradlet_store *store = &saver->store;
    const uint32_t offset = gradlet_record_address(&store->record, store->position);
    if (gradlet_save_erases(saver, offset, gradlet_save_failed)) return;
    saver->task.write.handled = saver->task.write.crc = 0;
    const int is_read =
        gradlet_save_change(saver, offset, store->filled) && gradlet_store_read(store, offset, store->filled);
    saver->next = is_read ? gradlet_save_read_back : gradlet_save_failed;
}

/* Worn cells fail silently. */
GRADLET_HELPER void gradlet_save_read_back(gradlet_saver *saver) {
    gradlet_store *store = &saver->store;
    uint32_t *done = &saver->task.write.handled, *crc = &saver->task.write.crc;
    const uint32_t count = gradlet_save_afford(saver, store->filled - *done, GRADLET_BYTE_CYCLES);
    *crc = gradlet_crc(*crc, store->buffer + *done, count), *done += count;
    if (*done < store->filled) return;
    if (*crc == store->crc) gradlet_save_next_page(saver, store->position + store->filled);
    else saver->next = gradlet_save_failed;
}

GRADLET_HELPER void gradlet_save_clear_header(gradlet_saver *saver) {
    memset(saver->store.buffer, 0, saver->store.record.body);
    saver->next = gradlet_save_commit;
}

GRADLET_HELPER void gradlet_save_commit(gradlet_saver *saver) {
    const gradlet_record *record = &saver->store.record;
    uint8_t *bytes = saver->store.buffer;
    gradlet_pack_word(bytes, GRADLET_RECORD_MAGIC);
    gradlet_pack_word(bytes + 4, GRADLET_RECORD_FORMAT);
    gradlet_pack_word(bytes + 8, record->sequence);
    gradlet_pack_word(bytes + 12, record->length);
    gradlet_pack_word(bytes + 16, record->body);
    gradlet_pack_word(bytes + 20, record->size);
    gradlet_pack_word(bytes + 24, record->head);
    gradlet_pack_word(bytes + 28, record->back);
    memcpy(bytes + 32, saver->store.identity, GRADLET_IDENTITY_BYTES);
    gradlet_pack_word(bytes + 48, record->crc);
    gradlet_pack_word(bytes + 52, saver->task.write.crc = gradlet_crc(0, bytes, 52));
    const int is_made = gradlet_save_change(saver, record->offset, record->body);
    saver->next = is_made ? gradlet_save_read_header : gradlet_save_failed;
}

GRADLET_HELPER void gradlet_save_read_header(gradlet_saver *saver) {
    gradlet_store *store = &saver->store;
    const uint32_t crc = saver->task.write.crc;
    const int is_same = gradlet_store_read(store, store->record.offset, GRADLET_HEADER_BYTES) &&
                        gradlet_crc(0, store->buffer, 52) == crc && gradlet_unpack_word(store->buffer + 52) == crc;
    saver->then = gradlet_save_written;
    gradlet_save_turn_to(saver, is_same ? gradlet_save_check : gradlet_save_failed);
}

GRADLET_HELPER void gradlet_save_failed(gradlet_saver *saver) {
    gradlet_store *store = &saver->store;
    gradlet_save_end(saver, GRADLET_FLASH_ERROR);
    /* If reading is what is broken, going on would erase one good record after another. */
    if (!saver->sequence || (saver->kept.to[0] ? !gradlet_store_probe(store, saver->kept.from[0])
                                               : saver->saw_unreadable && !store->reads && store->position))
        return;
    if (!saver->is_appending) saver->moved += (store->position / store->unit + 1) * store->unit;
    saver->next = saver->is_appending ? gradlet_save_find_start : gradlet_save_place;
}

/* ---- Making sure that it is the newest ---- */

GRADLET_HELPER void gradlet_save_written(gradlet_saver *saver) {
    gradlet_span_set(&saver->newest, &saver->store.record);
    saver->moved = saver->saw_unreadable ? 0 : saver->store.ring;
    saver->next = gradlet_save_sweep;
}

/* Once the new record is safe, what is still unreadable is wiped, so that nothing can come back to outrank it. */
GRADLET_HELPER void gradlet_save_sweep(gradlet_saver *saver) {
    const uint32_t at = saver->moved;
    if (at >= saver->store.ring) {
        gradlet_save_seek_newest(saver, GRADLET_ANYONES, gradlet_save_confirm);
        return;
    }
    saver->start = at, saver->moved += saver->store.unit;
    if (!gradlet_save_collides(saver, at, at + 1) && !gradlet_store_probe(&saver->store, at)) {
        gradlet_save_turn_to(saver, gradlet_save_wipe);
    }
}

/* The zeros make the unit readable on flash that cannot read what is erased. */
GRADLET_HELPER void gradlet_save_wipe(gradlet_saver *saver) {
    if (gradlet_save_erases(saver, saver->start, gradlet_save_sweep)) return;
    memset(saver->store.buffer, 0, gradlet_save_body(saver));
    (void)gradlet_save_change(saver, saver->start, gradlet_save_body(saver));
    saver->next = gradlet_save_sweep;
}

/* A record that was unreadable at first may be back, with a higher number: then save again. */
GRADLET_HELPER void gradlet_save_confirm(gradlet_saver *saver) {
    const gradlet_record *record = &saver->store.record;
    if (record->length && record->offset == saver->newest.from[0]) gradlet_save_end(saver, GRADLET_OK);
    else if (++saver->tries == GRADLET_STORE_TRIES) gradlet_save_end(saver, GRADLET_FLASH_ERROR);
    else gradlet_save_survey(saver);
}

/* The arguments are gradlet_store_open's, and then what to write. */
GRADLET_INLINE gradlet_status gradlet_save_open(gradlet_saver *saver, const gradlet_flash *flash,
                                                const uint8_t *identity, void *buffer, gradlet_writer *writer,
                                                const void *source) {
    memset(saver, 0, sizeof *saver);
    saver->writer = writer, saver->source = source, saver->next = gradlet_save_measure;
    if (flash && (!flash->program || !flash->erase)) return GRADLET_BAD_ARGUMENT;
    return gradlet_store_open(&saver->store, flash, identity, buffer);
}

/* Takes as many steps as fit in `cycles`, and at least one. Returns GRADLET_AGAIN until the save has ended. */
GRADLET_INLINE gradlet_status gradlet_save_slice(gradlet_saver *saver, uint32_t cycles) {
    saver->budget = cycles;
    do {
        saver->budget -= gradlet_fewer(saver->budget, GRADLET_SAVE_STEP_CYCLES);
        saver->next(saver);
    } while (saver->next && saver->budget >= GRADLET_SAVE_STEP_CYCLES);
    return saver->next ? (gradlet_status)GRADLET_AGAIN : saver->status;
}

GRADLET_INLINE gradlet_status gradlet_save_all(gradlet_saver *saver) {
    gradlet_status status;
    while ((status = gradlet_save_slice(saver, UINT32_MAX)) == GRADLET_AGAIN) continue;
    return status;
}

#endif
