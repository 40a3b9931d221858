/* Plays the commands in the file "request" on numbered buffers, and writes what they give to "answer".
 * codegen/gradlet/tools/script.py writes the one and reads the other. */
#include <stdio.h>
#include <stdlib.h>

#include "gradlet.h"
#include "gradlet_player.h"

extern const uint32_t gradlet_weight_count;

enum { MOST_BUFFERS = 1024, MOST_ARGUMENTS = 256 };

/* Margins of NaN around each buffer show a read or a write just outside it. The sanitizer does that better. */
#ifdef __SANITIZE_ADDRESS__
static const uint32_t margin = 0;
#else
static const uint32_t margin = 64;
#endif

#include "gradlet_commands.h"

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

static buffer take_buffer(void) { return buffers[take_word()]; }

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

/* So that a crash shows which call it was. */
static void before_call(uint32_t function) { (void)function, fflush(answer); }

static void after_call(void) {
    for (uint32_t i = 0; i < buffer_count; i++) check_margins(&buffers[i]);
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
        } else if (command == READ_TRACES) {
            give(traced, 4 * gradlet_weight_count);
            give(trace_kinds, gradlet_weight_count);
            memset(trace_kinds, 0, gradlet_weight_count);
        } else {
            play(command);
        }
    }
    return fclose(answer) ? 4 : 0;
}
