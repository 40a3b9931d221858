/* Stands in for ST's HAL: only what the port calls, on the registers of an STM32F407's flash controller. */
#include <stdint.h>

#define STM32F4
#define HAL_FLASH_MODULE_ENABLED

typedef struct {
    volatile uint32_t ACR, KEYR, OPTKEYR, SR, CR;
} Controller;

typedef struct {
    uint32_t TypeErase, Sector, NbSectors, VoltageRange;
} FLASH_EraseInitTypeDef;

typedef enum { HAL_OK, HAL_ERROR } HAL_StatusTypeDef;

#define FLASH ((Controller *)0x40023C00)
#define FLASH_BASE 0x08000000u
#define FLASHSIZE_BASE 0x1FFF7A22u
#define FLASH_FLAG_BSY 0x10000u
#define FLASH_TYPEERASE_SECTORS 0u
#define FLASH_TYPEPROGRAM_WORD 2u
#define FLASH_VOLTAGE_RANGE_3 2u
#define __HAL_FLASH_CLEAR_FLAG(flags) (FLASH->SR = (flags))
#define __DSB() ({ __asm volatile("dsb" ::: "memory"); })
#define __ISB() ({ __asm volatile("isb" ::: "memory"); })

enum { CR_PROGRAM = 1, CR_ERASE = 2, CR_SECTOR_SHIFT = 3, CR_WIDTH_SHIFT = 8, CR_START = 0x10000, SR_ERRORS = 0xF2 };
#define CR_LOCK 0x80000000u

static HAL_StatusTypeDef HAL_FLASH_Unlock(void) {
    if (FLASH->CR & CR_LOCK) FLASH->KEYR = 0x45670123, FLASH->KEYR = 0xCDEF89AB;
    return FLASH->CR & CR_LOCK ? HAL_ERROR : HAL_OK;
}

static void HAL_FLASH_Lock(void) { FLASH->CR |= CR_LOCK; }

static HAL_StatusTypeDef finish(void) {
    while (FLASH->SR & FLASH_FLAG_BSY) continue;
    FLASH->CR = 0;
    return FLASH->SR & SR_ERRORS ? HAL_ERROR : HAL_OK;
}

static HAL_StatusTypeDef HAL_FLASH_Program(uint32_t width, uint32_t address, uint64_t data) {
    FLASH->CR = CR_PROGRAM | width << CR_WIDTH_SHIFT;
    *(volatile uint32_t *)address = (uint32_t)data;
    return finish();
}

static HAL_StatusTypeDef HAL_FLASHEx_Erase(FLASH_EraseInitTypeDef *erase, uint32_t *failed) {
    *failed = erase->Sector;
    FLASH->CR = CR_ERASE | erase->Sector << CR_SECTOR_SHIFT | erase->VoltageRange << CR_WIDTH_SHIFT;
    FLASH->CR |= CR_START;
    return finish();
}
