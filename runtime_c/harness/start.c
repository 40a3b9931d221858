/* Start-up for QEMU's MPS2 and MPS3 boards, with the C library's I/O going to the PC. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define CCR (*(volatile uint32_t *)0xE000ED14)
#define CFSR (*(volatile uint32_t *)0xE000ED28)
#define CPACR (*(volatile uint32_t *)0xE000ED88)
enum { UNALIGN_TRP = 1 << 3, FPU_AND_HELIUM = 0xF << 20 };

extern uint32_t __stack_top;
extern int main(void);
extern void initialise_monitor_handles(void), __libc_init_array(void);
__attribute__((used)) void *__dso_handle;
__attribute__((used)) void _init(void) {}
__attribute__((used)) void _fini(void) {}

/* What -finstrument-functions calls, unless the program has its own. */
#define HOOK __attribute__((weak, used, no_instrument_function))
HOOK void __cyg_profile_func_enter(void *function, void *caller) { (void)function, (void)caller; }
HOOK void __cyg_profile_func_exit(void *function, void *caller) { (void)function, (void)caller; }

#if !defined(__ARM_FEATURE_UNALIGNED) && defined(__thumb2__)
/* newlib's own makes unaligned accesses on these cores, whatever the program's flags. */
HOOK void *memcpy(void *to, const void *from, size_t size) {
    for (size_t i = 0; i < size; i++) ((volatile char *)to)[i] = ((const char *)from)[i];
    return to;
}
#endif

/* By their bits in CFSR. */
static const char *const causes[32] = {
    [0] = "a jump into memory that holds no code (IACCVIOL)",
    [1] = "an access to protected memory (DACCVIOL)",
    [8] = "a jump to an address that has no memory (IBUSERR)",
    [9] = "an access to an address that has no memory (PRECISERR)",
    [16] = "an undefined instruction, or a trap (UNDEFINSTR)",
    [17] = "a jump to an address that is not Thumb code (INVSTATE)",
    [19] = "a floating-point or Helium instruction that the core lacks (NOCP)",
    [24] = "an unaligned access (UNALIGNED)",
};

static void fault(void) {
    const char *cause = "an unexpected exception";
    for (int bit = 0; bit < 32; bit++) {
        if (CFSR >> bit & 1 && causes[bit]) cause = causes[bit];
    }
    fputs("error: processor fault: ", stdout);
    puts(cause);
    exit(3);
}

/* Out of line, so that no float register is saved before the FPU is on. */
__attribute__((noinline)) static void run(void) {
    initialise_monitor_handles();
    __libc_init_array();
    exit(main());
}

__attribute__((no_instrument_function)) void reset(void) {
    /* Helium needs this even without an FPU. A core that has neither ignores it. */
    CPACR |= FPU_AND_HELIUM;
#ifndef __ARM_FEATURE_UNALIGNED
    /* A Cortex-M0+ always traps, but the M3 that stands in for it must be told to. */
    CCR |= UNALIGN_TRP;
#endif
    __asm volatile("dsb\n isb" ::: "memory");
    run();
}

__attribute__((section(".vectors"), used)) static void *const vectors[] = {
    &__stack_top, reset, fault, fault, fault, fault, fault, fault};
