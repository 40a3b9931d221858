/* SPDX-License-Identifier: MIT */
/* A region of an nRF52's own flash, through nrfx's NVMC driver. It has no ECC, and no cache for data. */
#ifndef GRADLET_NRF52_H
#define GRADLET_NRF52_H

#if defined(SOFTDEVICE_PRESENT)
#error "a SoftDevice owns the NVMC, so gradlet_nrf52.h cannot be used with one: write a port on nrf_fstorage"
#endif

#include <nrfx_nvmc.h>
#include <string.h>

#include "../gradlet.h"

/* Pass &region.flash to save and load. It points at the region, which must therefore stay where it is. */
typedef struct {
    gradlet_flash flash;
    uint32_t address;
} gradlet_nrf52_region;

static inline int gradlet_nrf52_read(void *context, uint32_t offset, void *data, uint32_t size) {
    memcpy(data, (const void *)(uintptr_t)(((const gradlet_nrf52_region *)context)->address + offset), size);
    return 0;
}

static inline int gradlet_nrf52_program(void *context, uint32_t offset, const void *data, uint32_t size) {
    nrfx_nvmc_words_write(((const gradlet_nrf52_region *)context)->address + offset, data, size / 4);
    while (!nrfx_nvmc_write_done_check()) continue;
    return 0;
}

static inline int gradlet_nrf52_erase(void *context, uint32_t offset) {
    /* It fails only on an address inside a page, and its code for success changed with nrfx 4. */
    (void)nrfx_nvmc_page_erase(((const gradlet_nrf52_region *)context)->address + offset);
    return 0;
}

/* The region must be whole pages, and not the first, which boots the part. Otherwise this returns
 * GRADLET_BAD_ARGUMENT, and so do save and load. */
static inline gradlet_status gradlet_nrf52_open(gradlet_nrf52_region *region, uint32_t address, uint32_t size) {
    const uint32_t page = nrfx_nvmc_flash_page_size_get(), total = nrfx_nvmc_flash_size_get();
    const gradlet_flash flash = {region, gradlet_nrf52_read, gradlet_nrf52_program, gradlet_nrf52_erase, size, page, 4};
    memset(region, 0, sizeof *region);
    if (!address || address % page || address > total || !size || size % page || size > total - address) {
        return GRADLET_BAD_ARGUMENT;
    }
    region->flash = flash, region->address = address;
    return GRADLET_OK;
}

#endif
