/* SPDX-License-Identifier: MIT */
/* Which sector or page of an STM32 holds an address, from the part's size and option bytes. */
#ifndef GRADLET_STM32_LAYOUT_H
#define GRADLET_STM32_LAYOUT_H

#include <stdint.h>

/* An erase unit, numbered as the HAL wants it. `bank` is 0 or 1. */
typedef struct {
    uint32_t bank, number, size;
} gradlet_stm32_unit;

/* gradlet_stm32_find returns 0 unless a unit starts at `offset`, which counts from the start of flash. */
#if defined(STM32F4) || defined(STM32F7)

static inline int gradlet_stm32_find(uint32_t offset, gradlet_stm32_unit *unit) {
    const uint32_t total = *(const volatile uint16_t *)FLASHSIZE_BASE * 1024u;
    uint32_t least = 16 * 1024, bank_size = total;
#if defined(FLASH_OPTCR_DB1M)
    if (total == 2048 * 1024 || (total == 1024 * 1024 && (FLASH->OPTCR & FLASH_OPTCR_DB1M))) bank_size /= 2;
    if (SYSCFG->MEMRMP & SYSCFG_MEMRMP_UFB_MODE) return 0;
#elif defined(FLASH_OPTCR_nDBANK)
    if (FLASH->OPTCR & FLASH_OPTCR_nDBANK) least *= 2;
    else bank_size /= 2;
    if (SYSCFG->MEMRMP & SYSCFG_MEMRMP_SWP_FB) return 0;
#elif defined(STM32F745xx) || defined(STM32F746xx) || defined(STM32F750xx) || defined(STM32F756xx)
    least *= 2;
#endif
    if (offset >= total) return 0;
    /* A bank has four small sectors, one of four times that size, and then ones of eight times. */
    unit->bank = offset / bank_size, offset %= bank_size;
    unit->size = offset < 4 * least ? least : offset < 8 * least ? 4 * least : 8 * least;
    unit->number = 12 * unit->bank + (offset < 4 * least ? offset / least : 4 + offset / (8 * least));
    return offset % unit->size == 0;
}

#elif defined(STM32L4) || defined(STM32G4) || defined(STM32WB) || defined(STM32H7)

static inline int gradlet_stm32_find(uint32_t offset, gradlet_stm32_unit *unit) {
    uint32_t bank_size = FLASH_BANK_SIZE, second_bank = 0, is_swapped = 0;
#if defined(STM32H7)
    unit->size = FLASH_SECTOR_SIZE;
#if defined(DUAL_BANK)
    second_bank = FLASH_BANK2_BASE - FLASH_BASE; /* a swap moves the banks' registers with their addresses */
#endif
#else
    unit->size = FLASH_PAGE_SIZE;
#endif

#if defined(FLASH_OPTR_DUALBANK)
    if (FLASH_SIZE < 1024 * 1024 && !(FLASH->OPTR & FLASH_OPTR_DUALBANK)) return 0;
#elif defined(FLASH_OPTR_DB1M)
    /* The smaller parts of a line have two option bits for their banks, and the HAL reads only one. */
    const uint32_t both = FLASH_OPTR_DB1M | FLASH_OPTR_DBANK;
    if (FLASH_SIZE <= FLASH_END - FLASH_BASE && (FLASH->OPTR & both) != both) return 0;
#endif
#if defined(FLASH_OPTR_DUALBANK) || defined(FLASH_OPTR_DBANK)
    second_bank = bank_size, is_swapped = (SYSCFG->MEMRMP & SYSCFG_MEMRMP_FB_MODE) != 0;
#endif
#if defined(FLASH_OPTR_DBANK) && defined(STM32G4)
    second_bank = 256 * 1024; /* smaller parts have a gap */
#endif
#if defined(FLASH_OPTR_DBANK)
    if (!(FLASH->OPTR & FLASH_OPTR_DBANK)) {
        bank_size = FLASH_SIZE, unit->size = FLASH_PAGE_SIZE_128_BITS, second_bank = is_swapped = 0;
    }
#endif
#if defined(STM32WB)
    /* The radio's core owns the top of flash. */
    const uint32_t secure = ((FLASH->SFR & FLASH_SFR_SFSA) >> FLASH_SFR_SFSA_Pos) * FLASH_PAGE_SIZE;
    if (!(FLASH->SFR & FLASH_SFR_FSD) && offset >= secure) return 0;
#endif

    const uint32_t is_upper = second_bank && offset >= second_bank;
    offset -= is_upper * second_bank;
    unit->bank = is_upper ^ is_swapped, unit->number = offset / unit->size;
    return offset < bank_size && offset % unit->size == 0;
}

#else
#error "gradlet's STM32 port knows the F4, F7, G4, H7, L4 and WB"
#endif

#endif
