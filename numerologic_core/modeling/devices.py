"""Choosing the device and the precision. Every stage asks `choose_placement`."""

import gc
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from numerologic_core.artifacts.provenance import Hardware
from numerologic_core.errors import RunError, UsageError, first_line, missing_extra, unknown
from numerologic_core.options import option
from numerologic_core.processes import ProcessGroup
from numerologic_core.settings import DtypeName

DTYPES = get_args(DtypeName)
PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"
_CUDA_12 = (
    "pip install uv && "
    "uv pip install --reinstall-package torch --torch-backend cu126 torch=={version}"
)


@dataclass(frozen=True)
class Placement:
    """Where a model computes, and in which precision."""

    device: torch.device  # With `spread`, the GPU that gets the inputs.
    dtype: torch.dtype
    four_bit: bool = False  # The decoder's linear layers are held in NF4.
    spread: bool = False  # The layers are divided among all GPUs.

    @property
    def dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def precision(self) -> str:
        """The dtype's name, followed by `-nf4` for 4-bit weights."""
        return f"{self.dtype_name}-nf4" if self.four_bit else self.dtype_name

    def __str__(self) -> str:
        where = f"{len(gpus())} GPUs" if self.spread else device_name(self.device)
        weights = " with 4-bit weights" if self.four_bit else ""
        return f"{where} in {self.dtype_name}{weights}"

    def hardware(self) -> Hardware:
        """Return the device's model, and the number of GPUs that a launcher's processes share."""
        if self.device.type == "cpu":
            name = torch.cpu.get_capabilities().get("cpu_name")
            return Hardware(name=f"CPU ({name})" if name else "CPU")
        backend, name = torch.get_device_module(self.device), self.device.type
        if hasattr(backend, "get_device_name"):
            name = backend.get_device_name(self.device)
        count = len(gpus()) if self.spread else ProcessGroup.launched().size
        return Hardware(name=name, count=count)

    def autocast(self) -> torch.autocast:
        """Compute in this dtype, also with the trained weights, which are float32."""
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if mixed else None, enabled=mixed)

    @contextmanager
    def computing(self, remedy: str | None = None) -> Iterator[None]:
        """Compute on this device, and explain running out of memory. One token may do this."""
        backend = torch.get_device_module(self.device)
        # Triton's kernels and NCCL go to the current GPU, whichever one holds the tensors.
        try:
            with backend.device(self.device) if hasattr(backend, "device") else nullcontext():
                yield
        except torch.OutOfMemoryError as error:
            raise RunError(f"Out of memory on {self}. {remedy or scoring_remedy(self)}") from error

    @contextmanager
    def in_use(self, remedy: str) -> Iterator[None]:
        """Run a stage on this device. `remedy` is what to tell a user who runs out of memory.

        The caller's random state is kept, and the memory is free for the next stage afterwards.
        """
        try:
            with self.computing(remedy), keeping_random_state(self.device):
                yield
        finally:
            self.free_memory()

    def free_memory(self) -> None:
        """Give a GPU back the memory of models that are no longer used."""
        if self.device.type != "cpu":
            gc.collect()  # peft and accelerate leave models in reference cycles.
            torch.get_device_module(self.device).empty_cache()


def scoring_remedy(placement: Placement) -> str:
    """Say how `evaluate` or `generate` could do with less memory."""
    choices = []
    if placement.dtype == torch.float32:
        choices.append(option("dtype", "bfloat16"))
    if not placement.four_bit:
        choices.append(option("four_bit", True))
    if len(gpus()) > 1 and not placement.spread and ProcessGroup.launched().size == 1:
        choices.append(option("device", "all"))
    return f"Try again with {' or '.join(choices or [option('device', 'cpu')])}."


def keeping_random_state(device: torch.device) -> AbstractContextManager[None]:
    """Undo any seeding inside the block, on the CPU and on `device`."""
    if device.type == "cpu":
        return torch.random.fork_rng([])
    return torch.random.fork_rng([device.index or 0], device_type=device.type)


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Keep attention away from cuDNN, which takes up to half a second to plan each new shape."""
    backends = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    with sdpa_kernel([*backends, SDPBackend.OVERRIDEABLE]):
        yield


def gpus() -> list[torch.device]:
    """Return the GPUs that torch finds. Apple's are left out, and are used only when named."""
    kind = torch.accelerator.current_accelerator(check_available=True)
    if kind is None or kind.type == "mps":
        return []
    return [torch.device(kind.type, index) for index in range(torch.accelerator.device_count())]


def device_name(device: torch.device) -> str:
    """Return a name such as `cpu` or `cuda:0 (NVIDIA H100)`."""
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return str(device)


def nvidia_driver() -> str | None:
    """Return the version of NVIDIA's driver, or None if `nvidia-smi` is missing or fails."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return next(iter(answer.stdout.split()), None) if answer.returncode == 0 else None


def _has_nvidia_card() -> bool:
    """Look on the PCI bus, which shows a card even without a driver."""
    return any(
        (card / "vendor").read_text().strip() == _NVIDIA_VENDOR
        and (card / "class").read_text().startswith(_DISPLAY_CLASS)
        for card in PCI_DEVICES.glob("*")
    )


def _install_cuda_12() -> str:
    command = _CUDA_12.format(version=torch.__version__.partition("+")[0])
    return f"install torch's CUDA 12 build: `{command}`"


def _refuse_unusable_card() -> None:
    """Raise if this machine has an NVIDIA card that torch does not find."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return  # The user has hidden the cards.
    driver = nvidia_driver()
    if driver is None and not _has_nvidia_card():
        return
    if driver is None:
        cause = (
            "no working driver. Install NVIDIA's driver, so that `nvidia-smi` lists the card; "
            "in Docker, add `--gpus all`"
        )
    elif torch.version.cuda is None:
        cause = f"torch {torch.__version__} is built for CPUs alone. Instead, {_install_cuda_12()}"
    else:
        cause = (
            f"torch's CUDA {torch.version.cuda} does not start on it, with driver {driver}. Check "
            f"CUDA_VISIBLE_DEVICES. CUDA 13 needs driver 580; with an older one, "
            f"{_install_cuda_12()}"
        )
    raise UsageError(
        f"This machine has an NVIDIA card, but {cause}. "
        f"To use the CPU all the same, give {option('device', 'cpu')}."
    )


def _check_gpu(device: torch.device) -> None:
    """Run one kernel: torch lists a card for which it has none, such as a V100 under CUDA 13."""
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        raise UsageError(
            f"torch cannot compute on {device}: {first_line(error)}. Check with `nvidia-smi` that "
            f"it is free. For a card as old as a V100, {_install_cuda_12()}. "
            f"To use the CPU, give {option('device', 'cpu')}."
        ) from error


def _choose_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    if name == "mps" and torch.mps.is_available():
        return torch.device("mps")
    available = gpus()
    if not available:
        _refuse_unusable_card()
        if name in ("auto", "all"):
            return torch.device("cpu")
    any_gpu = ["auto", "all", *{gpu.type for gpu in available}]
    names = [*any_gpu, *map(str, available)]
    if name not in names:
        raise unknown("device", name, ["cpu", *names])
    if ProcessGroup.launched().size == 1:
        index = 0 if name in any_gpu else torch.device(name).index
    elif name == "all" or name not in any_gpu:
        raise UsageError(
            f"Each of a launcher's processes takes its own GPU. Leave out {option('device', name)}."
        )
    elif (index := int(os.environ.get("LOCAL_RANK", 0))) >= len(available):
        raise UsageError(
            f"The launcher started more processes than this machine's {len(available)} GPUs. "
            "Start one for each."
        )
    _check_gpu(available[index])
    return available[index]


def _default_dtype(device: torch.device) -> str:
    if device.type in ("cpu", "mps"):
        return "float32"
    backend = torch.get_device_module(device)
    with backend.device(device):
        return "bfloat16" if backend.is_bf16_supported(including_emulation=False) else "float16"


def choose_placement(
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    *,
    four_bit: bool = False,
) -> Placement:
    """Resolve a user's choice of device and dtype. None means `auto`.

    The device is by default this process's GPU, or the CPU on a machine without one. `all` spreads
    the model over every GPU. The dtype is by default bfloat16 on a GPU that has it, float16 on
    any other GPU, and float32 on a CPU.
    """
    dtype = str(dtype or "auto").removeprefix("torch.")
    if dtype not in ("auto", *DTYPES):
        raise unknown("dtype", dtype, ["auto", *DTYPES])
    if four_bit and not find_spec("bitsandbytes"):
        raise missing_extra(option("four_bit"), "bitsandbytes", "gpu")
    chosen = _choose_device(str(device or "auto"))
    if dtype == "auto":
        dtype = _default_dtype(chosen)
    spread = device == "all" and len(gpus()) > 1
    return Placement(chosen, getattr(torch, dtype), four_bit, spread)
