/* Plays the script in the file "request", which starts with its own size and the answer's, into the file "answer". */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

void gradlet_play(const void *request, uint32_t size, void *answer);

int main(void) {
    uint32_t sizes[2];
    FILE *in = fopen("request", "rb"), *out = fopen("answer", "wb");
    if (!in || !out || fread(sizes, sizeof sizes, 1, in) != 1) return 4;
    void *request = malloc(sizes[0]), *answer = calloc(sizes[1], 1);
    if (!request || !answer) {
        puts("error: the model and its test data do not fit the board's 16 MiB");
        return 5;
    }
    if (fread(request, sizes[0], 1, in) != 1) return 4;
    gradlet_play(request, sizes[0], answer);
    return fwrite(answer, sizes[1], 1, out) != 1 || fclose(out) ? 4 : 0;
}
