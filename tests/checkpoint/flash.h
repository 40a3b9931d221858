/* A flash that does all that real ones do wrong, and stops the program if it is misused. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gradlet.h"

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))
#define CAPACITY (3 * 128 * 1024u)
#define MOST_UNITS 8192u
#define LINE 32u /* of the cache */

/* Cells that are TORN may fail to read. The last two read well, but must not be programmed, unless by the same claim. */
enum { BLANK, WRITTEN, TORN, WEAK, WEAK_CLAIM };
/* A cut that is UNSEEN leaves a program without a trace, and an erase looking done, wholly or from some place on. */
enum { BEFORE, DURING, UNSEEN, AFTER };
enum { SOUND, STUCK, REFUSES_ERASE, REFUSES_PROGRAM, UNREADABLE };
enum { NO_CACHE, INVALIDATED, STALE_AFTER_PROGRAM };

typedef struct {
    uint8_t bytes[CAPACITY], marks[CAPACITY];
} Cells;

typedef struct {
    gradlet_flash port;
    uint8_t erased;
    int torn_reads_fail, blank_reads_fail, cache;
    long writes, cut_at; /* erases and programs so far; the one that loses power, or 0 */
    int cut_when;
    long reads, outage_from, outage_to; /* reads in this range of counts fail, or garble */
    int outage_garbles;
    uint32_t hidden_from, hidden_to; /* reads of these offsets fail */
    long repeated_claims;
    uint8_t faults[MOST_UNITS];
    int erases[MOST_UNITS];
    jmp_buf power_cut;
    uint8_t is_cached[CAPACITY / LINE];
    uint8_t cached[CAPACITY];
    Cells cells;
} Region;

static Region regions[2], *region = regions;
#define sim (*region)

static void fail(const char *condition, const char *file, int line) {
    printf("%s:%d: %s (size %lu, erase %lu, program %lu, erased %d, read faults %d %d, cut %ld/%d, outage %ld-%ld)\n", file, line,
           condition, (unsigned long)sim.port.size, (unsigned long)sim.port.erase_size, (unsigned long)sim.port.program_size, sim.erased,
           sim.torn_reads_fail, sim.blank_reads_fail, sim.cut_at, sim.cut_when, sim.outage_from, sim.outage_to);
    exit(1);
}

static uint8_t noise(void) {
    static uint32_t seed = 1;
    return (uint8_t)((seed = seed * 1664525u + 1013904223u) >> 24);
}

static void check_range(void *context, uint32_t offset, uint32_t size) {
    CHECK(context == &sim && size && offset < sim.port.size && size <= sim.port.size - offset);
}

static int is_all(const uint8_t *bytes, uint32_t size, int value) { return bytes[0] == value && !memcmp(bytes, bytes + 1, size - 1); }

static void read_cached(uint32_t offset, void *data, uint32_t size) {
    for (uint32_t line = offset / LINE; line * LINE < offset + size; line++) {
        if (!sim.is_cached[line]) memcpy(sim.cached + line * LINE, sim.cells.bytes + line * LINE, LINE);
        sim.is_cached[line] = 1;
    }
    memcpy(data, sim.cached + offset, size);
}

static void invalidate(uint32_t offset, uint32_t size) { memset(sim.is_cached + offset / LINE, 0, (offset + size + LINE - 1) / LINE - offset / LINE); }

static int sim_read(void *context, uint32_t offset, void *data, uint32_t size) {
    const int is_out = ++sim.reads >= sim.outage_from && sim.reads < sim.outage_to;
    check_range(context, offset, size);
    CHECK(size <= 512);
    memset(data, 0xA5, size);
    if ((is_out && !sim.outage_garbles) || (offset < sim.hidden_to && offset + size > sim.hidden_from)) return -1;
    if (sim.faults[offset / sim.port.erase_size] == UNREADABLE) return -1;
    if (sim.torn_reads_fail && memchr(sim.cells.marks + offset, TORN, size)) return 1;
    if (sim.blank_reads_fail && memchr(sim.cells.marks + offset, BLANK, size)) return 1;
    if (sim.cache) read_cached(offset, data, size);
    else memcpy(data, sim.cells.bytes + offset, size);
    if (is_out) ((uint8_t *)data)[size / 2] ^= 0x10;
    return 0;
}

/* Moves cells towards new values: all the way, or by random bits if power fails meanwhile. */
static void change(uint32_t at, const uint8_t *data, uint32_t size, uint8_t mark) {
    uint8_t *bytes = sim.cells.bytes + at, *marks = sim.cells.marks + at;
    const int is_cut = ++sim.writes == sim.cut_at;
    if (!is_cut || sim.cut_when == AFTER) {
        if (data) memcpy(bytes, data, size);
        else memset(bytes, sim.erased, size);
        memset(marks, mark, size);
    } else if (sim.cut_when != BEFORE) {
        /* A tear may spare a prefix, such as a header, or finish one. */
        uint32_t edge = (uint32_t)(noise() << 16 | noise() << 8 | noise()) % size;
        const int style = noise() % 3;
        for (uint32_t i = 0; sim.cut_when == DURING && i < size; i++) {
            const uint8_t moved = i < edge && style ? (style == 1 ? 0xFF : 0) : noise();
            bytes[i] ^= (bytes[i] ^ (data ? data[i] : sim.erased)) & moved;
            if (data || i >= edge || style != 2) marks[i] = TORN;
        }
        if (sim.cut_when == UNSEEN) {
            if (data || style) edge = 0;
            if (!data) memset(bytes + edge, sim.erased, size - edge);
            memset(marks + edge, WEAK, size - edge);
        }
        if (data && is_all(data, size, sim.erased ^ 0xFF) && is_all(bytes, size, sim.erased)) memset(marks, WEAK_CLAIM, size);
    }
    if (is_cut || !data || sim.cache != STALE_AFTER_PROGRAM) invalidate(is_cut ? 0 : at, is_cut ? sim.port.size : size);
    if (is_cut) longjmp(sim.power_cut, 1);
}

static int sim_program(void *context, uint32_t offset, const void *data, uint32_t size) {
    const uint32_t unit = sim.port.program_size, fault = sim.faults[offset / sim.port.erase_size];
    check_range(context, offset, size);
    CHECK(offset % unit == 0 && size % unit == 0 && (uintptr_t)data % 4 == 0);
    CHECK(unit > 256 || 256 % unit || sim.port.erase_size % 256 || offset / 256 == (offset + size - 1) / 256);
    if (!is_all(sim.cells.marks + offset, size, BLANK)) {
        /* Refused, spoilt or taken, as different parts would. */
        const int outcome = (int)(sim.repeated_claims++ % 3);
        CHECK(is_all((const uint8_t *)data, size, sim.erased ^ 0xFF));
        CHECK(is_all(sim.cells.marks + offset, size, WEAK_CLAIM) || sim.cache == STALE_AFTER_PROGRAM);
        if (outcome == 0) return 1;
        change(offset, (const uint8_t *)data, size, outcome == 1 ? TORN : WRITTEN);
        return 0;
    }
    if (fault == REFUSES_PROGRAM) return 1;
    change(offset, (const uint8_t *)data, size, WRITTEN);
    if (fault == STUCK) memset(sim.cells.bytes + offset, sim.erased, size);
    if (fault == STUCK && is_all((const uint8_t *)data, size, sim.erased ^ 0xFF)) memset(sim.cells.marks + offset, WEAK_CLAIM, size);
    return 0;
}

static int sim_erase(void *context, uint32_t offset) {
    check_range(context, offset, sim.port.erase_size);
    CHECK(offset % sim.port.erase_size == 0);
    if (sim.faults[offset / sim.port.erase_size] == REFUSES_ERASE) return 1;
    sim.erases[offset / sim.port.erase_size]++;
    change(offset, NULL, sim.port.erase_size, BLANK);
    return 0;
}

/* Up to 4 KiB behind the region are erased too, for it to grow into. */
static void sim_reset(uint32_t size, uint32_t erase_size, uint32_t program_size, uint8_t erased, int read_faults) {
    const gradlet_flash port = {&sim, sim_read, sim_program, sim_erase, size, erase_size, program_size};
    const uint32_t used = size + 4096 < CAPACITY ? size + 4096 : CAPACITY;
    CHECK(size <= CAPACITY && size / erase_size <= MOST_UNITS);
    memset(&sim, 0, offsetof(Region, cached));
    sim.port = port, sim.erased = erased, sim.torn_reads_fail = read_faults > 0, sim.blank_reads_fail = read_faults > 1;
    memset(sim.cells.bytes, erased, used);
    memset(sim.cells.marks, BLANK, used);
}

/* As a reboot does, it empties the cache. */
static void copy_cells(Cells *to, const Cells *from) {
    memcpy(to->bytes, from->bytes, sim.port.size);
    memcpy(to->marks, from->marks, sim.port.size);
    invalidate(0, sim.port.size);
}

static long total_erases(void) {
    long total = 0;
    for (uint32_t unit = 0; unit < sim.port.size / sim.port.erase_size; unit++) total += sim.erases[unit];
    return total;
}
