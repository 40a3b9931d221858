/* SPDX-License-Identifier: MIT */
/* A region of an STM32's own flash, through ST's HAL. Include the HAL's header first. */
#ifndef GRADLET_STM32_H
#define GRADLET_STM32_H

#ifndef HAL_FLASH_MODULE_ENABLED
#error "include your stm32..xx_hal.h, with HAL_FLASH_MODULE_ENABLED, before gradlet_stm32.h"
#endif

#include <string.h>

#include "../gradlet.h"
#include "gradlet_stm32_cache.h"
#include "gradlet_stm32_layout.h"

/* Pass &region.flash to save and load. It points at the region, which must therefore stay where it is. */
typedef struct {
    gradlet_flash flash;
    uint32_t address;
    volatile uint8_t is_reading, is_torn;
} gradlet_stm32_region;

/* A flag that anything else left set would fail the HAL's next call, or hide an ECC error. */
static inline void gradlet_stm32_clear_flags(void) {
#if defined(STM32F4) || defined(STM32F7)
    __HAL_FLASH_CLEAR_FLAG(FLASH->SR & ~FLASH_FLAG_BSY);
#elif defined(STM32H7)
    __HAL_FLASH_CLEAR_FLAG_BANK1(FLASH_FLAG_ALL_ERRORS_BANK1);
#if defined(DUAL_BANK)
    __HAL_FLASH_CLEAR_FLAG_BANK2(FLASH_FLAG_ALL_ERRORS_BANK2);
#endif
#else
    /* Only those that are set, since writing a one toggles PEMPTY. */
    __HAL_FLASH_CLEAR_FLAG((FLASH->SR & FLASH_FLAG_SR_ERRORS) | FLASH_FLAG_ECCR_ERRORS);
#endif
}

/* Call it from NMI_Handler for each region. It returns 1 if the NMI came from a torn word that this region was
 * reading: the read then fails, and the handler should return. */
static inline int gradlet_stm32_handle_nmi(gradlet_stm32_region *region) {
#if defined(FLASH_ECCR_ECCD)
    uint32_t double_errors = FLASH_ECCR_ECCD;
#if defined(FLASH_ECCR_ECCD2)
    double_errors |= FLASH_ECCR_ECCD2;
#endif
    if (region->is_reading && (FLASH->ECCR & double_errors)) {
        __HAL_FLASH_CLEAR_FLAG(FLASH_FLAG_ECCR_ERRORS);
        region->is_torn = 1;
        return 1;
    }
#endif
    (void)region;
    return 0;
}

#if defined(STM32H7)
/* The core also reads ahead, so an error counts only in a word that was asked for. */
static inline int gradlet_stm32_has_failed(uint32_t address, uint32_t size) {
    uint32_t bank = FLASH_BANK1_BASE, status = FLASH->SR1, word = FLASH->ECC_FA1;
#if defined(DUAL_BANK)
    if (address >= FLASH_BANK2_BASE) bank = FLASH_BANK2_BASE, status = FLASH->SR2, word = FLASH->ECC_FA2;
#endif
    const uint32_t word_size = 4 * FLASH_NB_32BITWORD_IN_FLASHWORD;
    const uint32_t failed = bank + (word & FLASH_ECC_FA_FAIL_ECC_ADDR) * word_size;
    return (status & FLASH_SR_DBECCERR) && failed < address + size && failed + word_size > address;
}

/* A torn word is a bus fault here, and a handler could not resume the load. With FAULTMASK, the core can ignore it. */
static inline int gradlet_stm32_copy(gradlet_stm32_region *region, uint32_t address, void *data, uint32_t size) {
    const uint32_t mask = __get_FAULTMASK(), control = SCB->CCR;
    (void)region;
    __set_FAULTMASK(1);
    SCB->CCR = control | SCB_CCR_BFHFNMIGN_Msk;
    __DSB(), __ISB();
    memcpy(data, (const void *)(uintptr_t)address, size);
    __DSB();
    SCB->CCR = control;
    __DSB(), __ISB();
    __set_FAULTMASK(mask);
    return gradlet_stm32_has_failed(address, size);
}
#else
static inline int gradlet_stm32_copy(gradlet_stm32_region *region, uint32_t address, void *data, uint32_t size) {
    region->is_torn = 0, region->is_reading = 1;
    __DSB();
    memcpy(data, (const void *)(uintptr_t)address, size);
    __DSB(), __ISB(); /* any NMI is taken by now */
    region->is_reading = 0;
    return region->is_torn;
}
#endif

static inline int gradlet_stm32_read(void *context, uint32_t offset, void *data, uint32_t size) {
    gradlet_stm32_region *region = (gradlet_stm32_region *)context;
    gradlet_stm32_invalidate(region->address + offset - FLASH_BASE, size);
    gradlet_stm32_clear_flags();
    return gradlet_stm32_copy(region, region->address + offset, data, size);
}

/* Programs the most that the HAL takes at once. Returns how many bytes that was, or 0 on failure. */
static inline uint32_t gradlet_stm32_program_word(uint32_t address, const uint8_t *data) {
#if defined(STM32H7)
    const uint32_t size = 4 * FLASH_NB_32BITWORD_IN_FLASHWORD, type = FLASH_TYPEPROGRAM_FLASHWORD;
    const uint32_t value = (uint32_t)(uintptr_t)data;
#else
#if !defined(STM32F4) && !defined(STM32F7)
    const uint32_t size = 8, type = FLASH_TYPEPROGRAM_DOUBLEWORD;
#elif defined(GRADLET_STM32_LOW_VOLTAGE)
    const uint32_t size = 1, type = FLASH_TYPEPROGRAM_BYTE;
#else
    const uint32_t size = 4, type = FLASH_TYPEPROGRAM_WORD;
#endif
    uint64_t value = 0;
    memcpy(&value, data, size);
#endif
    return HAL_FLASH_Program(type, address, value) == HAL_OK ? size : 0;
}

static inline int gradlet_stm32_program(void *context, uint32_t offset, const void *data, uint32_t size) {
    const uint32_t address = ((const gradlet_stm32_region *)context)->address + offset;
    uint32_t step = HAL_FLASH_Unlock() == HAL_OK;
    gradlet_stm32_clear_flags();
    for (uint32_t done = 0; step && done < size; done += step) {
        step = gradlet_stm32_program_word(address + done, (const uint8_t *)data + done);
    }
    HAL_FLASH_Lock();
    return !step;
}

static inline int gradlet_stm32_erase(void *context, uint32_t offset) {
    gradlet_stm32_unit unit;
    FLASH_EraseInitTypeDef erase;
    uint32_t failed_unit;
    if (!gradlet_stm32_find(((const gradlet_stm32_region *)context)->address + offset - FLASH_BASE, &unit)) return 1;
    memset(&erase, 0, sizeof erase);
#if defined(FLASH_TYPEERASE_PAGES)
    erase.TypeErase = FLASH_TYPEERASE_PAGES, erase.Page = unit.number, erase.NbPages = 1;
#else
    erase.TypeErase = FLASH_TYPEERASE_SECTORS, erase.Sector = unit.number, erase.NbSectors = 1;
#endif
#if defined(FLASH_VOLTAGE_RANGE_3) && !defined(GRADLET_STM32_LOW_VOLTAGE)
    erase.VoltageRange = FLASH_VOLTAGE_RANGE_3; /* 0 is the lowest range */
#endif
#if defined(STM32L4) || defined(STM32G4) || defined(STM32H7)
    erase.Banks = FLASH_BANK_1 << unit.bank;
#endif
    HAL_StatusTypeDef status = HAL_FLASH_Unlock();
    gradlet_stm32_clear_flags();
    if (status == HAL_OK) status = HAL_FLASHEx_Erase(&erase, &failed_unit);
    HAL_FLASH_Lock();
    return status != HAL_OK;
}

/* All that one read fetches is programmed together, so that a torn word cannot spoil the record beside it. */
static inline uint32_t gradlet_stm32_program_size(void) {
#if defined(STM32F4) || defined(STM32F7)
    return 4;
#elif defined(STM32H7)
    return 32;
#elif defined(FLASH_OPTR_DBANK)
    return FLASH->OPTR & FLASH_OPTR_DBANK ? 8 : 16;
#else
    return 8;
#endif
}

/* The region must be whole sectors or pages of one size, and not the first, which boots the part. Otherwise this
 * returns GRADLET_BAD_ARGUMENT, and so do save and load. */
static inline gradlet_status gradlet_stm32_open(gradlet_stm32_region *region, uint32_t address, uint32_t size) {
    gradlet_stm32_unit first, unit;
    memset(region, 0, sizeof *region);
#if defined(__HAL_RCC_SYSCFG_CLK_ENABLE)
    __HAL_RCC_SYSCFG_CLK_ENABLE(); /* to see whether the banks are swapped */
#endif
    if (address <= FLASH_BASE || !gradlet_stm32_find(address - FLASH_BASE, &first) || !size || size % first.size) {
        return GRADLET_BAD_ARGUMENT;
    }
    for (uint32_t at = first.size; at < size; at += first.size) {
        if (!gradlet_stm32_find(address + at - FLASH_BASE, &unit) || unit.size != first.size) {
            return GRADLET_BAD_ARGUMENT;
        }
    }
    const gradlet_flash flash = {
        region, gradlet_stm32_read, gradlet_stm32_program, gradlet_stm32_erase,
        size, first.size, gradlet_stm32_program_size(),
    };
    region->flash = flash, region->address = address;
    return GRADLET_OK;
}

#endif
