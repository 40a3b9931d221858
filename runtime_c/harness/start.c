/* Start-up for QEMU's MPS2 and MPS3 boards, with the C library's I/O going to the PC. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define CPACR (*(volatile uint32_t *)0xE000ED88)

extern uint32_t __stack_top;
extern int main(void);
extern void initialise_monitor_handles(void), __libc_init_array(void);
__attribute__((used)) void *__dso_handle;
__attribute__((used)) void _init(void) {}
__attribute__((used)) void _fini(void) {}

static void fault(void) {
    puts("error: processor fault");
    exit(3);
}

void reset(void) {
#ifdef __ARM_FP
    CPACR |= 0xFu << 20;
    __asm volatile("dsb\n isb");
#endif
    initialise_monitor_handles();
    __libc_init_array();
    exit(main());
}

__attribute__((section(".vectors"), used)) static void *const vectors[] = {
    &__stack_top, reset, fault, fault, fault, fault, fault, fault};
