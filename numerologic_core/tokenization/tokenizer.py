"""Loading a transformers tokenizer, giving it a format's markers, and making its codec."""

import hashlib
import json
import os

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from numerologic_core import hub
from numerologic_core.errors import UsageError
from numerologic_core.formats import Format, Plain
from numerologic_core.formats.control import Control
from numerologic_core.tokenization import CHARACTERS
from numerologic_core.tokenization.codec import Codec
from numerologic_core.tokenization.prefix import prefix_only_the_start

_PROBE = "Pay 12.50 for 3,400 (7th) H2O\n8 x"


def _characters() -> PreTrainedTokenizerFast:
    """Make a tokenizer with a token for each byte, and so for each character of a sum."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|endoftext|>")


def load_tokenizer(name: str, *, revision: str | None = None) -> PreTrainedTokenizerFast:
    """Load the tokenizer of a Hub name or a folder, and check that it has what the codec needs."""
    if name == CHARACTERS and not os.path.isdir(name):
        return _characters()
    with hub.loading("tokenizer", name):
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
    if not isinstance(tokenizer, PreTrainedTokenizerFast) or not tokenizer.tokenize("a"):
        raise UsageError(f"{name} has no tokenizer.json, nor files that convert to one.")
    if tokenizer.eos_token_id is None:
        raise UsageError(f"The tokenizer {name} has no end-of-text token. Use a causal model's.")
    return tokenizer


def add_markers(tokenizer: PreTrainedTokenizerFast, format: Format) -> None:
    """Add the format's markers to `tokenizer`, in place, after its last id.

    They are not special tokens: `skip_special_tokens` would drop them and leave the counts,
    which turns a rewritten `12+35` into `212+235`.
    """
    added = tokenizer.get_added_vocab().keys() - set(tokenizer.all_special_tokens)
    for marker in format.markers:
        exists = tokenizer.backend_tokenizer.token_to_id(marker.text) is not None
        if exists and marker.text not in added:
            raise UsageError(
                f"The tokenizer already has a token {marker.text}, so it cannot be a marker of the "
                f"{format.name} format. Give the marker another text."
            )
    if type(format) is not Plain:
        prefix_only_the_start(tokenizer)
    tokenizer.add_tokens([AddedToken(marker.text, normalized=False) for marker in format.markers])


def _added_bos(tokenizer: PreTrainedTokenizerFast) -> int | None:
    first: int = tokenizer.encode("a")[0]
    return first if first == tokenizer.bos_token_id else None


def make_codec(tokenizer: PreTrainedTokenizerFast, format: Format) -> Codec:
    """Make the codec of a tokenizer that already has the format's markers."""
    saved = tokenizer.backend_tokenizer.to_str()
    codec = Codec(saved, format, bos_id=_added_bos(tokenizer), eos_id=tokenizer.eos_token_id)
    plain = codec.text_form(tokenizer.encode(_PROBE, add_special_tokens=False))
    if codec.decode(codec.encode(_PROBE)) != plain:
        raise UsageError(
            f"The tokenizer {tokenizer.name_or_path} cannot carry the {format.name} format: it "
            "changes the text around a number's delimiters. Choose another format or tokenizer."
        )
    if isinstance(codec.format, Control) and not codec.format.adds_ids():
        origin = codec.format.origin.name
        raise UsageError(
            f"With this tokenizer, {origin} takes no more tokens than plain, so {format.name} has "
            f"nothing to fill. Leave it out, and compare {origin} with plain."
        )
    return codec


def fingerprint(tokenizer: PreTrainedTokenizerFast) -> str:
    """Return a checksum of everything that decides which ids a document gets."""
    spec = json.loads(tokenizer.backend_tokenizer.to_str())
    parts = [spec["normalizer"], spec["pre_tokenizer"], spec["model"]]
    parts += [_added_bos(tokenizer), tokenizer.eos_token_id]
    parts.append(sorted((token["id"], token["content"]) for token in spec["added_tokens"]))
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
