#pragma once
#include "pico/flash.h"

#define FLASH_PAGE_SIZE 256u
#define FLASH_SECTOR_SIZE 4096u
#define PICO_FLASH_SIZE_BYTES chip.size

static void flash_range_program(uint32_t offset, const uint8_t *data, size_t size) {
    CHECK(pico_is_safe && offset % 256 == 0 && size % 256 == 0);
    chip_program(offset, data, (uint32_t)size);
}

static void flash_range_erase(uint32_t offset, size_t size) {
    CHECK(pico_is_safe);
    chip_erase_at(offset, (uint32_t)size);
}
