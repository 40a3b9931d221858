/* Makes each call that calls.h lists, on a painted stack. Prints its status, its stack and a hash of its results. */
#include <stdio.h>
#include <string.h>

#include "net.h"

enum { ERASE = 4096, PAINTED_WORDS = 8192, PAINT = 0x5AC3E187 };
static uint8_t regions[2][1 << 22];

static int flash_read(void *region, uint32_t offset, void *data, uint32_t size) {
    return !memcpy(data, (uint8_t *)region + offset, size);
}

static int flash_program(void *region, uint32_t offset, const void *data, uint32_t size) {
    return !memcpy((uint8_t *)region + offset, data, size);
}

static int flash_erase(void *region, uint32_t offset) { return !memset((uint8_t *)region + offset, 0xFF, ERASE); }

#define FLASH(number) {regions[number], flash_read, flash_program, flash_erase, sizeof *regions, ERASE, 8}
static const gradlet_flash flash = FLASH(0), replay_flash = FLASH(1);

#include "calls.h"

/* What --coverage and -pg call. */
void __gcov_init(void) {}
void __gcov_exit(void) {}
void __gcov_merge_add(void) {}
__attribute__((naked)) void __gnu_mcount_nc(void) {
    __asm("mov ip, lr\n push {r0}\n ldr r0, [sp, #4]\n mov lr, r0\n pop {r0}\n add sp, #4\n bx ip");
}

static unsigned long hash_of_results(void) {
    static float weights[NET_WEIGHT_COUNT];
    uint32_t hash = 0;
    net_get_weights(&net_a, 0, NET_WEIGHT_COUNT, weights);
    for (size_t i = 0; i < sizeof weights; i++) hash = (hash ^ ((uint8_t *)weights)[i]) * 16777619u;
    for (size_t i = 0; i < sizeof results; i++) hash = (hash ^ ((uint8_t *)&results)[i]) * 16777619u;
    return hash;
}

int main(void) {
    extern char _GLOBAL_OFFSET_TABLE_[];
    __asm volatile("mov r9, %0\n mov r10, %0" : : "r"(_GLOBAL_OFFSET_TABLE_)); /* either may be the PIC register */
    net_init(&net_b);
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        volatile uint32_t *top;
        __asm volatile("mov %0, sp" : "=r"(top));
        for (int word = 1; word <= PAINTED_WORDS; word++) top[-word] = PAINT;
        const int status = calls[i].make();
        int words = PAINTED_WORDS;
        while (words && top[-words] == PAINT) words--;
        printf("%s %d %d %lu\n", calls[i].name, status, 4 * words, hash_of_results());
    }
    return 0;
}
