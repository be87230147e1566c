"""The small files by which the `datasets` library opens an arm's shards where they lie."""

import hashlib
from collections.abc import Iterator, Mapping

from numpy.typing import DTypeLike

from numerologic_core.artifacts.checksums import FileRecord
from numerologic_core.artifacts.dataset import shard_path
from pipeline.settings import BuildSettings
from pipeline.writing import packing

VALIDATION_SHARD = "documents"
_CONFIGS = ".huggingface.yaml"  # `load_dataset` reads it as a card's header. JSON is YAML too.


def datasets_files(
    settings: BuildSettings,
    dtype: DTypeLike,
    shards: list[str],
    validation_rows: Mapping[str, int],
    files: Mapping[str, FileRecord],
) -> Iterator[tuple[str, object]]:
    """Yield the name and the JSON content of each file that `datasets` needs.

    `save_to_disk` would write those of `load_from_disk`, but would copy every shard.
    """
    schema = packing.row_schema(dtype, settings.seq_len, padded=settings.match == "documents")
    features = {
        field.name: {
            "feature": {"dtype": str(field.type.value_type), "_type": "Value"},
            "length": settings.seq_len,
            "_type": "List",
        }
        for field in schema
    }
    configs = []
    for arm in settings.formats:
        splits = {
            "train": [shard_path(arm, shard) for shard in shards],
            "validation": [shard_path(arm, VALIDATION_SHARD, "validation")],
        }
        yield f"{arm}/dataset_dict.json", {"splits": list(splits)}
        for split, paths in splits.items():
            yield f"{arm}/{split}/dataset_info.json", {"features": features}
            yield f"{arm}/{split}/state.json", _state(paths, files)
        if not validation_rows[arm]:
            del splits["validation"]  # `load_dataset` refuses an empty split.
        yield f"{arm}/{_CONFIGS}", {"configs": [_config("default", splits, files, f"{arm}/")]}
        configs.append(_config(arm, splits, files))
    # Without this, `load_dataset` on the whole folder would run the arms together as one.
    yield _CONFIGS, {"configs": configs}


def _fingerprint(paths: list[str], files: Mapping[str, FileRecord]) -> str:
    checksums = "".join(files[path].sha256 for path in paths)
    return hashlib.sha256(checksums.encode()).hexdigest()[:16]


def _state(paths: list[str], files: Mapping[str, FileRecord]) -> dict[str, object]:
    return {
        "_data_files": [{"filename": path.rpartition("/")[2]} for path in paths],
        "_fingerprint": _fingerprint(paths, files),
        "_format_columns": None,
        "_format_kwargs": {},
        "_format_type": None,
        "_output_all_columns": False,
        "_split": None,
    }


def _config(
    name: str, splits: dict[str, list[str]], files: Mapping[str, FileRecord], inside: str = ""
) -> dict[str, object]:
    """Describe an arm to `load_dataset`, with its shards in training order, from `inside`."""
    every_path = [path for paths in splits.values() for path in paths]
    return {
        "config_name": name,
        # Its cache goes by the folder's last name and this config, which two datasets may share.
        "description": f"The rows' checksum is {_fingerprint(every_path, files)}.",
        "data_files": [
            {"split": split, "path": [path.removeprefix(inside) for path in paths]}
            for split, paths in splits.items()
        ],
    }
