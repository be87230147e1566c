"""Where training runs: the device, its precision, the other processes, and what makes it fast."""

import ctypes
import gc
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import torch
import torch.distributed as dist
from accelerate import PartialState

from numerologic.console import note
from numerologic.errors import UsageError
from numerologic.models import has_bfloat16
from pretrain.attention import use_blocks
from pretrain.settings import TrainSettings

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX = 1, -1, -4  # glibc's `mallopt` options.
_LAUNCHER_CHOICES = ("ACCELERATE_USE_FSDP", "ACCELERATE_MIXED_PRECISION")


@contextmanager
def launcher_choices_hidden() -> Iterator[None]:
    """`Machine` shards and sets the precision, so the libraries must not do so again."""
    hidden = {name: os.environ.pop(name) for name in _LAUNCHER_CHOICES if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


@dataclass(frozen=True)
class Machine:
    device: torch.device
    dtype: torch.dtype
    rank: int
    processes: int
    fsdp: bool

    @classmethod
    def start(cls, settings: TrainSettings) -> "Machine":
        """Join the processes that `torchrun` or `accelerate launch` began, if any."""
        fsdp = settings.fsdp or os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true"
        state = PartialState(cpu=not torch.cuda.is_available())
        device = state.device if state.device.type == "cuda" else torch.device("cpu")
        if fsdp and settings.four_bit:
            raise UsageError("A 4-bit base cannot be sharded. Launch without FSDP.")
        dtype = settings.dtype
        if dtype == "auto":
            dtype = "bfloat16" if has_bfloat16(device) else "float32"
        processes = state.num_processes
        return cls(
            device, getattr(torch, dtype), state.process_index, processes, fsdp and processes > 1
        )

    def __str__(self) -> str:
        several = f", {self.processes} processes" if self.processes > 1 else ""
        return f"{self.device.type}{several}{' with FSDP' if self.fsdp else ''}"

    @property
    def leads(self) -> bool:
        """Whether this is the process that writes and reports."""
        return self.rank == 0

    def note(self, message: str) -> None:
        if self.leads:
            note(message)

    def anyone(self, wish: bool) -> bool:
        """Whether any process has this wish. Each waits here for the others."""
        if self.processes == 1:
            return wish
        votes = torch.tensor(int(wish), device=self.device)
        dist.all_reduce(votes)
        return bool(votes)

    def wait(self) -> None:
        self.anyone(False)

    def release(self) -> None:
        """Free the GPU for the next stage. The Trainer holds its model in a reference cycle."""
        if self.device.type == "cuda":
            gc.collect()
            torch.cuda.empty_cache()

    def autocast(self) -> torch.autocast:
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, dtype=torch.bfloat16, enabled=mixed)

    def use_fast_kernels(self, model: Any) -> None:
        if self.device.type == "cpu":
            use_blocks(model)
        elif find_spec("liger_kernel"):
            from transformers.integrations.liger import apply_liger_kernel

            # Liger's loss would compute a gradient for every frozen row of the output layer.
            modeling = vars(sys.modules[type(model).__module__])
            stock = dict(modeling)
            apply_liger_kernel(model, {"fused_linear_cross_entropy": False, "rope": False})
            modeling.update(stock)  # It also patches the classes, and so every later model.

    def shard(self, decoder: Any) -> None:
        """Spread the frozen weights of the decoder's layers over the processes, with FSDP2.

        What is trained stays whole in each process, so any set-up can continue a checkpoint.
        """
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        mesh = init_device_mesh(self.device.type, (self.processes,))
        kinds = decoder._no_split_modules or ()
        layers = [module for module in decoder.modules() if type(module).__name__ in kinds]
        if not layers:
            raise UsageError(f"{type(decoder).__name__} names no layers to shard. Leave FSDP out.")
        frozen = {p for layer in layers for p in layer.parameters() if not p.requires_grad}
        whole = set(decoder.parameters()) - frozen
        for module in (*layers, decoder):
            fully_shard(module, mesh=mesh, ignored_params=whole)

    @contextmanager
    def reusing_memory(self) -> Iterator[None]:
        """Keep freed memory in the process while training on a CPU.

        glibc hands each large tensor back to the kernel, which must then zero it and map it again,
        page by page, in every layer of every step.
        """
        if self.device.type != "cpu" or platform.libc_ver()[0] != "glibc":
            yield
            return
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        libc.mallopt(_M_MXFAST, 0)  # Small freed pieces would keep the large ones from merging.
        try:
            yield
        finally:
            libc.mallopt(_M_MMAP_MAX, 65_536)
            libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
            libc.mallopt(_M_MXFAST, 128)
            libc.malloc_trim(0)
