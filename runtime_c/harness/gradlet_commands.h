/* SPDX-License-Identifier: MIT */
/* The commands of a script, as every player does them. The file that includes this has defined `margin`, the bytes of
 * NaN around each buffer, and MOST_ARGUMENTS. */
#include <string.h>

enum { ALLOCATE, FILL, COPY, WRITE, READ, DIGEST, CALL, CALL_WHILE_AGAIN, READ_TRACES, TRACE, TIME };
enum { WORD, BUFFER, FLASH };
enum { ERASE_SIZE = 256, PROGRAM_SIZE = 8 };

typedef struct {
    uint8_t *bytes;
    uint32_t size;
} buffer;

/* Each player has its own of these. `fail` does not return. */
static void take(void *data, uint32_t size);
static buffer take_buffer(void);
static void give(const void *data, uint32_t size);
static void fail(const char *problem);
static void before_call(uint32_t function);
static void after_call(void);

static uint32_t take_word(void) {
    uint32_t word;
    take(&word, sizeof word);
    return word;
}

static uint8_t *flash_at(void *context, uint32_t offset, uint32_t size, uint32_t unit) {
    const buffer *region = context;
    if (offset > region->size || size > region->size - offset) fail("it went outside its region of flash");
    if (offset % unit || size % unit) fail("it wrote or erased only part of a unit of flash");
    return region->bytes + offset;
}

static int flash_read(void *context, uint32_t offset, void *data, uint32_t size) {
    memcpy(data, flash_at(context, offset, size, 1), size);
    return 0;
}

static int flash_program(void *context, uint32_t offset, const void *data, uint32_t size) {
    uint8_t *cells = flash_at(context, offset, size, PROGRAM_SIZE);
    for (uint32_t i = 0; i < size; i++) {
        if (cells[i] != 0xFF) fail("it programmed flash that was not erased");
    }
    memcpy(cells, data, size);
    return 0;
}

static int flash_erase(void *context, uint32_t offset) {
    memset(flash_at(context, offset, ERASE_SIZE, ERASE_SIZE), 0xFF, ERASE_SIZE);
    return 0;
}

static void check_margins(const buffer *each) {
    const uint8_t *before = each->bytes - margin, *after = each->bytes + each->size;
    for (uint32_t i = 0; i != margin; i++) {
        if ((before[i] & after[i]) != 0xFF) fail("it wrote outside a buffer");
    }
}

/* Any change to a single word changes it. */
static uint32_t digest(const buffer *each) {
    const uint32_t *words = (const void *)each->bytes;
    uint32_t hash = 0;
    for (uint32_t i = 0; i < each->size / 4; i++) hash = ((hash << 5 | hash >> 27) ^ words[i]) * 0x9E3779B1u;
    return hash;
}

/* Gives the result, and how many calls it took. A sliced call may keep its pointer to the flash. */
static void call(int while_again) {
    static gradlet_value arguments[MOST_ARGUMENTS];
    static buffer passed[MOST_ARGUMENTS], region;
    static gradlet_flash flash = {&region, flash_read, flash_program, flash_erase, 0, ERASE_SIZE, PROGRAM_SIZE};
    const uint32_t function = take_word(), count = take_word();
    uint32_t passed_count = 0;
    if (count > MOST_ARGUMENTS) fail("the player takes fewer arguments");
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t kind = take_word();
        arguments[i].pointer = NULL;
        if (kind == WORD) {
            arguments[i].word = take_word();
            continue;
        }
        const buffer each = passed[passed_count++] = take_buffer();
        if (kind == FLASH) region = each, flash.size = each.size;
        arguments[i].pointer = kind == FLASH ? (void *)&flash : each.bytes;
    }
    before_call(function);
    uint32_t result, calls = 0;
    do result = gradlet_call(function, arguments).word, calls++;
    while (while_again && result == GRADLET_AGAIN);
    for (uint32_t i = 0; i < passed_count; i++) check_margins(&passed[i]);
    after_call();
    give(&result, sizeof result);
    give(&calls, sizeof calls);
}

static void play(uint32_t command) {
    if (command == CALL || command == CALL_WHILE_AGAIN) {
        call(command == CALL_WHILE_AGAIN);
        return;
    }
    const buffer each = take_buffer();
    if (command == FILL) memset(each.bytes, (int)take_word(), each.size);
    if (command == COPY) memcpy(each.bytes, take_buffer().bytes, each.size);
    if (command == READ) give(each.bytes, each.size);
    if (command == DIGEST) give(&(uint32_t){digest(&each)}, 4);
    if (command == WRITE) {
        const uint32_t offset = take_word();
        take(each.bytes + offset, take_word());
    }
}
