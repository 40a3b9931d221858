/* What a user writes around each port: two regions, and an NMI handler. The port's loads from flash go to the mock. */
#include "chip.h"

#if defined(PORT_STM32)
#include "stm32_hal.h"
#elif defined(PORT_ZEPHYR)
#include <zephyr/storage/flash_map.h>
#elif defined(PORT_NRF52)
#include <nrfx_nvmc.h>
#else
#include <hardware/flash.h>
#include <hardware/regs/addressmap.h>
#endif

static void load_from_bus(void *data, const void *address, size_t size) {
    uintptr_t offset = (uintptr_t)address - CHIP_BASE;
#if defined(PORT_NRF52)
    CHECK(!nvmc_polls_left);
    chip_drop_cache();
#elif defined(PORT_RP2040)
    if (offset >= CAPACITY) offset = (uintptr_t)address - XIP_NOCACHE_NOALLOC_BASE, chip_drop_cache();
#endif
    if (offset >= CAPACITY) memcpy(data, address, size);
#if defined(PORT_STM32)
    else stm32_read((uint32_t)offset, data, (uint32_t)size);
#else
    else chip_read((uint32_t)offset, data, (uint32_t)size);
#endif
}

/* Each model's folder has a copy of the port. */
#define memcpy load_from_bus
#include FIRST_COPY
#include SECOND_COPY
#undef memcpy

static PORT(region) regions[2];

static gradlet_status open_region(int index, uint32_t offset, uint32_t size) {
#if defined(PORT_ZEPHYR)
    partitions[index] = (struct flash_area){offset, size};
    return gradlet_zephyr_open(regions + index, (uint8_t)index);
#else
    return PORT(open)(regions + index, CHIP_BASE + offset, size);
#endif
}

#if defined(FLASH_BASE)
static int is_nmi_ours(void) { return PORT(handle_nmi)(regions) || PORT(handle_nmi)(regions + 1); }

void NMI_Handler(void) {
    CHECK(is_nmi_ours());
#if defined(PORT_ZEPHYR)
    registers.ECCR = 0;
#endif
    CHECK(!registers.ECCR);
}
#endif

static void boot(void) {
    chip.line = 32, chip.cut_at_write = chip.cut_at_erase = 0;
    chip_drop_cache();
    memset(regions, 0, sizeof regions);
#if defined(FLASH_BASE)
    stm32_boot();
#endif
}

/* As a debugger or a boot loader does. */
static void leave_stale_flags(void) {
#if defined(STM32H7)
    registers.SR1 = registers.SR2 = FLASH_SR_PGSERR | FLASH_SR_DBECCERR;
#elif defined(FLASH_BASE)
    registers.SR = FLASH_SR_PGSERR;
#endif
#if defined(FLASH_SR_PEMPTY)
    registers.SR |= noise() & FLASH_SR_PEMPTY, registers.ECCR = FLASH_ECCR_ECCC;
#endif
}

static void check_that_nothing_is_left_on(void) {
#if defined(FLASH_BASE)
    CHECK(!registers.is_unlocked && !registers.faultmask && registers.CCR == 1 && registers.ACR == 1);
    CHECK(!registers.is_nmi_pending && !is_nmi_ours());
#endif
}
