#pragma once

#define barrier_dsync_fence_full() ((void)0)
#if defined(CONFIG_SOC_FAMILY_STM32)
#define barrier_isync_fence_full __ISB
#else
#define barrier_isync_fence_full() ((void)0)
#endif
