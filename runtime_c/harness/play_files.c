/* Plays the file "request" into the file "answer", a command at a time. Each starts with its size and its answer's. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

void gradlet_play(const void *request, uint32_t size, void *answer);

int main(void) {
    uint32_t sizes[2];
    FILE *in = fopen("request", "rb"), *out = fopen("answer", "wb");
    if (!in || !out) return 4;
    while (fread(sizes, sizeof sizes, 1, in) == 1) {
        void *request = malloc(sizes[0]), *answer = calloc(sizes[1], 1);
        if (!request || !answer) {
            puts("error: the board's RAM is full");
            return 5;
        }
        if (fread(request, sizes[0], 1, in) != 1) return 4;
        gradlet_play(request, sizes[0], answer);
        if (fwrite(answer, sizes[1], 1, out) != 1) return 4;
        free(request);
        free(answer);
    }
    return fclose(out) ? 4 : 0;
}
