"""Number losses, which are added to the cross-entropy wherever the next token is a digit.

A setting names one by a text: a built-in name, `file.py:Class`, or the key under which this
process keeps an instance. Importing this package does not import torch.
"""

from numerologic_core import user_code
from numerologic_core.errors import UsageError, unknown
from pretrain.losses import own
from pretrain.losses.base import Loss
from pretrain.losses.published import DigitEntropyLoss, NumberTokenLoss

CROSS_ENTROPY = "cross-entropy"  # No number loss.
LOSSES: dict[str, Loss] = {loss.name: loss for loss in (NumberTokenLoss(), DigitEntropyLoss())}
_NAMES = (CROSS_ENTROPY, *LOSSES)
_EXAMPLE = "losses.py:Squared"

# The instances that this process has been given, by keys such as `squared@1f0c93ab`. The end is
# from the fingerprint, since two instances of one class may differ.
_given: dict[str, Loss] = {}


def is_instance_key(text: str) -> bool:
    """Say whether a setting's text stands for an instance, which only one process has."""
    return "@" in text and not user_code.is_location(text)


def loss_text(loss: object) -> str:
    """Return the text that stands for a name, a `file.py:Class` or an instance. No file is run."""
    if not isinstance(loss, str):
        user_code.refuse_class(loss, "loss")
        checked = own.checked(loss, type(loss).__name__, taken=_NAMES)
        key = f"{checked.name}@{own.fingerprint(checked)[:8]}"
        _given[key] = checked
        return key
    if user_code.is_location(loss):
        user_code.split_location(loss, "loss", _EXAMPLE)
    elif loss not in _NAMES and not is_instance_key(loss):
        raise unknown("loss", loss, [*_NAMES, "file.py:Class"])
    return loss


def load_loss(text: str) -> Loss | None:
    """Return the loss that a setting names, or None for plain cross-entropy. This runs a file."""
    if user_code.is_location(text):
        return own.checked(user_code.instance_from_file(text, "loss", _EXAMPLE), text, taken=_NAMES)
    if not is_instance_key(text):
        return LOSSES.get(text)
    if text not in _given:
        raise UsageError(
            f"The loss {text} stands for an instance that another process had. Give the instance "
            f"again, or put its class in a file and give that, as in {_EXAMPLE}."
        )
    return _given[text]
