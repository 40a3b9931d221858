#pragma once
#include <sys/types.h>

#include "chip.h"

struct device;

struct flash_pages_info {
    off_t start_offset;
    size_t size;
};

static int flash_get_page_info_by_offs(const struct device *device, off_t offset, struct flash_pages_info *page) {
    const Unit *unit = chip_unit_at((uint32_t)offset);
    CHECK(device == (const struct device *)&chip);
    if (!unit) return -22;
    page->start_offset = unit->offset, page->size = unit->size;
    return 0;
}
