import gc
import os
import runpy

import pytest

# Test processes already run side by side, and threaded BLAS only makes them fight for cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_finish():
    """What is loaded by now lives to the end, so the garbage collector need not walk it again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def spoken_words(tmp_path_factory):
    """The folder of examples/words, with its model and recordings."""
    from support import needs  # It loads NumPy, which must come after the setting above.

    needs.tool("espeak-ng")
    folder = tmp_path_factory.mktemp("words")
    runpy.run_path(needs.ROOT / "examples/words/make_model.py")["main"](folder)
    return folder
