"""The tokenizers of a build, prepared once and cached, so that workers need no transformers."""

import copy
import hashlib
import json
import os
import random
import shutil
import string
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from numerologic_core.artifacts.checksums import record_files
from numerologic_core.artifacts.damage import find_damage
from numerologic_core.artifacts.folders import MANIFEST, Manifest, versions
from numerologic_core.artifacts.storage import Folder, explaining_full_disk
from numerologic_core.formats import Cut, Plain, fingerprint_of, get_format
from numerologic_core.tokenization.codec import Codec
from pipeline.sources.ragged import Ragged
from pipeline.tokenization.adaptation import Adapted, adapt
from pipeline.tokenization.backends import GIGATOKEN, REFERENCE, WORD_CACHE, Disagreement
from pipeline.tokenization.encoder import BACKEND_FILE, SPEC, Encoder, EncoderSpec
from pipeline.tokenization.unicode import doubtful_ranges

_LAYOUT = 7  # Raise it when what is prepared changes, so that older entries are passed over.
_LIBRARIES = ("transformers", "tokenizers", GIGATOKEN)
_TOKENIZER_SUFFIXES = {".json", ".txt", ".model", ".tiktoken", ".jinja"}

# What has made tokenizers disagree: numbers at the edges, runs of white space, contractions,
# other scripts, combining marks, control bytes, and spelt-out special tokens and markers.
PROBES = (
    "42",
    " 7 and  8,   9\n\n10\t11 \n 12\r\n13.",
    "It's 3.14, isn't it? They'd paid $1,234.50 (or -0.5%) for H2O in the '90s; 1.2.3 .5 5. 007",
    "The quick brown fox\n\n\njumps    over the lazy dog.  \n",
    "東京2020オリンピック ٣٤ 5½ x² naïve cafe\u0301 1\u0301 😀1😀 \u00a05\u2009000 ▁ 1▁ ▁2",
    "def f(x):\n        return x[0] ** 2  # {2:42} <sn>2<mn>42<en>\n",
    "a\x00b \x041\x1f \x7f 2\x85 3",
    "<s> 1 </s><|endoftext|>2 <unk> <pad>",
    "https://example.org/2024/01/31?id=" + "1234567890" * 30,
    "".join(f"a{sign}café {sign}naïve iPhone{sign}'s\n" for sign in string.punctuation),
)
# More probes are drawn from these, to meet the pre-tokenizer with a cut in many surroundings.
_PROBE_PARTS = (
    *("the", " the", "The", "camelCase", "é", " да", "東", "한", "7", "2024", "'s", "'re", "..."),
    *" .,:-/()=\"'\n\t“",
    *("  ", "\n\n", "\r\n", " ", "\n"),
)
_DRAWN_PROBES, _PARTS_PER_PROBE = 40, 60
_ADDED_TOKENS_PROBED = 500


def prepare(tokenizer: str, formats: tuple[str, ...]) -> Folder:
    """Return a local folder with each format's tokenizer, and the choice of back end."""
    cached = _cache_entry(tokenizer, formats)
    if _is_sound(cached):
        return Folder.at(cached)
    cached.parent.mkdir(parents=True, exist_ok=True)
    with (
        explaining_full_disk(cached.parent),
        tempfile.TemporaryDirectory(dir=cached.parent) as scratch,
    ):
        made = Path(scratch, "prepared")
        _make(tokenizer, formats, Folder.at(made))
        cached = _cache_entry(tokenizer, formats)  # A download has only now pinned a revision.
        if not _is_sound(cached):
            shutil.rmtree(cached, ignore_errors=True)
        with suppress(OSError):  # Another build may have got there first.
            made.rename(cached)
    return Folder.at(cached)


def _is_sound(cached: Path) -> bool:
    return (cached / MANIFEST).exists() and not find_damage(Folder.at(cached))


def fingerprints(formats: Iterable[str]) -> dict[str, str]:
    """Return the fingerprint of each of these formats, by name."""
    return {name: fingerprint_of(name) for name in formats}


def _cache_entry(tokenizer: str, formats: tuple[str, ...]) -> Path:
    key = hashlib.sha256(
        json.dumps([_LAYOUT, fingerprints(formats), versions(*_LIBRARIES)]).encode()
    )
    if os.path.isdir(tokenizer):
        for file in sorted(Path(tokenizer).iterdir()):
            if file.suffix in _TOKENIZER_SUFFIXES and file.is_file():
                key.update(file.name.encode() + hashlib.sha256(file.read_bytes()).digest())
    else:
        # The revision that the Hub's own cache holds: a warm build asks the network nothing.
        from huggingface_hub.constants import HF_HUB_CACHE

        key.update(tokenizer.encode())
        with suppress(OSError):
            repository = "--".join(["models", *tokenizer.split("/")])
            key.update(Path(HF_HUB_CACHE, repository, "refs", "main").read_bytes())
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "numerologic")
    root = Path(os.environ.get("NUMEROLOGIC_CACHE") or home).expanduser()
    return root / "tokenizers" / key.hexdigest()[:32]


def _make(name: str, formats: tuple[str, ...], folder: Folder) -> None:
    from numerologic_core.tokenization import tokenizer as loading  # This imports transformers.

    base = loading.load_tokenizer(name)
    # A copy takes long, so formats with the same markers share one.
    copy_for = cache(lambda markers: copy.deepcopy(base))
    codecs = {}
    for format in map(get_format, formats):
        tokenizer = base if type(format) is Plain else copy_for(tuple(format.markers))
        loading.add_markers(tokenizer, format)
        codecs[format.name] = loading.make_codec(tokenizer, format)
        for key in ("is_local", "local_files_only"):  # How it was loaded is not its content.
            tokenizer.init_kwargs.pop(key, None)
        tokenizer.save_pretrained(folder.path / "tokenizers" / format.name)

    private = sorted({Cut().text}.union(*(codec.marker_ids for codec in codecs.values())))
    adapted = adapt(base.backend_tokenizer.to_str(), len(private))
    first = codecs[formats[0]]
    adapted.suspect_ids += sorted(first.reserved_ids - set(first.marker_ids.values()))
    spec = EncoderSpec(
        fingerprint=loading.fingerprint(base),
        formats=fingerprints(formats),
        bos_id=first.bos_id,
        eos_id=first.eos_id,
        backend=REFERENCE,
        private=private,
        doubtful_ranges=doubtful_ranges(),
    )
    spec.backend, adapted, spec.refusals = _choose_backend(spec, codecs, adapted)
    folder.write(BACKEND_FILE, adapted.model_dump_json())
    folder.write(SPEC, spec.model_dump_json())
    files = record_files(folder, folder.sizes())
    Manifest(kind="tokenizers", versions=versions(*_LIBRARIES), files=files).write(folder)


def _candidates(adapted: Adapted) -> Iterator[tuple[str, Adapted]]:
    """Yield the back ends, the fastest first, each with only the files that it needs."""
    twin = adapted.twin if adapted.twin_characters else ""
    yield GIGATOKEN, adapted.model_copy(update={"tokenizer": "", "twin": twin})
    # The word cache does without one more of its short cuts each time.
    for name, nothing in {"gigatoken": "", "twin": "", "word_starts": [], "word_ends": []}.items():
        adapted = adapted.model_copy(update={name: nothing})
        yield WORD_CACHE, adapted


def _added_token_probes(adapted: Adapted) -> list[str]:
    """Return texts that put the tokenizer's own added tokens beside numbers, letters and spaces."""
    added = json.loads(adapted.tokenizer)["added_tokens"]
    own = [token for token in added if token["id"] < adapted.first_private_id]
    texts = [token["content"] for token in own if not token["special"]][:_ADDED_TOKENS_PROBED]
    return [f"1{text} a{text}b {text}  2 a{text.replace('▁', ' ')}word" for text in texts]


def _choose_backend(
    spec: EncoderSpec, codecs: dict[str, Codec], adapted: Adapted
) -> tuple[str, Adapted, list[str]]:
    """Return the first back end that agrees with the codecs, and why those before it did not."""
    if any(bytes([byte]).isalnum() for byte in adapted.joined):
        return REFERENCE, adapted, ["the tokenizer has tokens of several words"]
    draw = random.Random(0).choices
    drawn = ["".join(draw(_PROBE_PARTS, k=_PARTS_PER_PROBE)) for _ in range(_DRAWN_PROBES)]
    probes, refusals = Ragged.of_texts([*PROBES, *drawn, *_added_token_probes(adapted)]), {}
    for backend, candidate in _candidates(adapted):
        trial = Encoder(spec.model_copy(update={"backend": backend}), codecs, candidate)
        try:
            trial.check(trial.by_backend(probes), probes)
        except Disagreement as disagreement:
            refusals[backend] = f"{backend} {disagreement}"
        else:
            refusals.pop(backend, None)
            return backend, candidate, list(refusals.values())
    return REFERENCE, adapted, list(refusals.values())
