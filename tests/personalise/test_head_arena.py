"""The arena for firmware that runs the frozen layers elsewhere."""

import gradlet
from support import needs
from support.firmware import PRELUDE, cnn, compiled, declarations, run

EVERY_CALL = """
static uint8_t cells[2][1 << 15];
static int get(void *at, uint32_t offset, void *data, uint32_t size) {
    return !memcpy(data, (char *)at + offset, size);
}
static int put(void *at, uint32_t offset, const void *data, uint32_t size) {
    return !memcpy((char *)at + offset, data, size);
}
static int erase(void *at, uint32_t offset) { return !memset((char *)at + offset, 0xFF, 4096); }
static net_features features;
static net_head_arena head;

static int learn(net_state *state, net_arena *arena) {
    const gradlet_flash flash = {cells[0], get, put, erase, sizeof *cells, 4096, 512};
    const gradlet_flash other = {cells[1], get, put, erase, sizeof *cells, 4096, 512};
    static net_replay replay;
    static net_state before;
    net_results r;
    memset(cells, 0xFF, sizeof cells), net_init(state), net_init(&before), net_replay_init(&replay);
    CHECK(!net_predict_features(state, arena, &features, r.y0));
    CHECK(!net_evaluate_features(state, arena, &features, net_given1, net_RESULTS(r)));
    for (int i = 0; i < 11; i++) CHECK(!net_train_features(state, arena, &features, net_given1, NULL, NULL));
    CHECK(!net_flush(state, arena) && !net_keep_if_better(state, arena, &before, 1, &features, net_given1, NULL));
    CHECK(!net_add_class(state, arena, NET_FIRST_SPARE_CLASS, 1, &features));
    CHECK(!net_replay_add(&replay, &features, 2) && !net_replay_train(state, arena, &replay, NULL));
    CHECK(!net_replay_save(state, arena, &replay, &other) && !net_replay_load(state, arena, &replay, &other));
    CHECK(!net_save(state, arena, &flash) && !net_load(state, arena, &flash));
    return 0;
}

int main(void) {
    net_init(&net_a);
    CHECK(!net_extract(&net_a, &net_scratch, net_given0, &features));
    CHECK(!learn(&net_a, &net_scratch) && !learn(&net_b, NET_HEAD_ARENA(&head)));
    CHECK(net_step(&net_a) == 3 && !memcmp(&net_a, &net_b, sizeof net_a) && sizeof head == NET_HEAD_ARENA_BYTES);
    printf("%d", NET_HEAD_ARENA_BYTES);
}
"""


def test_every_call_without_inputs_keeps_to_the_head_arena(tmp_path):
    recipe = {"train": "last:2", "spare_classes": 1, "replay": {"capacity": 12}, "keep_if_better": "loss"}
    folder = compiled(tmp_path, cnn, **recipe)
    (tmp_path / "main.c").write_text(PRELUDE + declarations(folder) + EVERY_CALL)
    flags = ["-O0", "-fsanitize=address", "-Wall", "-Wextra", "-Wno-unused-variable", f"-I{folder.path}"]
    run("gcc", *flags, tmp_path / "main.c", *folder.sources, "-o", tmp_path / "main")
    nbytes = folder.manifest["features"]["head_arena_bytes"]
    assert run(tmp_path / "main") == str(nbytes)
    assert 512 < nbytes < folder.manifest["memory"]["arena_bytes"]


def test_the_keyword_spotters_head_needs_no_more_than_a_checkpoint_borrows(tmp_path):
    model = needs.corpus("public/mlperf_kws_int8.tflite")
    manifest = gradlet.compile(model, tmp_path, classes=10, train="last:1", cache_features=True)
    assert manifest["features"]["head_arena_bytes"] == 512 and manifest["memory"]["arena_bytes"] > 16_000


def test_a_replay_of_raw_inputs_runs_the_body_and_so_has_no_head_arena(tmp_path):
    folder = compiled(tmp_path, cnn, train="last:1", cache_features=True, replay={"capacity": 8, "keep": "inputs"})
    assert "head_arena_bytes" not in folder.manifest["features"]
    assert "head_arena" not in (folder.path / "net.h").read_text()
