/* Runs one scenario, by name, and prints how many cases it tried. `net` trains with Adam, `lean` is the same model
 * with plain SGD, and `other` is another model, of 2.7 kB. Checkpoints are known by a version number that their weights hold. */
#include "flash.h"
#include "lean.h"
#include "net.h"
#include "other.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CUT (-1)
#define FLASH (&sim.port)

static net_state state, expected;
static net_arena arena;
static lean_state lean;
static lean_arena lean_scratch;
static other_state other;
static other_arena other_scratch;
static net_saver saver;
static long cases;
static int is_sliced;
static int spared; /* the version of `other` that must outlive every cut, or 0 */

/* Versions from 1000 on are saved as weights alone. */
static void make(net_state *made, int version, int as_loaded) {
    net_init(made);
    for (int i = 0; i < NET_OP0_WEIGHT_SIZE; i++) made->op0_weight[i] = (float)(version + i);
    if (as_loaded && version >= 1000) return;
    made->step = (uint32_t)version, made->seed = 77, made->rate_scale = 0.5f;
    made->op0_weight_m[3] = made->op1_bias_v[1] = (float)version;
}

static int save(int version) {
    make(&state, version, 0);
    memset(&arena, 0xEE, sizeof arena);
    if (!is_sliced || version >= 1000) return (version >= 1000 ? net_save_weights : net_save)(&state, &arena, FLASH);
    memset(&saver, 0xEE, sizeof saver);
    int status = net_save_begin(&state, &saver, FLASH);
    while (status == GRADLET_AGAIN) {
        const long writes = sim.writes;
        status = net_save_resume(&state, &saver);
        CHECK(sim.writes <= writes + 1);
    }
    return status;
}

static int save_until(int version, long cut_at, int cut_when) {
    sim.writes = 0, sim.cut_at = cut_at, sim.cut_when = cut_when;
    if (setjmp(sim.power_cut)) return CUT;
    return save(version);
}

/* The version that loads, whole; or minus the status, with the state untouched. */
static int loaded_by(gradlet_status (*function)(net_state *, net_arena *, const gradlet_flash *)) {
    const long writes = sim.writes;
    make(&state, 999, 0);
    state.pending = 3, state.op0_weight_gradient[0] = 1.0f;
    expected = state;
    const gradlet_status status = function(&state, &arena, FLASH);
    const int is_loaded = status == GRADLET_OK || status == GRADLET_WEIGHTS_ONLY, version = (int)state.op0_weight[0];
    if (is_loaded) make(&expected, version, 1);
    CHECK(!memcmp(&state, &expected, sizeof state) && sim.writes == writes);
    CHECK(!is_loaded || (status == GRADLET_WEIGHTS_ONLY) == (version >= 1000));
    return is_loaded ? version : -status;
}

static int loaded(void) { return loaded_by(net_load); }
static int previous(void) { return loaded_by(net_load_previous); }

static int other_saves(int version) {
    other_init(&other);
    other.step = (uint32_t)version;
    return other_save(&other, &other_scratch, FLASH);
}

static int other_loads(void) {
    const gradlet_status status = other_load(&other, &other_scratch, FLASH);
    return status ? -status : (int)other.step;
}

static uint32_t slot(uint32_t erase, uint32_t program) { return NET_REGION_BYTES(erase, program) / 2; }

/* Cuts a save at each write, and each save after that `depth` deep. Leaves the flash as it was. */
static void cut_everywhere(int version, int depth) {
    static Cells befores[3];
    const int last = loaded();
    copy_cells(&befores[depth], &sim.cells);
    for (long at = 1;; at++) {
        for (int when = depth ? BEFORE : DURING; when <= (depth ? AFTER : UNSEEN); when++) {
            const int status = save_until(version, at, when), now = loaded();
            CHECK(!spared || other_loads() == spared);
            CHECK(status == CUT || status == GRADLET_OK);
            CHECK(now == version || (status == CUT && now == last));
            if (status == CUT) {
                cases++;
                if (depth && when == (at % 2 ? UNSEEN : DURING)) cut_everywhere(version + 1, depth - 1);
                CHECK(save_until(version + 2, 0, 0) == GRADLET_OK && loaded() == version + 2);
                CHECK(now < 0 || previous() == now);
            }
            copy_cells(&sim.cells, &befores[depth]);
            if (status != CUT) return;
        }
    }
}

/* GRADLET_EVERY_GEOMETRY adds the sizes between 8 and 128 KiB, which behave alike. */
static void power_cuts(void) {
    int variant = 0;
    for (uint32_t program = 1; program <= 512; program *= 2, variant++) {
        for (uint32_t erase = 1024; erase <= 128 * 1024; erase *= 2) {
            for (int erased = 0; erased <= 0xFF; erased += 0xFF, variant++) {
                if (erase > 8192 && !getenv("GRADLET_EVERY_GEOMETRY") && (erase < 128 * 1024 || program != 32)) continue;
                /* A spare unit makes records wrap. */
                const uint32_t size = NET_REGION_BYTES(erase, program) + (uint32_t)(variant / 3 % 2) * erase;
                sim_reset(size, erase, program, (uint8_t)erased, variant % 3);
                for (int version = 10; version <= 30; version += 10) {
                    cut_everywhere(version, 1);
                    CHECK(save_until(version, 0, 0) == GRADLET_OK);
                }
            }
        }
    }
}

/* Round and round regions of shared units, with some of the cuts left in place for later saves to meet. */
static void shared_units(void) {
    static const uint32_t programs[] = {1, 8, 32, 256};
    long repeated_claims = 0;
    for (uint32_t i = 0; i < 12; i++) {
        sim_reset((2 + i / 4 % 2) * 8192, 8192, programs[i % 4], i % 3 ? 0xFF : 0, i % 3 == 1);
        sim.cache = i / 2 % 2 ? INVALIDATED : NO_CACHE, is_sliced = i % 5 == 2;
        for (int round = 1; round <= 16; round++) {
            const int version = round * 10 + (noise() % 4 ? 0 : 1000), last = loaded();
            cut_everywhere(version, 0);
            const int status = save_until(version, round % 3 ? 0 : 1 + noise() % 9, DURING + noise() % 2);
            CHECK(loaded() == version || (status == CUT && loaded() == last));
        }
        repeated_claims += sim.repeated_claims;
    }
    CHECK(repeated_claims);
}

static void saves_for_each_erase(void) {
    CHECK(OTHER_REGION_BYTES(1, 1) / 2 >= 2700);
    for (uint32_t program = 1; program <= 128; program *= 2) {
        sim_reset(OTHER_REGION_BYTES(128 * 1024, program), 128 * 1024, program, program % 3 == 1 ? 0xFF : 0, 1);
        for (int version = 1; version <= 3 * 42; version++, cases++) {
            CHECK(other_saves(version) == GRADLET_OK && total_erases() == 1 + (version - 1) / 42);
            sim.reads = 0;
            CHECK(other_loads() == version && sim.reads < 256);
        }
    }
}

/* What cannot be seen to be erased is never shared; nor is a unit that starts with a file, as a debugger flashed it. */
static void unshared_units(void) {
    sim_reset(2 * 8192, 8192, 8, 0xFF, 2);
    for (int version = 1; version <= 6; version++, cases++) CHECK(save(version) == GRADLET_OK && loaded() == version);
    CHECK(total_erases() >= 6);

    sim_reset(2 * 8192, 2048, 1, 0xFF, 0);
    CHECK(save(1) == GRADLET_OK && sim.cells.bytes[8] == 1);
    sim.port.erase_size = 8192, sim.port.program_size = 8;
    memset(sim.cells.marks, WRITTEN, 8192);
    CHECK(loaded() == 1 && save(2) == GRADLET_OK && loaded() == 2 && previous() == 1);
}

/* Damage to any record of a unit costs that record alone, and what was hidden never outranks a later save. */
static void damage_in_a_shared_unit(void) {
    enum { LENGTH = 1480, STRIDE = 1536 };
    static Cells before;
    sim_reset(2 * 16384, 16384, 8, 0xFF, 1);
    for (int version = 1; version <= 6; version++) CHECK(save(version) == GRADLET_OK);
    CHECK(total_erases() == 1 && sim.cells.bytes[5 * STRIDE] == 'G');
    copy_cells(&before, &sim.cells);
    for (uint32_t at = 0; at < 6 * STRIDE; at += at % STRIDE < 60 ? 1 : 123) {
        for (int is_hidden = 0; is_hidden < 2; is_hidden++, cases++) {
            const int spoilt = at % STRIDE < LENGTH ? 1 + (int)at / STRIDE : 0;
            if (is_hidden) sim.hidden_from = at, sim.hidden_to = at + 1;
            else sim.cells.bytes[at] ^= 4;
            CHECK(loaded() == (spoilt == 6 ? 5 : 6) && previous() == (spoilt >= 5 ? 4 : 5));
            CHECK(save(7) == GRADLET_OK);
            sim.hidden_to = 0;
            CHECK(loaded() == 7);
            copy_cells(&sim.cells, &before);
        }
    }
    sim.hidden_from = 2 * STRIDE, sim.hidden_to = 16384;
    CHECK(loaded() == 2 && save(7) == GRADLET_OK);
    sim.hidden_to = 0;
    CHECK(loaded() == 7);
}

/* Our record is in one unit, so the other is erased, though it holds the newest and has room for a smaller record. */
static void torn_erases(void) {
    static Cells before;
    sim_reset(2 * 7168, 7168, 8, 0xFF, 0);
    for (int version = 1; version <= 3; version++) CHECK(save(version) == GRADLET_OK);
    CHECK(other_saves(1) == GRADLET_OK && other_saves(2) == GRADLET_OK && total_erases() == 2);
    copy_cells(&before, &sim.cells);
    for (; cases < 300; cases++) {
        CHECK(save_until(4, 1 + cases % 2, UNSEEN) == CUT && loaded() == 3);
        CHECK(save_until(1005, 0, 0) == GRADLET_OK && loaded() == 1005);
        copy_cells(&sim.cells, &before);
    }
    CHECK(total_erases() > 150);
}

static int other_saves_until(int version, long cut_at, int cut_when) {
    sim.writes = 0, sim.cut_at = cut_at, sim.cut_when = cut_when;
    if (setjmp(sim.power_cut)) return CUT;
    return other_saves(version);
}

/* Updates, reverts, rollbacks, both kinds of save and all kinds of cut, in any order. GRADLET_SEEDS runs more. */
static void random_lives(void) {
    for (int life = getenv("GRADLET_SEEDS") ? atoi(getenv("GRADLET_SEEDS")) : 12; life > 0; life--) {
        const uint32_t erase = 1024u << noise() % 5, program = 1u << noise() % 10;
        sim_reset(OTHER_REGION_BYTES(erase, program) + noise() % 3 * erase, erase, program, noise() % 2 ? 0xFF : 0, noise() % 3);
        for (int round = 1, is_other = 0; round < 200; round++, cases++) {
            is_other ^= noise() % 8 == 0, is_sliced = noise() % 4 == 0;
            int (*const load)(void) = is_other ? other_loads : loaded;
            const int last = load(), before = is_other || noise() % 8 ? 0 : previous();
            const int version = before > 0 ? before : round + (noise() % 4 ? 0 : 1000);
            const long at = noise() % 2 ? 0 : 1 + noise() % (noise() % 2 ? 3 : 16);
            const int status = (is_other ? other_saves_until : save_until)(version, at, noise() % 4), now = load();
            CHECK(status == GRADLET_OK || status == CUT);
            CHECK(now == version || (status == CUT && (now == last || (now < 0 && last < 0))));
        }
    }
}

/* A replay memory's region, say, beside the checkpoints'. */
static void two_regions(void) {
    int last[2] = {-GRADLET_NO_CHECKPOINT, -GRADLET_NO_CHECKPOINT};
    sim_reset(2 * 16384, 16384, 32, 0xFF, 1);
    sim.cache = INVALIDATED, region = regions + 1;
    sim_reset(NET_REGION_BYTES(256, 4), 256, 4, 0, 2);
    for (int version = 1; version < 900; version++, cases++) {
        const int which = noise() % 2;
        region = regions + which;
        const int status = save_until(version, noise() % 40, noise() % 4);
        CHECK(loaded() == version || (status == CUT && loaded() == last[which]));
        last[which] = loaded(), region = regions + !which;
        CHECK(loaded() == last[!which]);
    }
}

/* A port that forgets its cache after a program loses no checkpoint that a save acknowledged. */
static void stale_cache(void) {
    for (uint32_t program = 8; program <= 32; program *= 4) {
        int last = -GRADLET_NO_CHECKPOINT;
        sim_reset(3 * 8192, 8192, program, 0xFF, 0);
        sim.cache = STALE_AFTER_PROGRAM;
        for (int version = 1; version < 200; version++, cases++) {
            const int status = save_until(version, noise() % 30, DURING);
            invalidate(0, sim.port.size);
            CHECK(loaded() == version || (status != GRADLET_OK && loaded() == last));
            last = loaded();
        }
        CHECK(program == 8 || last > 190);
    }
}

/* `other` is the old firmware. With room for it beside two of the new one's, it outlives any number of those. */
static void reverts(void) {
    static const uint32_t erases[] = {256, 2048, 8192};
    for (uint32_t i = 0; i < 4 * COUNT(erases); i++) {
        const uint32_t erase = erases[i / 4], least = OTHER_REGION_BYTES(erase, 8) / 2 + NET_REGION_BYTES(erase, 8);
        sim_reset(least + i % 2 * erase, erase, 8, 0xFF, (int)i % 3);
        for (spared = 0; spared <= (int)i % 4;) CHECK(other_saves(++spared) == GRADLET_OK);
        CHECK(loaded() == -GRADLET_WRONG_MODEL && previous() == -GRADLET_WRONG_MODEL);
        for (int version = 10; version <= 120; version += 10) {
            if (version <= 40) cut_everywhere(version, 0);
            CHECK(save_until(version, 0, 0) == GRADLET_OK && loaded() == version && other_loads() == spared);
            CHECK(previous() == (version > 10 ? version - 10 : -GRADLET_NO_CHECKPOINT));
        }
        /* Where their records take the same room, the new firmware's outlives the revert in its turn. */
        for (int version = 50; version < 60 && erase > 2048; version++) {
            CHECK(other_saves(version) == GRADLET_OK && other_loads() == version && loaded() == 120);
        }
    }
}

/* With room for only two, the old firmware's record lasts until the new one has its own. */
static void reverts_without_room(void) {
    for (int saves = 1; saves <= 3; saves++) {
        sim_reset(OTHER_REGION_BYTES(1024, 8), 1024, 8, 0xFF, saves % 3);
        for (spared = 0; spared < saves;) CHECK(other_saves(++spared) == GRADLET_OK);
        for (long at = 1, status = CUT; status == CUT; at++, cases++) {
            status = save_until(10, at, DURING);
            CHECK(other_loads() == spared);
        }
        spared = 0;
        cut_everywhere(20, 1);
        CHECK(save_until(20, 0, 0) == GRADLET_OK && previous() == 10);
    }
}

static void odd_geometries(void) {
    static const uint32_t geometries[][2] = {{1, 1}, {4, 4}, {32, 8}, {64, 64}, {128, 4}, {264, 264}, {528, 3}, {512, 512}, {96, 24}};
    for (uint32_t i = 0; i < 3 * COUNT(geometries); i++) {
        const uint32_t erase = geometries[i / 3][0], program = geometries[i / 3][1];
        sim_reset(NET_REGION_BYTES(erase, program) + i % 2 * 3 * erase, erase, program, 0xFF, (int)i % 3);
        for (int version = 10; version <= 40; version += 10) {
            if (erase >= 32) cut_everywhere(version, 0);
            CHECK(save_until(version, 0, 0) == GRADLET_OK && loaded() == version);
        }
    }
}

static void mixed_sizes(void) {
    for (int faults = 0; faults < 3; faults++) {
        sim_reset(NET_REGION_BYTES(256, 8), 256, 8, 0xFF, faults);
        for (int round = 1; round < 40; round++) {
            const int version = round * 10 + (noise() & 1) * 1000;
            cut_everywhere(version, 0);
            CHECK(save_until(version, 0, 0) == GRADLET_OK && loaded() == version);
        }
    }
}

static void firmware_update(void) {
    for (int saves = 1; saves < 20; saves++) {
        sim_reset(NET_REGION_BYTES(256, 8), 256, 8, 0xFF, saves % 3);
        make(&expected, 1500, 1);
        lean_init(&lean);
        memcpy(lean.op0_weight, expected.op0_weight, sizeof lean.op0_weight);
        for (int i = 0; i < saves; i++) CHECK(lean_save(&lean, &lean_scratch, FLASH) == GRADLET_OK);
        CHECK(loaded() == 1500);
        cut_everywhere(10, 0);
        CHECK(save_until(10, 0, 0) == GRADLET_OK && lean_load(&lean, &lean_scratch, FLASH) == GRADLET_WEIGHTS_ONLY);
        CHECK(lean.op0_weight[0] == 10.0f && lean.step == 0);
        /* The region grows, while its newest record may wrap round the old end. */
        sim.port.size += 1024;
        cut_everywhere(20, 0);
        CHECK(loaded() == 10);
    }
}

static void other_model(void) {
    sim_reset(NET_REGION_BYTES(256, 8), 256, 8, 0xFF, 0);
    other_init(&other);
    CHECK(OTHER_REGION_BYTES(256, 8) > sim.port.size);
    sim.port.size = OTHER_REGION_BYTES(256, 8);
    CHECK(other_save(&other, &other_scratch, FLASH) == GRADLET_OK);
    sim.port.size = NET_REGION_BYTES(256, 8);
    CHECK(loaded() == -GRADLET_WRONG_MODEL);
    /* There is no room beside it, and it is of no use to this firmware. */
    CHECK(save(1) == GRADLET_OK && loaded() == 1);
    CHECK(other_load(&other, &other_scratch, FLASH) == GRADLET_WRONG_MODEL);
    cases++;
}

static void during_a_sliced_step(void) {
    static const float input[OTHER_INPUT_SIZE] = {1.0f};
    static const int32_t label = 0;
    sim_reset(OTHER_REGION_BYTES(256, 8), 256, 8, 0xFF, 0);
    other_init(&other);
    CHECK(other_train_begin(&other, &other_scratch, input, &label, NULL, NULL) <= GRADLET_AGAIN);
    do {
        CHECK(other_save(&other, &other_scratch, FLASH) == GRADLET_BUSY && other_save_weights(&other, &other_scratch, FLASH) == GRADLET_BUSY);
        CHECK(other_load(&other, &other_scratch, FLASH) == GRADLET_BUSY && other_load_previous(&other, &other_scratch, FLASH) == GRADLET_BUSY);
        cases++;
    } while (other_train_resume(&other, &other_scratch) == GRADLET_AGAIN);
    CHECK(!sim.reads && !sim.writes && other_save(&other, &other_scratch, FLASH) == GRADLET_OK);
}

static void sliced_saves(void) {
    static net_saver second;
    static const float input[NET_INPUT_SIZE] = {1.0f};
    static const int32_t label = 0;
    for (uint32_t erase = 4; erase <= 16384; erase *= 8) {
        for (is_sliced = 0; is_sliced < 2; is_sliced++) {
            region = regions + is_sliced;
            sim_reset(NET_REGION_BYTES(erase, 4) + erase, erase, 4, 0xFF, 0);
            for (int version = 1; version < 12; version++) CHECK(save(version) == GRADLET_OK);
        }
        CHECK(!memcmp(regions[0].cells.bytes, sim.cells.bytes, sim.port.size) && regions[0].writes == sim.writes);
    }
    /* An abort at any point is no worse than a cut. */
    sim_reset(2 * 8192, 8192, 8, 0xFF, 1);
    for (int slices = 0, status = GRADLET_AGAIN; status == GRADLET_AGAIN; slices++, cases++) {
        CHECK(save(1) == GRADLET_OK);
        make(&state, 2, 0);
        status = net_save_begin(&state, &saver, FLASH);
        for (int i = 0; i < slices && status == GRADLET_AGAIN; i++) {
            CHECK(net_save_begin(&state, &saver, FLASH) == GRADLET_BUSY && net_save(&state, &arena, FLASH) == GRADLET_BUSY);
            CHECK(net_load(&state, &arena, FLASH) == GRADLET_BUSY && net_save_resume(&state, &second) == GRADLET_BAD_ARGUMENT);
            CHECK(net_train(&state, &arena, input, &label, NULL, NULL) == GRADLET_BUSY);
            CHECK(net_train_resume(&state, &arena) == GRADLET_BAD_ARGUMENT);
            net_scale_rate(&state, (float)i);
            status = net_save_resume(&state, &saver);
        }
        if (status == GRADLET_AGAIN) CHECK(net_train_abort(&state, &arena) == GRADLET_OK);
        CHECK(net_save_resume(&state, &saver) == GRADLET_BAD_ARGUMENT);
        CHECK(loaded() == 2 || (status == GRADLET_AGAIN && loaded() == 1));
    }
    make(&state, 3, 0);
    memset(&state.op1_bias_v[2], 0xFF, 4);
    expected = state, sim.writes = 0;
    int status = net_save_begin(&state, &saver, FLASH);
    while (status == GRADLET_AGAIN) status = net_save_resume(&state, &saver);
    CHECK(status == GRADLET_DIVERGED && !sim.writes && !memcmp(&state, &expected, sizeof state));
    sim.port.program_size = 0;
    CHECK(net_save_begin(&state, &saver, FLASH) == GRADLET_BAD_ARGUMENT && !memcmp(&state, &expected, sizeof state));
}

static void bit_flips(void) {
    sim_reset(NET_REGION_BYTES(256, 32) + 256, 256, 32, 0xFF, 0);
    CHECK(save(1) == GRADLET_OK && save(2) == GRADLET_OK);
    memset(sim.cells.marks, TORN, CAPACITY); /* so that only the next record's cells are WRITTEN */
    CHECK(save(3) == GRADLET_OK && sim.cells.marks[0] == WRITTEN && sim.cells.marks[sim.port.size - 1] == WRITTEN);
    for (uint32_t bit = 0; bit < 8 * sim.port.size; bit++) {
        if (sim.cells.marks[bit / 8] != WRITTEN) continue;
        sim.cells.bytes[bit / 8] ^= (uint8_t)(1 << bit % 8);
        CHECK(loaded() == 2);
        sim.cells.bytes[bit / 8] ^= (uint8_t)(1 << bit % 8);
        cases++;
    }
    CHECK(loaded() == 3);
}

static void wear_levelling(void) {
    for (int faults = 0; faults < 3; faults++) {
        sim_reset(17 * 512, 512, 16, 0xFF, faults);
        for (int version = 1; version <= 170; version++, cases++) CHECK(save(version) == GRADLET_OK && loaded() == version);
        const long each = 10 * (long)(slot(512, 16) / 512);
        for (int unit = 0; unit < 17; unit++) CHECK(sim.erases[unit] >= each && sim.erases[unit] <= each + 1);
    }
}

static void worn_cells(void) {
    for (int fault = STUCK; fault <= UNREADABLE; fault++) {
        for (uint32_t worn = 0; worn < 12; worn++) {
            sim_reset(12 * 1024, 1024, 8, worn % 2 ? 0xFF : 0, 1);
            sim.faults[worn] = (uint8_t)fault;
            int version = 1;
            for (; version < 40; version++, cases++) CHECK(save(version) == GRADLET_OK && loaded() == version);
            for (uint32_t unit = 0; unit < 12; unit++) CHECK(unit == worn || sim.erases[unit] <= 16);
            cut_everywhere(50, 0);
            /* Everything wears out: saves fail, and the last one stays. */
            if (fault == UNREADABLE) continue;
            memset(sim.faults, fault, sizeof sim.faults);
            CHECK(save_until(60, 0, 0) == GRADLET_FLASH_ERROR && loaded() == version - 1);
        }
    }
}

static void prepare(uint32_t slots, int saves) {
    sim_reset(slots * slot(1024, 8), 1024, 8, 0xFF, 0);
    for (int version = 1; version <= saves; version++) CHECK(save(version) == GRADLET_OK);
    sim.reads = 0;
}

static void outages_in_a_save(void) {
    static const long lengths[] = {1, 2, 3, 7, 30, 100, 1000000};
    for (uint32_t slots = 2; slots <= 4; slots++) {
        for (int saves = 1; saves <= 5; saves++) {
            for (uint32_t i = 0; i < COUNT(lengths); i++) {
                for (long from = 1; from < 90; from++, cases++) {
                    prepare(slots, saves);
                    sim.outage_from = from, sim.outage_to = from + lengths[i];
                    const int status = save(50);
                    sim.outage_to = 0;
                    const int now = loaded();
                    /* A short outage goes unnoticed. One that hides the newest record can cost that record alone. */
                    CHECK(status == GRADLET_OK ? now == 50 : lengths[i] > 2 && (now == 50 || now == saves || now == saves - 1));
                    CHECK(save(51) == GRADLET_OK && loaded() == 51);
                }
            }
        }
    }
}

static void hidden_records(void) {
    const uint32_t size = slot(1024, 8);
    for (uint32_t slots = 2; slots <= 4; slots++) {
        for (int saves = 1; saves <= 6; saves++) {
            for (uint32_t part = 0; part < 2; part++) {
                for (long at = 1, status = CUT; status == CUT; at++, cases++) {
                    prepare(slots, saves);
                    sim.hidden_from = (uint32_t)(saves - 1) % slots * size + part * 600, sim.hidden_to = sim.hidden_from + 8;
                    CHECK(loaded() == (saves > 1 ? saves - 1 : part ? -GRADLET_FLASH_ERROR : -GRADLET_NO_CHECKPOINT));
                    status = save_until(50, at, DURING);
                    sim.hidden_to = 0;
                    const int now = loaded(), has_room = slots > 2 || saves == 1;
                    CHECK(status == CUT || status == GRADLET_OK || !has_room);
                    CHECK(now == 50 || (status != GRADLET_OK && (now == saves || (!has_room && now == saves - 1))));
                }
            }
        }
    }
}

static void outages_in_a_load(void) {
    net_state fresh;
    int was_reset = 0;
    net_init(&fresh);
    for (long from = 1; from < 60; from++) {
        for (int kind = 0; kind < 4; kind++, cases++) {
            prepare(2, 2);
            sim.outage_from = from, sim.outage_to = from + (kind & 2 ? 1000000 : 1), sim.outage_garbles = kind & 1;
            make(&state, 999, 0);
            const gradlet_status status = net_load(&state, &arena, FLASH);
            make(&expected, status == GRADLET_OK ? (int)state.step : 999, 0);
            const int is_fresh = status == GRADLET_FLASH_ERROR && !memcmp(&state, &fresh, sizeof state);
            CHECK(is_fresh || !memcmp(&state, &expected, sizeof state));
            CHECK(kind & 2 || (status == GRADLET_OK && state.step == 2));
            was_reset |= is_fresh;
        }
    }
    CHECK(was_reset);
}

static void rollback(void) {
    for (uint32_t slots = 2; slots <= 3; slots++) {
        prepare(slots, 0);
        CHECK(loaded() == -GRADLET_NO_CHECKPOINT && save(1) == GRADLET_OK && previous() == -GRADLET_NO_CHECKPOINT);
        for (long at = 1, status = CUT; status == CUT; at++, cases++) {
            prepare(slots, 4);
            CHECK(previous() == 3 && loaded() == 4);
            /* Saving makes the rollback last, and no cut leaves the rejected checkpoint alone. */
            status = save_until(3, at, DURING);
            CHECK(loaded() == 3 || (status == CUT && loaded() == 4 && previous() == 3));
        }
        CHECK(save_until(5, 0, 0) == GRADLET_OK && previous() == 3);
    }
}

static void refusals(void) {
    static const uint32_t impossible[][2] = {{0, 8}, {1024, 0}, {1024, 24}, {2048, 1024}, {0x80000000u, 8}};
    static const uint32_t not_finite[] = {0x7FC00000u, 0xFF800000u};
    prepare(2, 1);
    sim.writes = 0;
    for (uint32_t i = 0; i < COUNT(impossible) + 3; i++, cases++) {
        gradlet_flash port = sim.port;
        if (i < COUNT(impossible)) port.erase_size = impossible[i][0], port.program_size = impossible[i][1];
        else if (i == COUNT(impossible)) port.read = NULL;
        else if (i == COUNT(impossible) + 1) port.program = NULL;
        else port.erase = NULL;
        CHECK(net_save(&state, &arena, &port) == GRADLET_BAD_ARGUMENT);
        CHECK(net_load(&state, &arena, &port) == (i > COUNT(impossible) ? GRADLET_OK : GRADLET_BAD_ARGUMENT));
    }
    CHECK(net_save(NULL, &arena, FLASH) == GRADLET_BAD_ARGUMENT && net_save(&state, NULL, FLASH) == GRADLET_BAD_ARGUMENT);
    CHECK(net_save(&state, &arena, NULL) == GRADLET_BAD_ARGUMENT && net_load(&state, &arena, NULL) == GRADLET_BAD_ARGUMENT);
    for (int i = 0; i < 4; i++) {
        make(&state, 2, 0);
        memcpy(i & 2 ? &state.op1_bias[1] : &state.op0_weight_v[5], &not_finite[i & 1], 4);
        CHECK(net_save(&state, &arena, FLASH) == GRADLET_DIVERGED && net_save_weights(&state, &arena, FLASH) == GRADLET_DIVERGED);
    }
    CHECK(!sim.writes && loaded() == 1);
    for (uint32_t program = 1; program <= 512; program *= 2) {
        for (uint32_t erase = program; erase <= 4096; erase *= 2, cases++) {
            const uint32_t allowed = ((uint32_t)sizeof state + 1024 + 4 * program + erase - 1) / erase * erase;
            CHECK(NET_REGION_BYTES(erase, program) <= 2 * allowed);
            for (int version = 1; version < 2000; version += 1000) {
                const uint32_t least = version == 1 ? NET_REGION_BYTES(erase, program) : NET_WEIGHTS_REGION_BYTES(erase, program);
                sim_reset(least - erase, erase, program, 0xFF, 0);
                CHECK(save(version) == GRADLET_NO_SPACE && !sim.writes);
                sim.port.size = least;
                for (int i = 0; i < 3; i++) CHECK(save(version + i) == GRADLET_OK && loaded() == version + i);
            }
        }
    }
}

int main(int count, char **arguments) {
#define RUN(scenario) if (!strcmp(arguments[count - 1], #scenario)) scenario()
    RUN(power_cuts);
    RUN(shared_units);
    RUN(saves_for_each_erase);
    RUN(unshared_units);
    RUN(damage_in_a_shared_unit);
    RUN(torn_erases);
    RUN(random_lives);
    RUN(two_regions);
    RUN(stale_cache);
    RUN(reverts);
    RUN(reverts_without_room);
    RUN(sliced_saves);
    RUN(odd_geometries);
    RUN(mixed_sizes);
    RUN(firmware_update);
    RUN(other_model);
    RUN(during_a_sliced_step);
    RUN(bit_flips);
    RUN(wear_levelling);
    RUN(worn_cells);
    RUN(outages_in_a_save);
    RUN(hidden_records);
    RUN(outages_in_a_load);
    RUN(rollback);
    RUN(refusals);
    printf("%ld\n", cases);
    return 0;
}
