/* Learns and saves to two regions through the STM32 port, while a timer resets the part at random instructions. */
#include "stm32f4xx_hal.h"

#include "net.h"
#include "ports/gradlet_stm32.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define CHECK(claim) ((claim) ? (void)0 : stop("failed: " #claim))

enum { RESETS = 100, QUIET_SAVES = 100 };

/* Sectors 6 and 7, and 2 and 3. Renode 1.16 erases too little of sectors 4 and 5. */
static const uint32_t places[2][2] = {{0x08040000, 256 * 1024}, {0x08008000, 32 * 1024}};

/* What the checks remember across a reset. Renode starts it at zero. */
static volatile struct {
    uint32_t boots, saves, cut_saves, is_saving, erases[2];
    uint32_t acknowledged[2], attempted[2]; /* checksums of states */
} ledger __attribute__((section(".noinit")));

static gradlet_stm32_region regions[2];
static net_state states[2];
static net_arena arena;

static void print(const char *text) {
    for (; *text; text++) REGISTER(0x40011004) = (uint32_t)*text;
}

static void print_count(uint32_t count, const char *what) {
    if (count >= 10) print_count(count / 10, "");
    REGISTER(0x40011004) = '0' + count % 10;
    print(what);
}

static void stop(const char *verdict) {
    REGISTER(0xE000E010) = 0; /* SysTick */
    print(verdict), print("\n");
    for (;;) __asm volatile("wfi");
}

/* Renode's flash is memory that any write changes, so these two check what real cells would enforce. */
static int checked_program(void *context, uint32_t offset, const void *data, uint32_t size) {
    const uint8_t *cells = (const uint8_t *)((gradlet_stm32_region *)context)->address + offset;
    for (uint32_t i = 0; i < size; i++) CHECK(cells[i] == 0xFF);
    return gradlet_stm32_program(context, offset, data, size);
}

static int checked_erase(void *context, uint32_t offset) {
    const gradlet_stm32_region *region = context;
    const uint32_t *cells = (const uint32_t *)(region->address + offset);
    const int error = gradlet_stm32_erase(context, offset);
    ledger.erases[region - regions]++;
    for (uint32_t i = 0; i < region->flash.erase_size / 4; i++) CHECK(cells[i] == 0xFFFFFFFF);
    return error;
}

static uint32_t checksum(const net_state *state) {
    uint32_t sum = net_step(state);
    for (uint32_t i = 0; i < sizeof state->op0_weight; i++) sum = sum * 31 + ((const uint8_t *)state->op0_weight)[i];
    return sum;
}

static void learn_and_save(int index) {
    net_state *state = states + index;
    const float x[8] = {1.0f, (float)(net_step(state) % 5)}, y[4] = {(float)index, x[1]};
    CHECK(net_train(state, &arena, x, y, NULL, NULL) == GRADLET_OK);
    ledger.attempted[index] = checksum(state), ledger.is_saving = 1;
    CHECK(net_save(state, &arena, &regions[index].flash) == GRADLET_OK);
    ledger.acknowledged[index] = ledger.attempted[index], ledger.is_saving = 0, ledger.saves++;
}

static void open_and_load(int index) {
    gradlet_flash *flash = &regions[index].flash;
    CHECK(gradlet_stm32_open(regions + index, places[index][0], places[index][1]) == GRADLET_OK);
    flash->program = checked_program, flash->erase = checked_erase;
    net_init(states + index);
    CHECK(net_load(states + index, &arena, flash) == (ledger.boots ? GRADLET_OK : GRADLET_NO_CHECKPOINT));
    const uint32_t sum = checksum(states + index);
    CHECK(!ledger.boots || sum == ledger.acknowledged[index] || sum == ledger.attempted[index]);
    ledger.acknowledged[index] = ledger.attempted[index] = sum;
}

static void reset(void) {
    REGISTER(0xE000ED0C) = 0x05FA0004;
    for (;;) continue;
}

static void on_fault(void) { stop("failed: processor fault"); }

void on_reset(void) {
    extern char data_start[], data_end[], data_image[], bss_start[], bss_end[];
    REGISTER(0xE000ED88) = 0xFu << 20; /* the FPU */
    REGISTER(0x4001100C) = 0x2008;     /* the UART */
    __DSB(), __ISB();
    memcpy(data_start, data_image, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    open_and_load(0), open_and_load(1);
    ledger.cut_saves += ledger.is_saving, ledger.is_saving = 0;
    if (!ledger.boots++) {
        for (int i = 0; i < QUIET_SAVES; i++) learn_and_save(0);
        print_count(QUIET_SAVES, " saves to sectors of 128 KiB took "), print_count(ledger.erases[0], " erases\n");
        CHECK(ledger.erases[0] <= 1 + QUIET_SAVES / 40);
        learn_and_save(1);
    }
    if (ledger.boots > RESETS) {
        print_count(ledger.saves, " saves, "), print_count(ledger.erases[0] + ledger.erases[1], " erases, ");
        print_count(RESETS, " resets, of which "), print_count(ledger.cut_saves, " cut a save short\n");
        CHECK(ledger.cut_saves > RESETS / 2 && ledger.saves > QUIET_SAVES + RESETS / 2);
        stop("passed");
    }
    REGISTER(0xE000E014) = 1000 + ledger.boots * 2654435761u % 3000000; /* SysTick */
    REGISTER(0xE000E018) = 0, REGISTER(0xE000E010) = 7;
    for (uint32_t turn = ledger.boots;; turn++) learn_and_save(turn % 2);
}

extern char stack_top[];
__attribute__((section(".vectors"), used)) static void *const vectors[] = {
    stack_top, on_reset, on_fault, on_fault, on_fault, on_fault, on_fault, [15] = reset};
