"""Which files of a Hub repository make up one split of one config, by the rules of `datasets`.

Only the launcher imports this module, since a worker has no `datasets`.
"""

import glob
import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import Any

from datasets import data_files
from datasets.utils.metadata import MetadataConfigs
from fsspec.utils import glob_translate
from huggingface_hub import DatasetCardData

from numerologic_core.errors import UsageError, first_line, unknown
from numerologic_core.options import option
from pipeline.source_settings import TRAIN

_DEFAULT_CONFIG = "default"


def choose_files(
    repository: str, card: DatasetCardData, paths: Sequence[str], config: str | None, split: str
) -> tuple[str, list[str]]:
    """Return the config's name, and the files of its split among the data files `paths`.

    Without a `config`, the card's default one is taken. A file that the card names in full is
    returned even if it is not among `paths`.
    """
    try:
        config, declaration = _choose_config(repository, card, config)
        splits = _splits(declaration, paths)
    except UsageError:
        raise
    except (ValueError, TypeError, KeyError) as error:
        raise UsageError(
            f"Cannot use the configs in the card of {repository}: {first_line(error).rstrip('.')}. "
            f"Name the files instead, as hf://datasets/{repository}/PATH."
        ) from error
    if split not in splits:
        raise UsageError(
            f"The config {config!r} of {repository} has no split {split!r}. "
            f"Give {option('split')} one of: {', '.join(splits)}."
        )
    return config, splits[split]


def _choose_config(
    repository: str, card: DatasetCardData, name: str | None
) -> tuple[str, dict[str, Any]]:
    declared = MetadataConfigs.from_dataset_card_data(card) or {_DEFAULT_CONFIG: {}}
    # YAML reads a name such as 2023 as a number.
    configs = MetadataConfigs({str(key): value for key, value in declared.items()})
    name = name or configs.get_default_config_name()
    if name is None:
        raise UsageError(
            f"The data set {repository} has {len(configs):,} configs and no default. "
            f"Give {option('config')} one of: {', '.join(configs)}."
        )
    if name not in configs:
        raise unknown("config", name, configs)
    return name, configs[name]


def _splits(declaration: dict[str, Any], paths: Sequence[str]) -> dict[str, list[str]]:
    """Return each split's files, as the card declares them or else as their names suggest."""
    folder = posixpath.normpath(str(declaration.get("data_dir") or ".")).strip("/")
    prefix = "" if folder in (".", "") else f"{folder}/"
    names = [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]
    if declaration.get("data_files") is None:
        splits = _splits_by_name(names)
    else:
        patterns = data_files.sanitize_patterns(declaration["data_files"])
        splits = {split: _matching(patterns[split], names) for split in patterns}
    return {split: [prefix + name for name in splits[split]] for split in splits}


def _splits_by_name(names: Sequence[str]) -> dict[str, list[str]]:
    """Sort files into splits by the first naming scheme that any of them follows.

    `datasets.data_files.get_data_patterns` does the same, but lists the repository anew.
    """
    sharded = data_files.SPLIT_PATTERN_SHARDED
    shards = _matching([sharded.format(split="*")], names)
    shard_splits = sorted({re.split(r"-\d{5}-of-", posixpath.basename(n))[0] for n in shards})
    schemes = [
        {split: [sharded.format(split=split)] for split in shard_splits},
        data_files.DEFAULT_PATTERNS_SPLIT_IN_DIR_NAME,
        data_files.DEFAULT_PATTERNS_SPLIT_IN_FILENAME,
    ]
    splits: dict[str, list[str]] = {}
    for scheme in schemes:
        matches = {str(split): _matching(patterns, names) for split, patterns in scheme.items()}
        if splits := {split: files for split, files in matches.items() if files}:
            break
    # Where no file is named for training, one like `eval_results.csv` must not hide the text.
    claimed = {name for files in splits.values() for name in files}
    unclaimed = [name for name in names if name not in claimed]
    if TRAIN not in splits and (unclaimed or not splits):
        splits[TRAIN] = unclaimed
    return splits


def _matching(patterns: Iterable[str], names: Sequence[str]) -> list[str]:
    """Return the names that match any of the glob patterns."""
    chosen: set[str] = set()
    for pattern in map(posixpath.normpath, patterns):
        if glob.has_magic(pattern):
            chosen.update(filter(re.compile(glob_translate(pattern)).match, names))
        else:
            chosen.add(pattern)
    return sorted(chosen)
