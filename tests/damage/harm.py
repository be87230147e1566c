"""Ways to damage a stored file, and the small experiment that the tests damage."""

import hashlib
import random
import resource
from contextlib import contextmanager

from numerologic.experiments.recipe_file import PACKAGED

QUESTIONS = PACKAGED / "sample" / "questions"
RECIPE = {
    "build": {"tokens": 2048, "seq_len": 64, "validation_docs": 20, "unit_bytes": 3000},
    "train": {"batch_tokens": 512, "milestone_tokens": 1024, "heldout_docs": 1},
    "evaluate": {"limit": 1, "mmlu": str(QUESTIONS), "label": "sample"},
}
# Their owner may edit these, so they have no checksum.
UNCHECKED = ("README.md", "recipe.yaml")


def flip(file, seed=0):
    content = bytearray(file.read_bytes())
    bit = random.Random(f"{file.name}{seed}").randrange(8 * len(content))
    content[bit // 8] ^= 1 << bit % 8
    file.write_bytes(content)


def harms(file, flips):
    """Flip seeded bits of a file one at a time, cut it, empty it, remove it, and put it back."""
    content = file.read_bytes()
    try:
        for seed in range(flips):
            flip(file, seed)
            yield f"flip {seed}"
            file.write_bytes(content)
        for size in (len(content) // 2, 0):
            file.write_bytes(content[:size])
            yield f"cut to {size}"
        file.unlink()
        yield "removed"
    finally:
        file.write_bytes(content)


def files_in(folder):
    """Return a folder's files, without an experiment's logs, which no stage reads."""
    files = (file for file in folder.rglob("*") if file.is_file())
    return sorted(file for file in files if not file.is_relative_to(folder / "jobs"))


def contents(folder):
    """Return the checksum of each file, apart from those that a repair has set aside."""
    names = (file.relative_to(folder) for file in files_in(folder))
    return {
        str(name): hashlib.sha256((folder / name).read_bytes()).hexdigest()
        for name in names
        if "replaced" not in name.parts
    }


def stamps(folder):
    """Return what changes when a file is written again, even with the same bytes."""
    return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in files_in(folder)}


@contextmanager
def room_for(size):
    """Have the kernel refuse to let any file grow past `size`, as a full disk does."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
