/* One firmware serves every test. QEMU's loader writes which scenario it is to play. */
#include <stdint.h>

enum { TIGHT, ROOMY, CRAMPED, NEVER_THERE, WRONG_SIGN, TRAP, STRAY_WRITE, HANG, WATCHDOG, DWT, NO_COUNTERS, LONG_OP };
#define SCENARIO (*(volatile uint32_t *)0x20000000)

volatile uint32_t *mock_register(uint32_t address);
#define GRADLET_REGISTER(address) (*mock_register(address))

/* The tests plant a call of this in the model's predict. */
void misbehave(void *outputs_end);
