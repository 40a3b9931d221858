/* What lies under every vendor's mock: cells that tear when power fails, behind a cache that nothing updates but
 * writes. The program stops if they are misused. */
#pragma once
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(claim) ((claim) ? (void)0 : (printf("%s:%d: %s\n", __FILE__, __LINE__, #claim), exit(1)))
#define CAPACITY (2048u * 1024)
/* A port's memcpy from these addresses becomes chip_read. They fit in 32 bits, since the program is not relocatable. */
#define CHIP_BASE ((uint32_t)(uintptr_t)window)

enum { BLANK, WRITTEN, TORN };

typedef struct {
    uint32_t bank, number, offset, size;
} Unit;

static uint8_t window[CAPACITY] __attribute__((aligned(4096)));

static struct {
    uint32_t size, options, line; /* one read fetches a line */
    Unit units[1024];
    uint32_t unit_count;
    uint8_t cells[CAPACITY], marks[CAPACITY], cache[CAPACITY];
    uint32_t cached_in[CAPACITY / 8], age; /* a line is in the cache if it came in this age */
    uint32_t writable_from, writable_to;
    long writes, erases, cut_at_write, cut_at_erase;
    int is_worn; /* programming then changes nothing, and says nothing */
    jmp_buf power_cut;
} chip;

static uint32_t noise(void) {
    static uint32_t seed = 1;
    return (seed = seed * 1664525u + 1013904223u) >> 8;
}

static void chip_drop_cache(void) { chip.age++; }

/* Returns the offset of the first torn byte in the lines that it had to fetch, or -1. */
static long chip_read(uint32_t offset, void *data, uint32_t size) {
    long torn = -1;
    CHECK(offset < CAPACITY && size <= CAPACITY - offset);
    for (uint32_t at = offset - offset % chip.line; at < offset + size; at += chip.line) {
        if (chip.cached_in[at / 8] == chip.age) continue;
        const uint8_t *mark = memchr(chip.marks + at, TORN, chip.line);
        if (mark && torn < 0) torn = mark - chip.marks;
        memcpy(chip.cache + at, chip.cells + at, chip.line);
        chip.cached_in[at / 8] = chip.age;
    }
    memcpy(data, chip.cache + offset, size);
    return torn;
}

/* Without data, it erases. A cut comes before the change, in the middle of it, or after it. */
static void chip_change(uint32_t offset, const uint8_t *data, uint32_t size, int is_cut) {
    const uint32_t when = is_cut ? noise() % 4 : 3;
    CHECK(offset >= chip.writable_from && offset + size <= chip.writable_to);
    if (when == 3) {
        if (data) memcpy(chip.cells + offset, data, size);
        else memset(chip.cells + offset, 0xFF, size);
        memset(chip.marks + offset, data ? WRITTEN : BLANK, size);
    } else if (when) {
        for (uint32_t i = 0; i < size; i++) {
            chip.cells[offset + i] ^= (chip.cells[offset + i] ^ (data ? data[i] : 0xFF)) & noise();
        }
        memset(chip.marks + offset, TORN, size);
    }
    if (is_cut) longjmp(chip.power_cut, 1);
}

static int chip_is_blank(uint32_t offset, uint32_t size) {
    return !memchr(chip.marks + offset, WRITTEN, size) && !memchr(chip.marks + offset, TORN, size);
}

/* Only a cut that left no trace lets cells be programmed again. The cache takes the data, even if the cells do not. */
static void chip_program(uint32_t offset, const void *data, uint32_t size) {
    uint8_t before[512];
    CHECK(size <= sizeof before && !memchr(chip.marks + offset, WRITTEN, size));
    for (uint32_t i = 0; i < size; i++) CHECK(chip.cells[offset + i] == 0xFF);
    chip_read(offset, before, size);
    memcpy(chip.cache + offset, data, size);
    if (!chip.is_worn) chip_change(offset, data, size, ++chip.writes == chip.cut_at_write);
}

static void chip_erase(const Unit *unit) { chip_change(unit->offset, NULL, unit->size, ++chip.erases == chip.cut_at_erase); }

static const Unit *chip_unit_at(uint32_t offset) {
    for (const Unit *unit = chip.units; unit < chip.units + chip.unit_count; unit++) {
        if (offset - unit->offset < unit->size) return unit;
    }
    return NULL;
}

static void chip_erase_at(uint32_t offset, uint32_t size) {
    const Unit *unit = chip_unit_at(offset);
    CHECK(unit && unit->offset == offset && unit->size == size);
    chip_erase(unit);
}
