"""Python runs this first in each process that a test starts, as conftest.py puts it on the path.

Such a process does little but import torch or Beam, and would spend a quarter of its time looking
for garbage among their modules.
"""

import atexit
import gc

gc.set_threshold(2_000_000)
atexit.register(gc.freeze)
