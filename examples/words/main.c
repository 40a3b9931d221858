/* Learns five words from a microphone's samples, and then tells them apart from each other and from any other word.
 * Files stand in for the microphone: each take is its word's number, and one second of sound. */
#include <stdio.h>

#include "words.h"

enum { TAKE = 16000, BLOCK = 160, NO_WORD = -1 };

static words_state state;
static words_arena arena;
static words_front_end front_end;
static float input[WORDS_INPUT_SIZE];

/* A block at a time, as a microphone's DMA gives them, so no second of sound is ever in RAM. */
static int record(FILE *microphone, int32_t *word) {
    int is_ready = 0;
    if (!microphone || !fread(word, sizeof *word, 1, microphone)) return 0;
    words_front_end_reset(&front_end);
    for (int start = 0; start < TAKE; start += BLOCK) {
        int16_t block[BLOCK];
        uint32_t taken;
        if (!fread(block, sizeof block, 1, microphone)) return 0;
        if (!is_ready) is_ready = words_front_end_feed(&front_end, block, BLOCK, &taken, input) == GRADLET_OK;
    }
    return is_ready;
}

static int decide(void) {
    float scores[WORDS_OUTPUT_SIZE], novelty;
    if (words_novelty(&state, &arena, input, &novelty) != GRADLET_OK || novelty > 1) return NO_WORD;
    if (words_predict(&state, &arena, input, scores) != GRADLET_OK) return NO_WORD;
    int best = 0;
    for (int word = 1; word < WORDS_OUTPUT_SIZE; word++) best = scores[word] > scores[best] ? word : best;
    return best;
}

static void listen_to(const char *file, int are_known, const char *outcome) {
    FILE *microphone = fopen(file, "rb");
    int takes = 0, right = 0;
    for (int32_t word; record(microphone, &word); takes++) right += decide() == (are_known ? word : NO_WORD);
    printf("%d of %d %s\n", right, takes, outcome);
}

int main(void) {
    FILE *microphone = fopen("learn.raw", "rb");
    int takes = 0;
    words_init(&state);
    for (int32_t word; record(microphone, &word);) {
        takes += words_train(&state, &arena, input, &word, NULL, NULL) == GRADLET_OK;
    }
    if (words_flush(&state, &arena) != GRADLET_OK) return puts("error: too few takes to learn from"), 1;
    printf("learned from %d takes\n", takes);
    listen_to("test.raw", 1, "takes of its words recognised");
    listen_to("unknown.raw", 0, "takes of other words rejected");
    return 0;
}
