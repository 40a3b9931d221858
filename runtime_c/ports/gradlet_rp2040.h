/* SPDX-License-Identifier: MIT */
/* A region of the flash that an RP2040 runs from, through the Pico SDK. Link hardware_flash and pico_flash. */
#ifndef GRADLET_RP2040_H
#define GRADLET_RP2040_H

#include <hardware/flash.h>
#include <hardware/regs/addressmap.h>
#include <pico/flash.h>
#include <string.h>

#include "../gradlet.h"

#ifdef __cplusplus
extern "C" char __flash_binary_end;
#else
extern char __flash_binary_end;
#endif

/* Pass &region.flash to save and load. It points at the region, which must therefore stay where it is. */
typedef struct {
    gradlet_flash flash;
    uint32_t start; /* from the start of flash */
} gradlet_rp2040_region;

/* Without data, it is an erase. */
typedef struct {
    uint32_t start, size;
    const uint8_t *data;
} gradlet_rp2040_write;

static inline void gradlet_rp2040_run(void *argument) {
    const gradlet_rp2040_write *write = (const gradlet_rp2040_write *)argument;
    if (write->data) flash_range_program(write->start, write->data, write->size);
    else flash_range_erase(write->start, write->size);
}

/* Nothing may run from flash meanwhile, so interrupts are off, and the other core has a second to stop. */
static inline int gradlet_rp2040_program(void *context, uint32_t offset, const void *data, uint32_t size) {
    const gradlet_rp2040_region *region = (const gradlet_rp2040_region *)context;
    gradlet_rp2040_write write = {region->start + offset, size, (const uint8_t *)data};
    return flash_safe_execute(gradlet_rp2040_run, &write, 1000) != PICO_OK;
}

static inline int gradlet_rp2040_erase(void *context, uint32_t offset) {
    return gradlet_rp2040_program(context, offset, NULL, FLASH_SECTOR_SIZE);
}

/* Reads go round the cache, and so leave the firmware's code in it. */
static inline int gradlet_rp2040_read(void *context, uint32_t offset, void *data, uint32_t size) {
    const gradlet_rp2040_region *region = (const gradlet_rp2040_region *)context;
    memcpy(data, (const void *)(uintptr_t)(XIP_NOCACHE_NOALLOC_BASE + region->start + offset), size);
    return 0;
}

/* `address` counts as XIP_BASE does. The region must be whole sectors behind the firmware. Otherwise this returns
 * GRADLET_BAD_ARGUMENT, and so do save and load. */
static inline gradlet_status gradlet_rp2040_open(gradlet_rp2040_region *region, uint32_t address, uint32_t size) {
    const uint32_t start = address - XIP_BASE, total = PICO_FLASH_SIZE_BYTES;
    const gradlet_flash flash = {
        region, gradlet_rp2040_read, gradlet_rp2040_program, gradlet_rp2040_erase,
        size, FLASH_SECTOR_SIZE, FLASH_PAGE_SIZE,
    };
    memset(region, 0, sizeof *region);
    if (start > total || !size || size > total - start || (start | size) % FLASH_SECTOR_SIZE) {
        return GRADLET_BAD_ARGUMENT;
    }
#if !PICO_NO_FLASH
    if (address < (uintptr_t)&__flash_binary_end) return GRADLET_BAD_ARGUMENT;
#endif
    region->flash = flash, region->start = start;
    return GRADLET_OK;
}

#endif
