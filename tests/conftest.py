import os

# Test processes already run side by side, and threaded BLAS only makes them fight for cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
