/* Start-up, reset, a timer, and a console over semihosting. */
#include "board.h"

#include <stdarg.h>
#include <string.h>

#define AIRCR (*(volatile uint32_t *)0xE000ED0C)
#define CPACR (*(volatile uint32_t *)0xE000ED88)
#define SYST_CSR (*(volatile uint32_t *)0xE000E010)
#define SYST_RVR (*(volatile uint32_t *)0xE000E014)
#define SYST_CVR (*(volatile uint32_t *)0xE000E018)
enum { SYS_WRITEC = 0x03, SYS_EXIT = 0x18, EXIT_DONE = 0x20026, EXIT_ERROR = 0x20023 };

extern char data_start[], data_end[], data_image[], bss_start[], bss_end[], stack_top[];
int main(void);

static void semihost(uint32_t operation, uintptr_t argument) {
    register uint32_t r0 __asm("r0") = operation;
    register uintptr_t r1 __asm("r1") = argument;
    __asm volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

static void print_character(char character) { semihost(SYS_WRITEC, (uintptr_t)&character); }

static void print_number(unsigned number) {
    if (number >= 10) print_number(number / 10);
    print_character((char)('0' + number % 10));
}

void board_print(const char *format, ...) {
    va_list numbers;
    va_start(numbers, format);
    for (; *format; format++) {
        if (format[0] != '%' || format[1] != 'd') {
            print_character(*format);
            continue;
        }
        const int number = va_arg(numbers, int);
        if (number < 0) print_character('-');
        print_number(number < 0 ? -(unsigned)number : (unsigned)number);
        format++;
    }
    va_end(numbers);
}

void board_reset(void) {
    __asm volatile("dsb" ::: "memory");
    AIRCR = 0x05FA0004; /* the key, and SYSRESETREQ */
    for (;;) continue;
}

void board_start_timer(uint32_t cycles) {
    SYST_RVR = cycles - 1;
    SYST_CVR = 0;
    SYST_CSR = 7; /* SysTick counts the processor's clock, and interrupts */
}

static void on_fault(void) {
    board_print("error: processor fault\n");
    semihost(SYS_EXIT, EXIT_ERROR);
}

void on_reset(void) {
    CPACR |= 0xFu << 20; /* the FPU and Helium are off until this */
    __asm volatile("dsb\n isb" ::: "memory");
    memcpy(data_start, data_image, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    semihost(SYS_EXIT, main() ? EXIT_ERROR : EXIT_DONE);
}

__attribute__((section(".vectors"), used)) static void *const vectors[] = {
    stack_top, on_reset, on_fault, on_fault, on_fault, on_fault, on_fault, on_fault, [15] = on_timer};
