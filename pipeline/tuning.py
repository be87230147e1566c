"""Settings for a process that does nothing but build. Call `tune_process` before other imports."""

import atexit
import ctypes
import gc
import logging
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD.
_MALLOC = {-1: 2**28, -2: 2**26, -3: 2**25}
# Beam imports each of these that is installed, which is over half of its start-up.
_CLOUD_CLIENTS = ("apitools", "boto3", "google.api_core", "google.auth", "google.cloud", "pymongo")
_hidden: list[str] = []


@contextmanager
def beam_importing() -> Iterator[None]:
    """Import Beam inside this. In a process tuned for a local job it finds no cloud client."""
    names = [name for name in _hidden if name not in sys.modules]
    sys.modules.update(dict.fromkeys(names))  # type: ignore[arg-type]
    logging.disable(logging.WARNING)  # Beam warns of each client that it does not find.
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
        for name in names:
            del sys.modules[name]


def tune_process(*, local: bool) -> None:
    # Files are read and written through fsspec, so only another runner needs Beam's own clients.
    _hidden[:] = _CLOUD_CLIENTS if local else ()
    # Importing Beam makes a million objects and frees none, so collecting them only costs time.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    # A thread that returns from NumPy or a tokenizer would wait 5 ms for the other's Python.
    sys.setswitchinterval(0.0002)
    # Every unit allocates and frees the same megabytes. Handing them back to the kernel in
    # between costs a tenth of the time in page faults.
    if platform.libc_ver()[0] == "glibc":
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        for option, value in _MALLOC.items():
            ctypes.CDLL(None).mallopt(option, value)
