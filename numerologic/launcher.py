"""This process's place among those that `torchrun` or `accelerate launch` started."""

import os


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE") or 1)


def is_first_process() -> bool:
    """Whether this is the process that writes and speaks. One alone is, whatever its rank."""
    return process_count() == 1 or int(os.environ.get("RANK") or 0) == 0
