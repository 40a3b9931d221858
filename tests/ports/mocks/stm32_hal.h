/* ST's HAL, which refuses to work while the flash is locked or an error flag is set. */
#pragma once
#include "soc.h"

#define HAL_FLASH_MODULE_ENABLED
#define FLASH_BANK_1 1u
#define FLASH_FLAG_BSY 0x10000u
typedef enum { HAL_OK, HAL_ERROR } HAL_StatusTypeDef;

#if defined(FLASH_ECCR_ECCD)
#define FLASH_SIZE chip.size
#if defined(FLASH_OPTR_DUALBANK) || defined(FLASH_OPTR_DBANK)
#define FLASH_BANK_SIZE (FLASH_SIZE / 2)
#else
#define FLASH_BANK_SIZE FLASH_SIZE
#endif
#if defined(STM32L4R5xx) || defined(STM32WB55xx)
#define FLASH_PAGE_SIZE 4096u
#else
#define FLASH_PAGE_SIZE 2048u
#endif
#define FLASH_PAGE_SIZE_128_BITS (2 * FLASH_PAGE_SIZE)
#define FLASH_TYPEERASE_PAGES 7u
#define FLASH_TYPEPROGRAM_DOUBLEWORD 8u
#define FLASH_SR_PEMPTY 0x20000u
#define FLASH_FLAG_SR_ERRORS (FLASH_SR_PGSERR | FLASH_SR_PEMPTY)
#define FLASH_FLAG_ECCR_ERRORS 0xE0000000u

static void __HAL_FLASH_CLEAR_FLAG(uint32_t flags) {
    registers.ECCR &= ~flags;
    registers.SR = (registers.SR & ~(flags & ~FLASH_SR_PEMPTY)) ^ (flags & FLASH_SR_PEMPTY);
}

typedef struct {
#if !defined(STM32WB)
    uint32_t Banks;
#endif
    uint32_t TypeErase, Page, NbPages;
} FLASH_EraseInitTypeDef;
#else
#define FLASH_TYPEERASE_SECTORS 7u
#if !defined(STM32H7A3xx)
#define FLASH_VOLTAGE_RANGE_3 2u
#endif
typedef struct {
    uint32_t TypeErase, Banks, Sector, NbSectors, VoltageRange;
} FLASH_EraseInitTypeDef;
#endif

/* Each type of programming has its size as its value. */
#if defined(STM32H7)
#define FLASH_BANK_SIZE (chip.size / 2)
#define FLASH_SECTOR_SIZE (FLASH_NB_32BITWORD_IN_FLASHWORD == 4 ? 0x2000u : 0x20000u)
#define FLASH_TYPEPROGRAM_FLASHWORD (4 * FLASH_NB_32BITWORD_IN_FLASHWORD)
#define FLASH_FLAG_ALL_ERRORS_BANK1 (FLASH_SR_PGSERR | FLASH_SR_DBECCERR)
#define FLASH_FLAG_ALL_ERRORS_BANK2 FLASH_FLAG_ALL_ERRORS_BANK1
#define __HAL_FLASH_CLEAR_FLAG_BANK1(flags) (registers.SR1 &= ~(flags))
#define __HAL_FLASH_CLEAR_FLAG_BANK2(flags) (registers.SR2 &= ~(flags))
#elif defined(STM32F4) || defined(STM32F7)
#define FLASH_TYPEPROGRAM_BYTE 1u
#define FLASH_TYPEPROGRAM_WORD 4u
#define __HAL_FLASH_CLEAR_FLAG(flags) (registers.SR &= ~(flags))
#endif

static HAL_StatusTypeDef HAL_FLASH_Unlock(void) { return registers.is_unlocked = 1, HAL_OK; }
static HAL_StatusTypeDef HAL_FLASH_Lock(void) { return registers.is_unlocked = 0, HAL_OK; }
static int hal_is_ready(void) { return registers.is_unlocked && !(registers.SR | registers.SR1 | registers.SR2); }

static HAL_StatusTypeDef HAL_FLASH_Program(uint32_t size, uint32_t address, uint64_t data) {
    if (!hal_is_ready()) return HAL_ERROR;
    CHECK(address % size == 0);
#if defined(GRADLET_STM32_LOW_VOLTAGE)
    CHECK(size == 1);
#endif
#if defined(STM32H7)
    chip_program(address - FLASH_BASE, (const void *)(uintptr_t)data, size);
#else
    chip_program(address - FLASH_BASE, &data, size);
#endif
    return HAL_OK;
}

static HAL_StatusTypeDef HAL_FLASHEx_Erase(FLASH_EraseInitTypeDef *erase, uint32_t *failed) {
    uint32_t bank = 0;
#if defined(STM32L4) || defined(STM32G4) || defined(STM32H7)
    bank = erase->Banks - 1;
#endif
#if defined(FLASH_TYPEERASE_PAGES)
    const uint32_t number = erase->Page, count = erase->NbPages;
#else
    const uint32_t number = erase->Sector, count = erase->NbSectors;
#endif
#if defined(GRADLET_STM32_LOW_VOLTAGE)
    CHECK(erase->VoltageRange == 0);
#endif
    const Unit *unit = chip.units;
    while (unit < chip.units + chip.unit_count && (unit->bank != bank || unit->number != number)) unit++;
    CHECK(erase->TypeErase == 7 && count == 1 && failed && unit < chip.units + chip.unit_count);
    if (!hal_is_ready()) return HAL_ERROR;
    chip_erase(unit);
    return HAL_OK;
}
