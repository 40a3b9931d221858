/* Runs one scenario through a port, on the part that standard input describes, and prints how many cases it tried.
 * Two models keep their checkpoints in two regions. Each checkpoint's step count is its version. */
#include "firmware.h"
#include "net.h"
#include "other.h"

#define CUT (-1)

static struct {
    uint32_t offset, size;
    int version; /* the last that loaded, or 0 */
    long writes; /* of the last whole save */
} places[2];
static net_state net, net_expected;
static net_arena net_scratch;
static other_state other, other_expected;
static other_arena other_scratch;
static uint32_t rounds, pattern[64], got[64];
static long cases;

static const gradlet_flash *flash_of(int index) {
    chip.writable_from = places[index].offset, chip.writable_to = places[index].offset + places[index].size;
    return &regions[index].flash;
}

static void restart(void) {
    boot();
    for (int index = 0; index < 2; index++) CHECK(!open_region(index, places[index].offset, places[index].size));
}

#define MAKE(name, state, version) \
    (name##_init(&state), state.step = (uint32_t)(version), state.op0_weight[(version) % 32] = (float)(version))

static int save(int index, int version) {
    if (setjmp(chip.power_cut)) return CUT;
    const long writes = chip.writes;
    MAKE(net, net, version), MAKE(other, other, version);
    const gradlet_flash *flash = flash_of(index);
    const int status = index ? other_save(&other, &other_scratch, flash) : net_save(&net, &net_scratch, flash);
    check_that_nothing_is_left_on();
    places[index].writes = chip.writes - writes;
    return status;
}

/* The version that loads, whole, or 0. */
static int loaded(int index) {
    net_init(&net), other_init(&other);
    const gradlet_flash *flash = flash_of(index);
    if (index ? other_load(&other, &other_scratch, flash) : net_load(&net, &net_scratch, flash)) return 0;
    const int version = (int)(index ? other.step : net.step);
    MAKE(net, net_expected, version), MAKE(other, other_expected, version);
    CHECK(index ? !memcmp(&other, &other_expected, sizeof other) : !memcmp(&net, &net_expected, sizeof net));
    return version;
}

/* Saves until the power fails: in any write, in one of a save's last, or in the next erase. */
static void power_cuts(void) {
    int version = 0;
    for (int index = 0; index < 2; index++) {
        CHECK(!loaded(index) && save(index, places[index].version = ++version) == GRADLET_OK);
    }
    for (cases = 0; cases < 40 * rounds; cases++) {
        const int index = cases % 2, kind = cases / 2 % 5;
        const long writes = places[index].writes;
        int status;
        leave_stale_flags();
        if (kind == 4) chip.cut_at_erase = chip.erases + 1;
        else chip.cut_at_write = chip.writes + writes - noise() % (kind % 2 ? writes : 1 + writes / 40);
        while ((status = save(index, ++version)) == GRADLET_OK) places[index].version = version;
        CHECK(status == CUT);
        restart();
        const int now = loaded(index);
        CHECK(now == version || now == places[index].version);
        CHECK(loaded(!index) == places[!index].version);
        places[index].version = now;
        if (noise() % 2) CHECK(save(index, places[index].version = ++version) == GRADLET_OK && loaded(index) == version);
    }
}

/* Each unit but the first opens alone, and erasing it erases no other. Nothing opens that is not whole, equal units. */
static void geometry(void) {
    for (const Unit *unit = chip.units + 1; unit < chip.units + chip.unit_count; unit++, cases++) {
        const Unit *next = chip_unit_at(unit->offset + unit->size);
        places[0].offset = unit->offset, places[0].size = unit->size;
        CHECK(!open_region(0, unit->offset, unit->size));
        const gradlet_flash *flash = flash_of(0);
        CHECK(flash->size == unit->size && flash->erase_size == unit->size && !flash->erase(flash->context, 0));
        CHECK(chip.erases == cases + 1 && chip_is_blank(unit->offset, unit->size));
        CHECK(!open_region(0, unit->offset, 2 * unit->size) == (next && next->size == unit->size));
        CHECK(open_region(0, unit->offset + unit->size / 2, unit->size) == GRADLET_BAD_ARGUMENT);
        CHECK(open_region(0, unit->offset, unit->size / 2) == GRADLET_BAD_ARGUMENT);
        CHECK(open_region(0, unit->offset, 0) == GRADLET_BAD_ARGUMENT);
        CHECK(open_region(0, unit->offset, 0u - unit->size) == GRADLET_BAD_ARGUMENT);
        CHECK(next || open_region(0, unit->offset + unit->size, unit->size) == GRADLET_BAD_ARGUMENT);
    }
    CHECK(save(0, 1) == GRADLET_BAD_ARGUMENT);
#if defined(PORT_ZEPHYR)
    CHECK(gradlet_zephyr_open(regions, 2) == GRADLET_FLASH_ERROR && save(0, 1) == GRADLET_BAD_ARGUMENT);
#elif defined(PORT_NRF52)
    CHECK(gradlet_nrf52_open(regions, 0, 4096) == GRADLET_BAD_ARGUMENT);
#else
    CHECK(open_region(0, 0, chip.units[0].size) == GRADLET_BAD_ARGUMENT);
#endif
}

/* Another firmware, whose recipe needs more room, finds the newest checkpoint at the same address. */
static void grown_region(void) {
    const uint32_t size = places[0].size;
    places[0].size -= flash_of(0)->erase_size;
    restart();
    for (cases = 1; cases <= 7; cases++) CHECK(save(0, (int)cases) == GRADLET_OK);
    places[0].size = size;
    restart();
    CHECK(loaded(0) == 7);
}

static void stale_flags(void) {
    for (; cases < 8; cases++) {
        const gradlet_flash *flash = flash_of(cases % 2);
        leave_stale_flags();
        CHECK(!flash->erase(flash->context, 0));
        leave_stale_flags();
        CHECK(!flash->program(flash->context, 0, pattern, sizeof pattern));
        leave_stale_flags();
        CHECK(!flash->read(flash->context, 0, got, sizeof got) && !memcmp(got, pattern, sizeof got));
    }
}

static void stale_cache(void) {
    for (; cases < 2; cases++) {
        const gradlet_flash *flash = flash_of((int)cases);
        const uint8_t *cells = chip.cells + places[cases].offset;
        for (chip.is_worn = 0; chip.is_worn < 2; chip.is_worn++) {
            CHECK(!flash->read(flash->context, 0, got, sizeof got) && !flash->erase(flash->context, 0));
            CHECK(!flash->read(flash->context, 30, got, 100) && !memcmp(got, cells + 30, 100));
            CHECK(!flash->read(flash->context, 0, got, sizeof got));
            CHECK(!flash->program(flash->context, 0, pattern, sizeof pattern));
            CHECK(!flash->read(flash->context, 0, got, sizeof got) && !memcmp(got, cells, sizeof got));
        }
        CHECK(save((int)cases, 1) == GRADLET_FLASH_ERROR);
    }
}

/* Where there is ECC, every read of a torn word fails. The program units beside it stay readable. */
static void torn_words(void) {
#if defined(FLASH_ECCR_ECCD) || defined(STM32H7)
    const int has_ecc = 1;
#else
    const int has_ecc = 0;
#endif
    for (; cases < 8; cases++) {
        const gradlet_flash *flash = flash_of(cases % 2);
        const uint32_t unit = flash->program_size, torn = (1 + (uint32_t)cases / 4) * unit;
        CHECK(!flash->erase(flash->context, 0));
        chip.marks[places[cases % 2].offset + torn + cases / 2 % 2 * (unit - 1)] = TORN;
        for (int attempt = 0; attempt < 3; attempt++) {
            if (attempt == 1) leave_stale_flags();
            CHECK(!!flash->read(flash->context, torn, got, unit) == has_ecc);
            check_that_nothing_is_left_on();
        }
        CHECK(!flash->read(flash->context, torn - unit, got, unit) && !flash->read(flash->context, torn + unit, got, unit));
#if defined(PORT_ZEPHYR) && defined(FLASH_ECCR_ECCD)
        CHECK(flash->program(flash->context, torn, pattern, unit));
        check_that_nothing_is_left_on();
#endif
    }
}

/* Its count is the erases that 120 saves took. */
static void wear(void) {
    for (int version = 1; version <= 120; version++) CHECK(save(0, version) == GRADLET_OK);
    restart();
    CHECK(loaded(0) == 120);
    cases = chip.erases;
}

static void refused(void) {
    for (; cases < chip.unit_count; cases++) {
        CHECK(open_region(0, chip.units[cases].offset, chip.units[cases].size) == GRADLET_BAD_ARGUMENT);
    }
}

#if defined(PORT_RP2040)
static void busy_core(void) {
    CHECK(save(0, 1) == GRADLET_OK);
    pico_is_other_core_deaf = 1;
    CHECK(save(0, 2) == GRADLET_FLASH_ERROR && loaded(0) == 1);
    pico_is_other_core_deaf = 0;
    CHECK(save(0, 3) == GRADLET_OK && loaded(0) == 3);
    cases++;
}
#endif

int main(int count, char **arguments) {
    Unit *unit = chip.units;
    CHECK(count == 2 && scanf("%u %u %u", &rounds, &chip.size, &chip.options) == 3);
    for (int index = 0; index < 2; index++) CHECK(scanf("%u %u", &places[index].offset, &places[index].size) == 2);
    while (scanf("%u %u %u %u", &unit->bank, &unit->number, &unit->offset, &unit->size) == 4) unit++, chip.unit_count++;
    memset(chip.marks, WRITTEN, CAPACITY); /* an older firmware's zeros */
    for (int i = 0; i < 64; i++) pattern[i] = noise();
#define RUN(start, scenario) if (!strcmp(arguments[1], #scenario)) start(), scenario()
    RUN(restart, power_cuts);
    RUN(restart, geometry);
    RUN(restart, grown_region);
    RUN(restart, stale_flags);
    RUN(restart, stale_cache);
    RUN(restart, torn_words);
    RUN(restart, wear);
    RUN(boot, refused);
#if defined(PORT_RP2040)
    RUN(restart, busy_core);
#endif
    printf("%ld\n", cases);
    return 0;
}
