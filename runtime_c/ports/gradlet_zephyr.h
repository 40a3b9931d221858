/* SPDX-License-Identifier: MIT */
/* A region that is a partition of Zephyr's flash map. */
#ifndef GRADLET_ZEPHYR_H
#define GRADLET_ZEPHYR_H

#if !defined(CONFIG_FLASH_MAP) || !defined(CONFIG_FLASH_PAGE_LAYOUT)
#error "gradlet_zephyr.h needs CONFIG_FLASH, CONFIG_FLASH_MAP and CONFIG_FLASH_PAGE_LAYOUT"
#endif

#include <string.h>
#include <zephyr/drivers/flash.h>
#include <zephyr/storage/flash_map.h>
#include <zephyr/sys/barrier.h>

#include "../gradlet.h"

#if defined(CONFIG_SOC_FAMILY_STM32)
#include <soc.h>

#include "gradlet_stm32_cache.h"

#if defined(FLASH_ECCR_ECCD) && !defined(CONFIG_RUNTIME_NMI)
#error "reading a torn word raises an NMI here: set CONFIG_RUNTIME_NMI, and call gradlet_zephyr_handle_nmi from it"
#endif
/* The driver fails once on an error flag that something else left set, and clears it. */
#define GRADLET_ZEPHYR_TRIES_ 2
#else
#define GRADLET_ZEPHYR_TRIES_ 1
#endif

/* Pass &region.flash to save and load. It points at the region, which must therefore stay where it is. */
typedef struct {
    gradlet_flash flash;
    const struct flash_area *area;
    volatile uint8_t is_reading, is_torn;
} gradlet_zephyr_region;

/* Call it for each region when an NMI reports an ECC error. It returns 1 if this region was being read: that call
 * then fails, and the handler should clear the error and return. */
static inline int gradlet_zephyr_handle_nmi(gradlet_zephyr_region *region) {
    if (region->is_reading) region->is_torn = 1;
    return region->is_reading;
}

static inline void gradlet_zephyr_begin(gradlet_zephyr_region *region, uint32_t offset, uint32_t size) {
#if defined(CONFIG_SOC_FAMILY_STM32)
    gradlet_stm32_invalidate((uint32_t)region->area->fa_off + offset, size); /* the driver does so only after erasing */
#endif
    (void)offset, (void)size;
    region->is_torn = 0, region->is_reading = 1;
}

static inline int gradlet_zephyr_end(gradlet_zephyr_region *region, int error) {
    barrier_dsync_fence_full(), barrier_isync_fence_full(); /* any NMI is taken by now */
    region->is_reading = 0;
    return error || region->is_torn;
}

static inline int gradlet_zephyr_read(void *context, uint32_t offset, void *data, uint32_t size) {
    gradlet_zephyr_region *region = (gradlet_zephyr_region *)context;
    gradlet_zephyr_begin(region, offset, size);
    return gradlet_zephyr_end(region, flash_area_read(region->area, (off_t)offset, data, size));
}

static inline int gradlet_zephyr_program(void *context, uint32_t offset, const void *data, uint32_t size) {
    gradlet_zephyr_region *region = (gradlet_zephyr_region *)context;
    int error = 1;
    gradlet_zephyr_begin(region, offset, size); /* some drivers read what they are about to program */
    for (int i = 0; error && i < GRADLET_ZEPHYR_TRIES_; i++) {
        error = flash_area_write(region->area, (off_t)offset, data, size);
    }
    return gradlet_zephyr_end(region, error);
}

static inline int gradlet_zephyr_erase(void *context, uint32_t offset) {
    const gradlet_zephyr_region *region = (const gradlet_zephyr_region *)context;
    int error = 1;
    for (int i = 0; error && i < GRADLET_ZEPHYR_TRIES_; i++) {
        error = flash_area_erase(region->area, (off_t)offset, region->flash.erase_size);
    }
    return error;
}

/* The size of the partition's pages, or 0 unless it is whole pages of one size. */
static inline uint32_t gradlet_zephyr_page_size(const struct flash_area *area) {
    struct flash_pages_info page;
    size_t size = 0;
    for (size_t at = 0; at < area->fa_size; at += size) {
        const off_t start = area->fa_off + (off_t)at;
        if (flash_get_page_info_by_offs(flash_area_get_device(area), start, &page)) return 0;
        if (page.start_offset != start || (size && page.size != size) || page.size > area->fa_size - at) return 0;
        size = page.size;
    }
    return (uint32_t)size;
}

/* Returns GRADLET_FLASH_ERROR if the partition does not open, and GRADLET_BAD_ARGUMENT unless it is whole pages of one
 * size. After either, save and load return GRADLET_BAD_ARGUMENT. */
static inline gradlet_status gradlet_zephyr_open(gradlet_zephyr_region *region, uint8_t partition) {
    memset(region, 0, sizeof *region);
    if (flash_area_open(partition, &region->area)) return GRADLET_FLASH_ERROR;
    const uint32_t erase_size = gradlet_zephyr_page_size(region->area);
    uint32_t program_size = flash_area_align(region->area);
    if (!erase_size) return GRADLET_BAD_ARGUMENT;
#if defined(STM32H7)
    if (program_size < 32) program_size = 32; /* a cache line, so that a torn word cannot spoil the record beside it */
#endif
    const gradlet_flash flash = {
        region, gradlet_zephyr_read, gradlet_zephyr_program, gradlet_zephyr_erase,
        (uint32_t)region->area->fa_size, erase_size, program_size,
    };
    region->flash = flash;
    return GRADLET_OK;
}

#endif
