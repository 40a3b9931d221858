/* SPDX-License-Identifier: MIT */
/* Makes the next read of an STM32's flash come from the cells. It needs only the device's CMSIS header. */
#ifndef GRADLET_STM32_CACHE_H
#define GRADLET_STM32_CACHE_H

#include <stdint.h>

/* `offset` counts from the start of flash. */
static inline void gradlet_stm32_invalidate(uint32_t offset, uint32_t size) {
    (void)offset, (void)size;
#if defined(FLASH_ACR_DCEN)
    if (FLASH->ACR & FLASH_ACR_DCEN) {
        CLEAR_BIT(FLASH->ACR, FLASH_ACR_DCEN); /* it can be reset only while it is off */
        SET_BIT(FLASH->ACR, FLASH_ACR_DCRST);
        CLEAR_BIT(FLASH->ACR, FLASH_ACR_DCRST);
        SET_BIT(FLASH->ACR, FLASH_ACR_DCEN);
    }
#elif (defined(STM32F7) || defined(STM32H7)) && defined(SCB_CCR_DC_Msk)
    if ((SCB->CCR & SCB_CCR_DC_Msk) && offset <= FLASH_END - FLASH_BASE) {
        const uint32_t skipped = offset % 32; /* older CMSIS wants the start of a line */
        SCB_InvalidateDCache_by_Addr((uint32_t *)(uintptr_t)(FLASH_BASE + offset - skipped), (int32_t)(size + skipped));
    }
#endif
}

#endif
