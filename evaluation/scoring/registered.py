"""The model that lm-eval's own command and `simple_evaluate` build from their `model_args`."""

from tempfile import TemporaryDirectory
from typing import Any, NoReturn

import torch

from evaluation.scoring.lm import Batches, CodecLM
from evaluation.scoring.work import Journal
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import UsageError
from numerologic_core.formats import Format, format_name
from numerologic_core.modeling import devices, kernels, loading
from numerologic_core.processes import ProcessGroup

_ARGUMENTS = "pretrained (a run, a milestone or an export), dtype, four_bit and own_format"
# lm-eval hands these to every model. Ours sizes its own batches, and runs no model's code.
_IGNORED = {"batch_size", "max_batch_size", "trust_remote_code"}
# lm-eval's command passes this when no device is given, even on a machine without a GPU.
_DEFAULT_DEVICE = "cuda:0"


class RegisteredLM(CodecLM):
    """Loads a model as `evaluate` does, and scores it without a scores folder."""

    def __init__(
        self,
        pretrained: object = None,
        dtype: str | None = None,
        device: str | None = None,
        four_bit: bool = False,
        own_format: str | Format | None = None,
        **others: Any,
    ):
        if unknown := sorted(others.keys() - _IGNORED):
            raise UsageError(f"The model numerologic takes {_ARGUMENTS}, but not {unknown[0]}.")
        if pretrained is None:
            raise UsageError(f"model_args lacks pretrained. It takes {_ARGUMENTS}.")
        if own_format:
            format_name(own_format)
        device = None if device == _DEFAULT_DEVICE else device
        self._placement = placement = devices.choose_placement(device, dtype, four_bit=four_bit)
        self._group = ProcessGroup.launched()
        with placement.in_use(devices.scoring_remedy(placement)):
            self._group.connect(placement.device)
            loaded = loading.load_model(str(pretrained), placement)
            kernels.prepack(loaded.model)
        super().__init__(loaded, self._run_without_saving)
        self._format = loaded.info.format
        self._group.note(f"Scoring {pretrained} in the {self._format} format on {placement}.")

    def _run_without_saving(self, label: str, batches: Batches) -> list[Any]:
        placement = self._placement
        with (
            TemporaryDirectory() as folder,
            placement.computing(),
            devices.without_cudnn_attention(),
        ):
            journal = Journal(Folder.at(folder), self._group, placement.precision)
            return journal.run_batches(label, batches)

    def seed(self) -> int:
        """Return torch's seed, which lm-eval sets from its own option."""
        return torch.initial_seed()

    def get_model_info(self) -> dict[str, Any]:
        """Return what lm-eval adds to its results' `config`. It asks once, when all is scored."""
        self.tell_counts()
        precision = self._placement.precision
        return {"number_format": self._format, "model_dtype": precision, **self.counts()}

    def chat_template(self, chat_template: bool | str = False) -> NoReturn:
        """Refuse a chat template, whose special tokens the codec would read as ordinary text."""
        raise UsageError("The model numerologic applies no chat template. Drop that option.")

    @property
    def tokenizer_name(self) -> NoReturn:
        """lm-eval asks for this only in order to apply a chat template."""
        self.chat_template()
