/* nrfx's driver. A write is not done until it has been polled twice. */
#pragma once
#include "chip.h"

static int nvmc_polls_left;

/* The real flash starts at 0. */
static uint32_t nrfx_nvmc_flash_size_get(void) { return CHIP_BASE + chip.size; }
static uint32_t nrfx_nvmc_flash_page_size_get(void) { return 4096; }
static int nrfx_nvmc_write_done_check(void) { return !nvmc_polls_left || !--nvmc_polls_left; }

static void nrfx_nvmc_words_write(uint32_t address, const void *data, uint32_t count) {
    CHECK(address % 4 == 0 && (uintptr_t)data % 4 == 0);
    for (uint32_t at = 0; at < 4 * count; at += 4) chip_program(address - CHIP_BASE + at, (const char *)data + at, 4);
    nvmc_polls_left = 2;
}

static uint32_t nrfx_nvmc_page_erase(uint32_t address) {
    chip_erase_at(address - CHIP_BASE, 4096);
    return 0x0BAD0000; /* success, until nrfx 4 */
}
