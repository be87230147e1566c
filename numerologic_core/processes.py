"""The processes that `torchrun` or `accelerate launch` started, and how they agree."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Self, TypeVar

from numerologic_core.console import note
from numerologic_core.errors import RunError

if TYPE_CHECKING:
    import torch

T = TypeVar("T")
# The others wait while the main process reads or writes a large model.
_PATIENCE = timedelta(hours=1)


@contextmanager
def _with_the_others() -> Iterator[None]:
    """Turn the loss of another process, as when the main one fills the disk, into one line."""
    try:
        yield
    except RuntimeError as error:
        if "by peer" not in str(error):  # Gloo has no type for a closed or reset connection.
            raise
        raise RunError("Another process of this launch has stopped. See its message.") from error


@dataclass(frozen=True)
class ProcessGroup:
    """This process's rank among those of a launcher. The default is one process alone."""

    rank: int = 0
    size: int = 1

    @classmethod
    def launched(cls) -> Self:
        """Read the group from the launcher's environment, without connecting to the others."""
        size = int(os.environ.get("WORLD_SIZE") or 1)
        return cls(int(os.environ.get("RANK") or 0), size) if size > 1 else cls()

    @property
    def is_main_process(self) -> bool:
        """Whether this is the process that writes files and prints."""
        return self.rank == 0

    def note(self, message: str) -> None:
        """Tell the user something once, however many processes there are."""
        if self.is_main_process:
            note(message)

    def connect(self, device: "torch.device") -> None:
        """Connect to the other processes. Each method below waits for all of them to call it."""
        import torch.distributed as dist

        if self.size == 1 or dist.is_initialized():
            return
        backend = dist.get_default_backend_for_device(device)
        gpu = None if device.type == "cpu" else device
        dist.init_process_group(backend, timeout=_PATIENCE, device_id=gpu)
        atexit.register(dist.destroy_process_group)  # A later stage may use the group again.

    def gather(self, value: T) -> list[T]:
        """Return every process's value, in order of rank."""
        import torch.distributed as dist

        values = [value] * self.size
        if self.size > 1:
            with _with_the_others():
                dist.all_gather_object(values, value)
        return values

    def any_rank(self, flag: bool) -> bool:
        """Return True on every rank if `flag` is true on any."""
        return any(self.gather(flag))

    def wait(self) -> None:
        """Return once every process has come here."""
        self.gather(None)

    def add_up(self, tensor: "torch.Tensor") -> None:
        """Replace `tensor` by its sum over all processes."""
        import torch.distributed as dist

        if self.size > 1:
            with _with_the_others():
                dist.all_reduce(tensor)
