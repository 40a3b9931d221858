/* Plays the commands in the file "request" on numbered buffers, and writes what they give to "answer".
 * codegen/gradlet/tools/script.py writes the one and reads the other. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gradlet_player.h"

enum { ALLOCATE, FILL, COPY, WRITE, READ, DIGEST, CALL, CALL_WHILE_AGAIN, READ_TRACES };
enum { WORD, BUFFER, FLASH };
enum { MOST_BUFFERS = 1024, MOST_ARGUMENTS = 256, ERASE_SIZE = 256, PROGRAM_SIZE = 8 };

/* Margins of NaN around each buffer show a read or a write just outside it. The sanitizer does that better. */
#ifdef __SANITIZE_ADDRESS__
static const uint32_t margin = 0;
#else
static const uint32_t margin = 64;
#endif

typedef struct {
    uint8_t *bytes;
    uint32_t size;
} buffer;

static FILE *request, *answer;
static buffer buffers[MOST_BUFFERS];
static uint32_t buffer_count;
static float *traced;
static uint8_t *trace_kinds;

static void fail(const char *problem) {
    printf("error: %s\n", problem);
    exit(4);
}

static void take(void *data, uint32_t size) {
    if (size && fread(data, size, 1, request) != 1) fail("the request is cut short");
}

static uint32_t take_word(void) {
    uint32_t word;
    take(&word, sizeof word);
    return word;
}

static void give(const void *data, uint32_t size) {
    if (size && fwrite(data, size, 1, answer) != 1) fail("cannot write the answer");
}

static void *allocate(uint32_t size, int byte) {
    void *memory = malloc(size ? size : 1);
    if (!memory) fail("the board's RAM is full");
    return memset(memory, byte, size);
}

void gradlet_trace(uint32_t index, int kind, float value) {
    if (index >= gradlet_weight_count) fail("it traced a gradient outside the weights");
    traced[index] = value;
    trace_kinds[index] = (uint8_t)kind;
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

/* Gives the result, and how many calls it took. */
static void call(int while_again) {
    static gradlet_value arguments[MOST_ARGUMENTS];
    gradlet_flash flash = {NULL, flash_read, flash_program, flash_erase, 0, ERASE_SIZE, PROGRAM_SIZE};
    const uint32_t function = take_word(), count = take_word();
    if (count > MOST_ARGUMENTS) fail("the player takes fewer arguments");
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t kind = take_word(), word = take_word();
        arguments[i].pointer = kind == FLASH ? (void *)&flash : kind == BUFFER ? buffers[word].bytes : NULL;
        if (kind == FLASH) flash.context = &buffers[word], flash.size = buffers[word].size;
        if (kind == WORD) arguments[i].word = word;
    }
    /* So that a crash shows which call it was. */
    fflush(answer);
    uint32_t result, calls = 0;
    do result = gradlet_call(function, arguments).word, calls++;
    while (while_again && result == GRADLET_AGAIN);
    for (uint32_t i = 0; i < buffer_count; i++) check_margins(&buffers[i]);
    give(&result, sizeof result);
    give(&calls, sizeof calls);
}

static void work_on_buffer(uint32_t command, const buffer *each) {
    if (command == FILL) memset(each->bytes, (int)take_word(), each->size);
    if (command == COPY) memcpy(each->bytes, buffers[take_word()].bytes, each->size);
    if (command == READ) give(each->bytes, each->size);
    if (command == DIGEST) give(&(uint32_t){digest(each)}, 4);
    if (command == WRITE) {
        const uint32_t offset = take_word();
        take(each->bytes + offset, take_word());
    }
}

int main(void) {
    request = fopen("request", "rb"), answer = fopen("answer", "wb");
    if (!request || !answer) fail("cannot open the request or the answer");
    traced = allocate(4 * gradlet_weight_count, 0), trace_kinds = allocate(gradlet_weight_count, 0);
    for (uint32_t command; fread(&command, sizeof command, 1, request) == 1;) {
        if (command == ALLOCATE) {
            if (buffer_count == MOST_BUFFERS) fail("the player takes fewer buffers");
            const uint32_t size = take_word();
            buffers[buffer_count++] = (buffer){(uint8_t *)allocate(size + 2 * margin, 0xFF) + margin, size};
        } else if (command == CALL || command == CALL_WHILE_AGAIN) {
            call(command == CALL_WHILE_AGAIN);
        } else if (command == READ_TRACES) {
            give(traced, 4 * gradlet_weight_count);
            give(trace_kinds, gradlet_weight_count);
            memset(trace_kinds, 0, gradlet_weight_count);
        } else {
            work_on_buffer(command, &buffers[take_word()]);
        }
    }
    return fclose(answer) ? 4 : 0;
}
