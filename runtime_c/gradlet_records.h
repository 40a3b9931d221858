/* SPDX-License-Identifier: MIT */
/* Records of tagged sections in a region of raw flash, and how to read them. It knows nothing of models.
 *
 * The region is a ring of erase units. A record starts at any unit, takes as many as it needs and may wrap round the
 * end, so that records of different sizes never strand the free space between them. A small one may also follow another
 * in its unit. Its header is programmed last and commits it. gradlet's docs/checkpoint-format.md gives the bytes. */
#ifndef GRADLET_RECORDS_H
#define GRADLET_RECORDS_H

#include "gradlet.h"
#include "gradlet_port.h"

#define GRADLET_TAG(a, b, c, d) ((uint32_t)(a) | (uint32_t)(b) << 8 | (uint32_t)(c) << 16 | (uint32_t)(d) << 24)
#define GRADLET_RECORD_MAGIC GRADLET_TAG('G', 'R', 'D', 'L')
#define GRADLET_RECORD_FORMAT 1u
#define GRADLET_HEADER_BYTES 56u
#define GRADLET_IDENTITY_BYTES 16u
#define GRADLET_STORE_BUFFER_BYTES 512u /* the largest program unit */
#define GRADLET_STORE_PAGE_BYTES 256u   /* serial flash cannot program across such a boundary */
#define GRADLET_STORE_SLOT_BYTES 512u   /* headers lie at multiples of this within an erase unit */
#define GRADLET_STORE_TRIES 3

typedef struct {
    uint32_t offset, sequence;
    uint32_t length;     /* with header and padding; 0 for no record */
    uint32_t body, size; /* where the sections start, and their bytes */
    uint32_t head, back; /* after `head` bytes it goes on at `offset - back`; see gradlet_record_index too */
    uint32_t crc;
    int is_ours;
} gradlet_record;

/* Lives for one call. Sections stream to and from `record` through the buffer. */
typedef struct {
    const gradlet_flash *flash;
    const uint8_t *identity, *former_identity; /* the second is read but never written, and may be NULL */
    uint8_t *buffer;
    uint32_t unit, ring, slot;
    uint32_t reads, failed_reads;
    gradlet_record record;
    uint32_t position, used, filled, crc;
    int failed;
} gradlet_store;

GRADLET_HELPER uint32_t gradlet_crc(uint32_t crc, const uint8_t *bytes, uint32_t count) {
    static const uint32_t nibbles[16] = {
        0x00000000u, 0x1DB71064u, 0x3B6E20C8u, 0x26D930ACu, 0x76DC4190u, 0x6B6B51F4u, 0x4DB26158u, 0x5005713Cu,
        0xEDB88320u, 0xF00F9344u, 0xD6D6A3E8u, 0xCB61B38Cu, 0x9B64C2B0u, 0x86D3D2D4u, 0xA00AE278u, 0xBDBDF21Cu,
    };
    for (crc = ~crc; count; count--) {
        crc ^= *bytes++;
        crc = crc >> 4 ^ nibbles[crc & 15];
        crc = crc >> 4 ^ nibbles[crc & 15];
    }
    return ~crc;
}

GRADLET_INLINE uint32_t gradlet_fewer(uint32_t a, uint32_t b) { return a < b ? a : b; }
GRADLET_INLINE uint32_t gradlet_whole_units(uint32_t bytes, uint32_t unit) { return (bytes + unit - 1) / unit * unit; }

/* Inlined, it has Clang spill a header's bytes one by one, where a save's stack is deepest. */
GRADLET_KERNEL uint32_t gradlet_unpack_word(const uint8_t *bytes) {
    return GRADLET_TAG(bytes[0], bytes[1], bytes[2], bytes[3]);
}

GRADLET_HELPER void gradlet_pack_word(uint8_t *bytes, uint32_t word) {
    for (int i = 0; i < 4; i++, word >>= 8) bytes[i] = (uint8_t)word;
}

/* `identity` tells the caller's records from others'. `buffer` holds GRADLET_STORE_BUFFER_BYTES. */
GRADLET_HELPER gradlet_status gradlet_store_open(gradlet_store *store, const gradlet_flash *flash,
                                                 const uint8_t *identity, void *buffer) {
    if (!flash || !flash->read || !flash->program_size || flash->program_size > GRADLET_STORE_BUFFER_BYTES ||
        !flash->erase_size || flash->erase_size % flash->program_size || (flash->size | flash->erase_size) >> 31) {
        return GRADLET_BAD_ARGUMENT;
    }
    memset(store, 0, sizeof *store);
    store->flash = flash, store->identity = identity, store->buffer = (uint8_t *)buffer;
    store->unit = gradlet_whole_units(GRADLET_HEADER_BYTES, flash->erase_size); /* tiny erase units go in groups */
    store->ring = flash->size / store->unit * store->unit;
    store->slot = gradlet_whole_units(GRADLET_STORE_SLOT_BYTES, flash->program_size);
    return GRADLET_OK;
}

GRADLET_HELPER int gradlet_store_read(gradlet_store *store, uint32_t offset, uint32_t count) {
    for (int i = 0; i < GRADLET_STORE_TRIES; i++) {
        if (store->flash->read(store->flash->context, offset, store->buffer, count)) continue;
        store->reads++;
        return 1;
    }
    store->failed_reads++;
    return 0;
}

GRADLET_INLINE uint32_t gradlet_record_address(const gradlet_record *record, uint32_t position) {
    return record->offset + position - (position < record->head ? 0 : record->head + record->back);
}

/* Fills the buffer with the record's bytes from `position`, up to `end` at most. Returns how many, or 0. */
GRADLET_HELPER uint32_t gradlet_store_fetch(gradlet_store *store, const gradlet_record *record, uint32_t position,
                                            uint32_t end) {
    const uint32_t count = gradlet_fewer((position < record->head ? gradlet_fewer(end, record->head) : end) - position,
                                         GRADLET_STORE_BUFFER_BYTES);
    return count && gradlet_store_read(store, gradlet_record_address(record, position), count) ? count : 0;
}

/* Whether a unit's start can be read. If so, the buffer holds its header, or a word that is not the magic one. */
GRADLET_HELPER int gradlet_store_probe(gradlet_store *store, uint32_t offset) {
    /* A record's last unit may have only one word programmed, and some flash cannot read what is erased. */
    if (!gradlet_store_read(store, offset, 4)) return 0;
    return gradlet_unpack_word(store->buffer) != GRADLET_RECORD_MAGIC ||
           gradlet_store_read(store, offset, GRADLET_HEADER_BYTES);
}

GRADLET_INLINE int gradlet_store_header(gradlet_store *store, uint32_t offset, gradlet_record *record) {
    const uint8_t *bytes = store->buffer;
    for (int looks = 0;; looks++) { /* twice, in case a read garbles */
        if (looks == 2 || !gradlet_store_probe(store, offset)) return 0;
        if (gradlet_unpack_word(bytes) == GRADLET_RECORD_MAGIC &&
            gradlet_crc(0, bytes, 52) == gradlet_unpack_word(bytes + 52))
            break;
    }
    record->offset = offset;
    record->sequence = gradlet_unpack_word(bytes + 8);
    record->length = gradlet_unpack_word(bytes + 12);
    record->body = gradlet_unpack_word(bytes + 16);
    record->size = gradlet_unpack_word(bytes + 20);
    record->head = gradlet_unpack_word(bytes + 24);
    record->back = gradlet_unpack_word(bytes + 28);
    record->crc = gradlet_unpack_word(bytes + 48);
    record->is_ours = gradlet_unpack_word(bytes + 4) == GRADLET_RECORD_FORMAT &&
                      (!memcmp(bytes + 32, store->identity, GRADLET_IDENTITY_BYTES) ||
                       (store->former_identity && !memcmp(bytes + 32, store->former_identity, GRADLET_IDENTITY_BYTES)));
    return record->body >= GRADLET_HEADER_BYTES && record->body <= record->length &&
           record->size <= record->length - record->body && record->head >= GRADLET_HEADER_BYTES &&
           record->head <= record->length && record->head <= store->ring - offset && record->back <= offset &&
           record->length - record->head <= record->back;
}

/* How many records lie before this one in its erase unit. */
GRADLET_INLINE uint32_t gradlet_record_index(const gradlet_record *record) {
    return record->head == record->length ? record->back : 0;
}

/* An erase unit is as new as its first record, so one that is started later outranks all of an earlier one's records,
 * even those that its writer could not see. */
typedef struct {
    uint32_t first, index, offset;
} gradlet_rank;

GRADLET_INLINE gradlet_rank gradlet_rank_of(const gradlet_record *record) {
    const gradlet_rank rank = {record->sequence - gradlet_record_index(record), gradlet_record_index(record),
                               record->offset};
    return rank;
}

GRADLET_INLINE int gradlet_outranks(gradlet_rank a, gradlet_rank b) {
    return a.first != b.first ? a.first > b.first : a.index != b.index ? a.index > b.index : a.offset < b.offset;
}

/* The first slot at or behind `offset`, or the start of the next erase unit. */
GRADLET_HELPER uint32_t gradlet_store_slot(const gradlet_store *store, uint32_t offset) {
    const uint32_t inside = offset % store->unit;
    return offset - inside + gradlet_fewer(gradlet_whole_units(inside, store->slot), store->unit);
}

/* Where a record would start that followed this one in its erase unit. A claim of `body` bytes lies between them. */
GRADLET_HELPER uint32_t gradlet_store_behind(const gradlet_store *store, const gradlet_record *record) {
    const uint32_t room = store->unit - record->offset % store->unit;
    const int fills = record->length >= room || record->body >= room - record->length;
    return gradlet_store_slot(store, record->offset + (fills ? room : record->length + record->body));
}

enum { GRADLET_THEIRS, GRADLET_OURS, GRADLET_ANYONES };

/* One pass over the region's headers, for the newest below a limit. */
typedef struct {
    gradlet_rank limit;
    uint32_t at;
    uint8_t whose, is_limited;
    uint8_t is_lost; /* behind damage or inside a large record, where blank bytes do not mean that nothing follows */
} gradlet_search;

/* Starts a search for what is older than `record`, or from no record for the newest. */
GRADLET_HELPER void gradlet_search_begin(gradlet_search *search, gradlet_record *record, int whose) {
    search->is_limited = record->length != 0;
    if (search->is_limited) search->limit = gradlet_rank_of(record);
    search->whose = (uint8_t)whose, search->at = 0;
    record->length = 0;
}

/* Looks at one place, and keeps the best so far in `record`. Returns 0 once there are no more. */
GRADLET_KERNEL int gradlet_search_step(gradlet_store *store, gradlet_search *search, gradlet_record *record) {
    const uint32_t at = search->at, failed_reads = store->failed_reads, room = store->unit - at % store->unit;
    const uint8_t *bytes = store->buffer;
    gradlet_record found;
    if (at >= store->ring) return 0;
    if (room == store->unit) search->is_lost = 0;
    if (room < GRADLET_HEADER_BYTES) {
        search->at += room;
    } else if (gradlet_store_header(store, at, &found)) {
        search->at = gradlet_store_behind(store, &found), search->is_lost = 0;
        if ((search->whose == GRADLET_ANYONES || search->whose == found.is_ours) &&
            (!search->is_limited || gradlet_outranks(search->limit, gradlet_rank_of(&found))) &&
            (!record->length || gradlet_outranks(gradlet_rank_of(&found), gradlet_rank_of(record))))
            *record = found;
    } else {
        search->is_lost |= store->failed_reads != failed_reads || gradlet_unpack_word(bytes) != bytes[0] * 0x01010101u;
        search->at = search->is_lost ? gradlet_store_slot(store, at + 1) : at + room;
    }
    return 1;
}

/* Steps to the next older header of `whose`, or from no record to the newest. */
GRADLET_HELPER int gradlet_store_older_of(gradlet_store *store, gradlet_record *record, int whose) {
    gradlet_search search;
    gradlet_search_begin(&search, record, whose);
    while (gradlet_search_step(store, &search, record)) continue;
    return record->length != 0;
}

GRADLET_INLINE int gradlet_store_older(gradlet_store *store, gradlet_record *record) {
    return gradlet_store_older_of(store, record, GRADLET_ANYONES);
}

/* One reading of a record. It starts as zeros. */
typedef struct {
    uint32_t done, crc;
    uint8_t padding, tries;
} gradlet_check;

/* Reads up to `most` more bytes. In the end it returns OK if the sections match their CRC and the padding is zero. */
GRADLET_HELPER gradlet_status gradlet_check_step(gradlet_store *store, gradlet_check *check,
                                                 const gradlet_record *record, uint32_t most) {
    const uint32_t position = GRADLET_HEADER_BYTES + check->done, last = record->body + record->size;
    const uint32_t end = position < record->body ? record->body : position < last ? last : record->length;
    if (position == end) {
        if (check->crc == record->crc && !check->padding) return GRADLET_OK;
        /* A read that garbles once must not condemn a record. */
        check->done = check->crc = check->padding = 0;
        return ++check->tries < GRADLET_STORE_TRIES ? GRADLET_AGAIN : GRADLET_FLASH_ERROR;
    }
    const uint32_t count = gradlet_store_fetch(store, record, position, position + gradlet_fewer(end - position, most));
    if (position >= record->body && position < last) check->crc = gradlet_crc(check->crc, store->buffer, count);
    else for (uint32_t i = 0; i < count; i++) check->padding |= store->buffer[i];
    check->done += count;
    return count ? GRADLET_AGAIN : GRADLET_FLASH_ERROR;
}

GRADLET_HELPER int gradlet_store_is_whole(gradlet_store *store, const gradlet_record *record) {
    gradlet_check check = {0, 0, 0, 0};
    gradlet_status status;
    do status = gradlet_check_step(store, &check, record, GRADLET_STORE_BUFFER_BYTES);
    while (status == GRADLET_AGAIN);
    return status == GRADLET_OK;
}

/* Makes our newest whole record but `skip` the one to get from, whatever another firmware has saved since. */
GRADLET_HELPER gradlet_status gradlet_store_find(gradlet_store *store, uint32_t skip) {
    gradlet_status nothing = GRADLET_NO_CHECKPOINT;
    uint32_t whole = 0;
    store->record.length = 0;
    while (gradlet_store_older_of(store, &store->record, GRADLET_OURS)) {
        store->failed_reads = 0;
        if (!gradlet_store_is_whole(store, &store->record)) {
            if (store->failed_reads) nothing = GRADLET_FLASH_ERROR;
        } else if (whole++ == skip) {
            return GRADLET_OK;
        }
    }
    if (whole || nothing == GRADLET_FLASH_ERROR) return nothing;
    while (gradlet_store_older_of(store, &store->record, GRADLET_THEIRS)) {
        store->failed_reads = 0;
        if (gradlet_store_is_whole(store, &store->record)) return GRADLET_WRONG_MODEL;
        if (store->failed_reads) nothing = GRADLET_FLASH_ERROR;
    }
    return nothing;
}

/* Goes to the record's first section. */
GRADLET_HELPER void gradlet_store_rewind(gradlet_store *store) {
    store->position = store->record.body;
    store->used = store->filled = store->crc = 0;
    store->failed = 0;
}

/* Bytes of sections not yet got; 0 after a failure. */
GRADLET_HELPER uint32_t gradlet_store_left(const gradlet_store *store) {
    return store->failed ? 0 : store->record.body + store->record.size - store->position + store->filled - store->used;
}

/* With NULL it skips. A failure shows in gradlet_store_got_all. */
GRADLET_HELPER void gradlet_store_get(gradlet_store *store, void *data, uint32_t count) {
    for (uint32_t done = 0; done < count && !store->failed;) {
        if (store->used == store->filled) {
            store->filled =
                gradlet_store_fetch(store, &store->record, store->position, store->record.body + store->record.size);
            store->crc = gradlet_crc(store->crc, store->buffer, store->filled);
            store->position += store->filled, store->used = 0;
            store->failed = !store->filled;
        }
        const uint32_t part = gradlet_fewer(count - done, store->filled - store->used);
        if (data) memcpy((uint8_t *)data + done, store->buffer + store->used, part);
        store->used += part, done += part;
    }
}

GRADLET_HELPER uint32_t gradlet_store_get_word(gradlet_store *store) {
    uint8_t bytes[4] = {0};
    if (store->filled - store->used >= 4) {
        store->used += 4;
        return gradlet_unpack_word(store->buffer + store->used - 4);
    }
    gradlet_store_get(store, bytes, 4);
    return gradlet_unpack_word(bytes);
}

/* Whether every byte has been got, and was what was saved: flash may fail between one reading and the next. */
GRADLET_HELPER int gradlet_store_got_all(const gradlet_store *store) {
    return !store->failed && !gradlet_store_left(store) && store->crc == store->record.crc;
}

#endif
