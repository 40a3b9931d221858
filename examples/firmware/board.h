/* All that main.c needs of the hardware. */
#ifndef BOARD_H
#define BOARD_H

#include "gradlet.h"

/* Prints to the debugger's console. The only conversion is %d. */
void board_print(const char *format, ...);

void board_reset(void) __attribute__((noreturn));

/* Calls on_timer from an interrupt, every so many cycles. */
void board_start_timer(uint32_t cycles);
void on_timer(void);

enum { FLASH_SIZE = 128 * 1024, FLASH_ERASE_SIZE = 4096, FLASH_PROGRAM_SIZE = 8 };
extern const gradlet_flash board_flash;

/* The board will reset after programming this many more bytes of flash, as if its power had failed. */
void board_fail_after(uint32_t bytes);

#endif
