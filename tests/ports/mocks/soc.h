/* An STM32's device header: its flash registers, caches and ECC. The bits' places are the mock's own. */
#pragma once
#include "chip.h"

#if defined(STM32F429xx)
#define STM32F4
#define FLASH_OPTCR_DB1M 1u
#define SYSCFG_MEMRMP_UFB_MODE 1u
#elif defined(STM32F407xx)
#define STM32F4
#elif defined(STM32F767xx)
#define STM32F7
#define FLASH_OPTCR_nDBANK 2u
#define SYSCFG_MEMRMP_SWP_FB 1u
#elif defined(STM32F722xx) || defined(STM32F746xx)
#define STM32F7
#elif defined(STM32L476xx)
#define STM32L4
#define FLASH_OPTR_DUALBANK 1u
#elif defined(STM32L432xx)
#define STM32L4
#elif defined(STM32L4R5xx)
#define STM32L4
#define FLASH_OPTR_DB1M 1u
#define FLASH_OPTR_DBANK 2u
#elif defined(STM32G474xx)
#define STM32G4
#define FLASH_OPTR_DBANK 2u
#elif defined(STM32WB55xx)
#define STM32WB
#define FLASH_SFR_FSD 1u
#define FLASH_SFR_SFSA_Pos 8
#define FLASH_SFR_SFSA 0xFF00u
#elif defined(STM32H743xx) || defined(STM32H7A3xx)
#define STM32H7
#define DUAL_BANK
#endif
#define ARE_BANKS_SWAPPED 4u /* of chip.options, whose other bits are the option bytes */

static struct {
    uint32_t ACR, SR, ECCR, OPTCR, OPTR, SFR, SR1, SR2, ECC_FA1, ECC_FA2;
    uint32_t MEMRMP, CCR, faultmask, is_nmi_pending, is_unlocked;
    uint16_t kibibytes;
} registers;

#define FLASH (&registers)
#define SYSCFG (&registers)
#define SCB (&registers)
#define FLASH_BASE CHIP_BASE
#define FLASH_END (FLASH_BASE + CAPACITY - 1)
#define FLASHSIZE_BASE (&registers.kibibytes)
#define FLASH_SR_PGSERR 0x80u

#if defined(STM32F7) || defined(STM32H7)
#define SCB_CCR_DC_Msk 1u
#define SCB_CCR_BFHFNMIGN_Msk 2u

static void SCB_InvalidateDCache_by_Addr(uint32_t *address, int32_t size) {
    const uint32_t offset = (uint32_t)(uintptr_t)address - FLASH_BASE;
    CHECK(offset % 32 == 0 && offset + size <= CAPACITY);
    for (int32_t at = 0; at < size; at += 32) chip.cached_in[(offset + at) / 8] = 0;
}
#else
#define FLASH_ACR_DCEN 1u
#define FLASH_ACR_DCRST 2u
#define CLEAR_BIT(place, bits) ((place) &= ~(bits))
#define SET_BIT(place, bits) (((place) |= (bits)) == FLASH_ACR_DCRST ? chip_drop_cache() : (void)0)
#endif

#if defined(STM32L4) || defined(STM32G4) || defined(STM32WB)
#define FLASH_ECCR_ECCC 0x40000000u
#define FLASH_ECCR_ECCD 0x80000000u
#define SYSCFG_MEMRMP_FB_MODE 1u
#if defined(FLASH_OPTR_DBANK)
#define FLASH_ECCR_ECCD2 0x20000000u
#endif
#elif defined(STM32H7)
#define FLASH_BANK1_BASE FLASH_BASE
#define FLASH_BANK2_BASE (FLASH_BASE + 0x100000)
#define FLASH_SR_DBECCERR 0x4000000u
#define FLASH_ECC_FA_FAIL_ECC_ADDR 0xFFFFu
#if defined(STM32H7A3xx)
#define FLASH_NB_32BITWORD_IN_FLASHWORD 4u
#else
#define FLASH_NB_32BITWORD_IN_FLASHWORD 8u
#endif
#define __get_FAULTMASK() registers.faultmask
#define __set_FAULTMASK(value) (registers.faultmask = (value))
#endif

void NMI_Handler(void);

/* An NMI comes as late as it may. */
#define __DSB() ((void)0)
static void __ISB(void) {
    if (registers.is_nmi_pending) NMI_Handler();
    registers.is_nmi_pending = 0;
}

static void stm32_read(uint32_t offset, void *data, uint32_t size) {
    long torn = chip_read(offset, data, size);
#if defined(FLASH_ECCR_ECCD)
    if (torn < 0 || registers.ECCR) return; /* one error hides the next */
    registers.ECCR = torn % chip.line < 8 ? FLASH_ECCR_ECCD : FLASH_ECCR_ECCD >> 2, registers.is_nmi_pending = 1;
#elif defined(STM32H7)
    const int is_bus_fault = torn >= 0 && !(registers.faultmask && (registers.CCR & SCB_CCR_BFHFNMIGN_Msk));
    const uint32_t next = (offset + size + 31) / 32 * 32;
    CHECK(!is_bus_fault);
    if (torn < 0 && next < CAPACITY && chip.marks[next] == TORN) torn = next; /* reading ahead sets the flag too */
    if (torn < 0) return;
    *(torn < 0x100000 ? &registers.SR1 : &registers.SR2) |= FLASH_SR_DBECCERR;
    *(torn < 0x100000 ? &registers.ECC_FA1 : &registers.ECC_FA2) = torn % 0x100000 / 4 / FLASH_NB_32BITWORD_IN_FLASHWORD;
#endif
    (void)torn;
}

static void stm32_boot(void) {
    memset(&registers, 0, sizeof registers);
    registers.OPTCR = registers.OPTR = registers.SFR = chip.options;
    registers.MEMRMP = (chip.options & ARE_BANKS_SWAPPED) != 0;
    registers.kibibytes = (uint16_t)(chip.size / 1024);
    registers.ACR = registers.CCR = 1; /* the caches are on */
#if defined(FLASH_OPTR_DBANK)
    chip.line = chip.options & FLASH_OPTR_DBANK ? 8 : 16;
#elif defined(FLASH_ECCR_ECCD)
    chip.line = 8;
#endif
}
