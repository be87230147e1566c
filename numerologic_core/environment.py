"""Setting environment variables for a while, for libraries that take no other instruction."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Set environment variables inside the block, and put the old values back after it."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def without_hub_kernels() -> AbstractContextManager[None]:
    """Keep the libraries from fetching kernels, which are code, from the Hub.

    transformers would do so for a model on a GPU. bitsandbytes, which peft imports, would do so on
    a CPU with AVX-512 BF16; it has no switch, but does without a kernel that is not where it is
    told to look.
    """
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)  # It would say so.
    nowhere = f"kernels-community/quantization-bitsandbytes={os.devnull}"
    return environment(USE_HUB_KERNELS="NO", LOCAL_KERNELS=nowhere)
