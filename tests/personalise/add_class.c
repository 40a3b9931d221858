/* Firmware that learns a fourth class. The test puts the model's declarations, `samples` and `labels` ahead of it. */
#define SAMPLES (sizeof labels / sizeof *labels)
static net_features few[10], features;
static net_replay replay;
static uint8_t cells[2][8192];
static int flash_read(void *at, uint32_t offset, void *data, uint32_t size) { return !memcpy(data, (char *)at + offset, size); }
static int flash_program(void *at, uint32_t offset, const void *data, uint32_t size) { return !memcpy((char *)at + offset, data, size); }
static int flash_erase(void *at, uint32_t offset) { return !memset((char *)at + offset, 0xFF, 256); }

static int right(int32_t low, int32_t high) {
    int count = 0;
    for (uint32_t i = 10; i < SAMPLES; i++) {
        float y[NET_CLASSES];
        int32_t best = 0;
        if (labels[i] < low || labels[i] > high || net_predict(&net_a, &net_scratch, samples + 12 * i, y)) continue;
        for (int32_t c = 0; c < NET_CLASSES; c++) best = y[c] > y[best] ? c : best;
        count += best == labels[i] && y[4] == 0.0f;
    }
    return count;
}

static uint32_t *mark;
__attribute__((noinline)) static void paint(void) {
    __asm volatile("mov %0, sp" : "=r"(mark));
    for (volatile uint32_t *word = mark - 2048; word < mark - 8; word++) *word = 0xDEADBEEF;
}
static uint32_t depth(void) {
    volatile uint32_t *word = mark - 2048;
    while (*word == 0xDEADBEEF) word++;
    return (uint32_t)(mark - word) * 4;
}

int main(void) {
    const gradlet_flash weights = {cells[0], flash_read, flash_program, flash_erase, NET_WEIGHTS_REGION_BYTES(256, 8), 256, 8};
    const gradlet_flash memory = {cells[1], flash_read, flash_program, flash_erase, NET_REPLAY_REGION_BYTES(256, 8), 256, 8};
    const int32_t label = NET_FIRST_SPARE_CLASS;
    int kept = -1;
    net_init(&net_a), net_replay_init(&replay);
    CHECK(label == 3 && NET_CLASSES == 5 && right(0, 2) == 60 && right(3, 3) == 0);
    paint();
    for (int i = 0; i < 10; i++) CHECK(!net_extract(&net_a, &net_scratch, samples + 12 * i, few + i));
    net_b = net_a;
    CHECK(net_train_features(&net_a, &net_scratch, few, &label, NULL, NULL) == GRADLET_BAD_LABEL);
    CHECK(net_add_class(&net_a, &net_scratch, 2, 10, few) == GRADLET_BAD_LABEL);
    CHECK(net_add_class(&net_a, &net_scratch, -1, 10, few) == GRADLET_BAD_LABEL);
    CHECK(net_add_class(&net_a, &net_scratch, label, 0, few) == GRADLET_BAD_ARGUMENT);
    CHECK(net_remove_class(&net_a, 0) == GRADLET_BAD_LABEL && !memcmp(&net_a, &net_b, sizeof net_a));

    CHECK(!net_add_class(&net_a, &net_scratch, label, 10, few) && net_has_class(&net_a, label) && !net_has_class(&net_a, 4));
    CHECK(right(3, 3) >= 14 && right(0, 2) >= 54);
    net_b = net_a;
    for (int i = 0; i < 10; i++) CHECK(!net_replay_add(&replay, few + i, label));
    for (int epoch = 0; epoch < 10; epoch++) CHECK(!net_replay_train(&net_a, &net_scratch, &replay, NULL));
    CHECK(!net_keep_if_better(&net_a, &net_scratch, &net_b, 10, few, labels, &kept) && kept == 1);
    CHECK(right(0, 3) == 80);

    CHECK(!net_save_weights(&net_a, &net_scratch, &weights) && !net_replay_save(&net_a, &net_scratch, &replay, &memory));
    net_init(&net_a), net_replay_init(&replay);
    CHECK(!net_has_class(&net_a, label) && net_replay_count(&replay, label) == 0);
    CHECK(net_replay_load(&net_a, &net_scratch, &replay, &weights) == GRADLET_WRONG_MODEL);
    CHECK(net_load(&net_a, &net_scratch, &weights) == GRADLET_WEIGHTS_ONLY && !net_replay_load(&net_a, &net_scratch, &replay, &memory));
    CHECK(right(0, 3) == 80 && net_replay_count(&replay, label) == 10);
    CHECK(depth() <= NET_STACK_BYTES);

    CHECK(net_train_begin(&net_a, &net_scratch, samples, &label, NULL, NULL) == GRADLET_AGAIN);
    const gradlet_status busy[] = {
        net_extract(&net_a, &net_scratch, samples, &features),
        net_train_features(&net_a, &net_scratch, few, &label, NULL, NULL),
        net_add_class(&net_a, &net_scratch, 4, 10, few),
        net_remove_class(&net_a, label),
        net_replay_train(&net_a, &net_scratch, &replay, NULL),
        net_replay_save(&net_a, &net_scratch, &replay, &memory),
        net_replay_load(&net_a, &net_scratch, &replay, &memory),
        net_keep_if_better(&net_a, &net_scratch, &net_b, 10, few, labels, NULL),
        net_keep_if_better(&net_b, &net_scratch, &net_a, 10, few, labels, NULL),
    };
    for (uint32_t i = 0; i < sizeof busy / sizeof *busy; i++) CHECK(busy[i] == GRADLET_BUSY);
    puts("done");
    return 0;
}
