/* Zephyr's flash map. Its STM32 driver reads with memcpy, also before it programs, and fails once on a stale flag. */
#pragma once
#include <zephyr/drivers/flash.h>

struct flash_area {
    off_t fa_off;
    size_t fa_size;
};

static struct flash_area partitions[2];

#if defined(CONFIG_SOC_FAMILY_STM32)
#include "soc.h"

static int driver_status(void) {
    const uint32_t flags = registers.SR | registers.SR1;
    registers.SR = registers.SR1 = 0;
    return flags ? -5 : 0;
}

/* On an H7 it survives the bus fault, and reports it. */
static int driver_read(uint32_t offset, void *data, uint32_t size) {
#if defined(STM32H7)
    return chip_read(offset, data, size) < 0 ? 0 : -5;
#else
    return stm32_read(offset, data, size), 0;
#endif
}
#else
#define driver_read(offset, data, size) (chip_drop_cache(), chip_read(offset, data, size), 0)
#define driver_status() 0
#endif

static int flash_area_open(uint8_t id, const struct flash_area **area) { return id < 2 ? *area = partitions + id, 0 : -2; }
static const struct device *flash_area_get_device(const struct flash_area *area) { return area ? (void *)&chip : NULL; }
static uint32_t flash_area_align(const struct flash_area *area) { return area == partitions ? 8 : 16; }

static int flash_area_read(const struct flash_area *area, off_t offset, void *data, size_t size) {
    CHECK(offset + size <= area->fa_size);
    return driver_read((uint32_t)(area->fa_off + offset), data, (uint32_t)size);
}

static int flash_area_write(const struct flash_area *area, off_t offset, const void *data, size_t size) {
    const uint32_t word = flash_area_align(area), start = (uint32_t)(area->fa_off + offset);
    uint8_t before[16];
    CHECK(offset + size <= area->fa_size && offset % word == 0 && size % word == 0);
    if (driver_status()) return -5;
    for (uint32_t at = 0; at < size; at += word) {
#if defined(CONFIG_SOC_FAMILY_STM32)
        driver_read(start + at, before, word);
        if (!chip_is_blank(start + at, word)) return -5;
#endif
        chip_program(start + at, (const char *)data + at, word);
    }
    return (void)before, 0;
}

static int flash_area_erase(const struct flash_area *area, off_t offset, size_t size) {
    CHECK(offset + size <= area->fa_size);
    if (driver_status()) return -5;
    chip_erase_at((uint32_t)(area->fa_off + offset), (uint32_t)size);
    return 0;
}
