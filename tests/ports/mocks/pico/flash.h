#pragma once
#include "chip.h"

enum { PICO_OK, PICO_ERROR_TIMEOUT = -2 };
static int pico_is_safe, pico_is_other_core_deaf;

static int flash_safe_execute(void (*function)(void *), void *argument, uint32_t milliseconds) {
    if (pico_is_other_core_deaf || !milliseconds) return PICO_ERROR_TIMEOUT;
    pico_is_safe = 1;
    function(argument);
    pico_is_safe = 0;
    return PICO_OK;
}
