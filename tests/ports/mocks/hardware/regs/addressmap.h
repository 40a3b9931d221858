#pragma once
#include "chip.h"

#define XIP_BASE CHIP_BASE
#define XIP_NOCACHE_NOALLOC_BASE (XIP_BASE + 0x3000000)

/* The linker's symbol: the firmware ends inside the first sector. */
char *firmware_end = (char *)window + 1000;
#define __flash_binary_end *firmware_end
