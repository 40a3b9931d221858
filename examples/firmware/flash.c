/* NOR flash, played by RAM that survives a reset. On a real board these three call the vendor's driver. */
#include <string.h>

#include "board.h"

extern uint8_t checkpoint_flash[FLASH_SIZE];
static uint32_t bytes_until_failure;

void board_fail_after(uint32_t bytes) { bytes_until_failure = bytes; }

static int flash_read(void *context, uint32_t offset, void *data, uint32_t size) {
    memcpy(data, (const uint8_t *)context + offset, size);
    return 0;
}

static int flash_program(void *context, uint32_t offset, const void *data, uint32_t size) {
    for (uint32_t i = 0; i < size; i++) {
        ((uint8_t *)context)[offset + i] &= ((const uint8_t *)data)[i]; /* programming only clears bits */
        if (bytes_until_failure && !--bytes_until_failure) {
            board_print("power fails in the middle of a save\n");
            board_reset();
        }
    }
    return 0;
}

static int flash_erase(void *context, uint32_t offset) {
    memset((uint8_t *)context + offset, 0xFF, FLASH_ERASE_SIZE);
    return 0;
}

const gradlet_flash board_flash = {
    checkpoint_flash, flash_read, flash_program, flash_erase, FLASH_SIZE, FLASH_ERASE_SIZE, FLASH_PROGRAM_SIZE};
