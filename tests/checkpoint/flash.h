/* A flash that does all that real ones do wrong, and stops the program if it is misused. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gradlet.h"

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))
#define KEPT 4096u /* bytes of each erase unit that are modelled; no record of the tests reaches further */
#define CAPACITY (6 * KEPT)

enum { BLANK, WRITTEN, TORN };
enum { BEFORE, DURING, AFTER };
enum { SOUND, STUCK, REFUSES_ERASE, REFUSES_PROGRAM, UNREADABLE };

typedef struct {
    uint8_t bytes[CAPACITY], marks[CAPACITY];
} Cells;

static struct {
    gradlet_flash port;
    Cells cells;
    uint8_t erased;
    int torn_reads_fail, blank_reads_fail;
    long writes, cut_at; /* erases and programs so far; the one that loses power, or 0 */
    int cut_when;
    long reads, outage_from, outage_to; /* reads in this range of counts fail, or garble */
    int outage_garbles;
    uint32_t hidden_from, hidden_to; /* reads of these offsets fail */
    uint8_t faults[CAPACITY];        /* by erase unit */
    long erases[CAPACITY];
    jmp_buf power_cut;
} sim;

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

static uint32_t kept_bytes(void) { return sim.port.erase_size < KEPT ? sim.port.erase_size : KEPT; }

static uint32_t cell(uint32_t offset, uint32_t size) {
    const uint32_t unit = sim.port.erase_size;
    CHECK(size && offset < sim.port.size && size <= sim.port.size - offset);
    CHECK(unit <= KEPT || offset % unit + size <= KEPT);
    return offset / unit * kept_bytes() + offset % unit;
}

static int sim_read(void *context, uint32_t offset, void *data, uint32_t size) {
    const uint32_t at = cell(offset, size);
    const int is_out = ++sim.reads >= sim.outage_from && sim.reads < sim.outage_to;
    CHECK(context == &sim);
    memset(data, 0xA5, size);
    if ((is_out && !sim.outage_garbles) || (offset < sim.hidden_to && offset + size > sim.hidden_from)) return -1;
    if (sim.faults[offset / sim.port.erase_size] == UNREADABLE) return -1;
    if (sim.torn_reads_fail && memchr(sim.cells.marks + at, TORN, size)) return 1;
    if (sim.blank_reads_fail && memchr(sim.cells.marks + at, BLANK, size)) return 1;
    memcpy(data, sim.cells.bytes + at, size);
    if (is_out) ((uint8_t *)data)[size / 2] ^= 0x10;
    return 0;
}

/* Moves cells towards new values: all the way, or by random bits if power fails meanwhile. */
static void change(uint32_t at, const uint8_t *data, uint32_t size, uint8_t mark) {
    const int is_cut = ++sim.writes == sim.cut_at;
    if (is_cut && sim.cut_when == DURING) {
        /* A tear may spare a prefix, such as a header, or finish one. */
        const uint32_t edge = (uint32_t)(noise() << 8 | noise()) % size;
        const int style = noise() % 3;
        for (uint32_t i = 0; i < size; i++) {
            const uint8_t moved = i < edge && style ? (style == 1 ? 0xFF : 0) : noise();
            sim.cells.bytes[at + i] ^= (sim.cells.bytes[at + i] ^ (data ? data[i] : sim.erased)) & moved;
            if (data || i >= edge || style != 2) sim.cells.marks[at + i] = TORN;
        }
    } else if (!is_cut || sim.cut_when == AFTER) {
        if (data) memcpy(sim.cells.bytes + at, data, size);
        else memset(sim.cells.bytes + at, sim.erased, size);
        memset(sim.cells.marks + at, mark, size);
    }
    if (is_cut) longjmp(sim.power_cut, 1);
}

static int sim_program(void *context, uint32_t offset, const void *data, uint32_t size) {
    const uint32_t at = cell(offset, size), unit = sim.port.program_size, fault = sim.faults[offset / sim.port.erase_size];
    CHECK(context == &sim && offset % unit == 0 && size % unit == 0 && (uintptr_t)data % 4 == 0);
    CHECK(unit > 256 || 256 % unit || sim.port.erase_size % 256 || offset / 256 == (offset + size - 1) / 256);
    CHECK(!memchr(sim.cells.marks + at, WRITTEN, size) && !memchr(sim.cells.marks + at, TORN, size));
    if (fault == REFUSES_PROGRAM) return 1;
    change(at, (const uint8_t *)data, size, WRITTEN);
    if (fault == STUCK) memset(sim.cells.bytes + at, sim.erased, size);
    return 0;
}

static int sim_erase(void *context, uint32_t offset) {
    CHECK(context == &sim && offset % sim.port.erase_size == 0);
    if (sim.faults[offset / sim.port.erase_size] == REFUSES_ERASE) return 1;
    sim.erases[offset / sim.port.erase_size]++;
    change(cell(offset, 1), NULL, kept_bytes(), BLANK);
    return 0;
}

static void sim_reset(uint32_t size, uint32_t erase_size, uint32_t program_size, uint8_t erased, int read_faults) {
    const gradlet_flash port = {&sim, sim_read, sim_program, sim_erase, size, erase_size, program_size};
    memset(&sim, 0, sizeof sim);
    sim.port = port, sim.erased = erased, sim.torn_reads_fail = read_faults > 0, sim.blank_reads_fail = read_faults > 1;
    CHECK(size / erase_size * kept_bytes() <= CAPACITY);
    memset(sim.cells.bytes, erased, CAPACITY);
}

static void copy_cells(Cells *to, const Cells *from) {
    const uint32_t used = sim.port.size / sim.port.erase_size * kept_bytes();
    memcpy(to->bytes, from->bytes, used);
    memcpy(to->marks, from->marks, used);
}
