"""Settings for a process that does nothing but build. Call `tune_process` before other imports."""

import atexit
import ctypes
import gc
import os
import platform
import sys

# glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD.
_MALLOC = {-1: 2**28, -2: 2**26, -3: 2**25}


def tune_process() -> None:
    """Tune the garbage collector, thread switching and the allocator for building."""
    # Importing Beam makes a million objects and frees none, so collecting them only costs time.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    # A thread that returns from NumPy or a tokenizer would wait 5 ms for the other's Python.
    sys.setswitchinterval(0.0002)
    # Every chunk allocates and frees the same megabytes. Handing them back to the kernel in
    # between costs a tenth of the time in page faults.
    if platform.libc_ver()[0] == "glibc":
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        for option, value in _MALLOC.items():
            ctypes.CDLL(None).mallopt(option, value)
