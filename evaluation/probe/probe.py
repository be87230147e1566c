"""Model in, probe folder out."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
from pydantic import ValidationError

from evaluation.probe import behaviour, places, report
from evaluation.probe.analyses import Analyses
from evaluation.probe.prompts import usual_prompts
from evaluation.probe.results import Results
from evaluation.probe.settings import ProbeSettings
from evaluation.rendering.folder import rendered_files
from evaluation.scores import Scored
from evaluation.scoring.work import UNITS, Journal, digest
from numerologic_core.artifacts import folders
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.storage import Folder
from numerologic_core.console import note
from numerologic_core.errors import UsageError
from numerologic_core.modeling.devices import choose_placement
from numerologic_core.modeling.loading import Loaded, load_model
from numerologic_core.modeling.models import describe
from numerologic_core.options import option
from numerologic_core.processes import ProcessGroup

KIND = "probe"


class ProbeManifest(folders.Manifest):
    kind: str = KIND
    model: Scored
    dtype: str
    files: list[str]


def read_results(out: str | Path) -> Results:
    """Those of a finished probe folder."""
    folder = Folder.at(out)
    ProbeManifest.read(folder)
    try:
        results = Results.model_validate_json(folder.read(report.JSON))
    except (OSError, ValidationError) as error:
        raise UsageError(
            f"{folder}/{report.JSON} is missing or damaged. Remove {folder}, and probe again."
        ) from error
    results.location = str(folder)
    return results


def _check_context(loaded: Loaded, prompts: Sequence[str]) -> None:
    codec = loaded.codec
    texts = [prompt.replace("{a}", "359").replace("{b}", "99") for prompt in prompts]
    longest = len(codec.prefix) + max(map(len, codec.encode_batch(texts)))
    if (needed := longest + behaviour.most_tokens(codec)) > loaded.info.context:
        raise UsageError(
            f"A prompt and its answer take up to {needed:,} tokens, and {loaded.info.name} reads "
            f"{loaded.info.context:,}. Give a shorter --prompt."
        )


def probe(
    model: str | Path,
    out: str | Path,
    settings: ProbeSettings,
    dataset: str | Path | None = None,
    baseline: str | Path | None = None,
) -> Results:
    """Probe a model in its own number format, doing only what `out` does not hold yet.

    With `dataset`, place values are read on its held-out documents, also from any `baseline`.
    """
    if dataset is None and (baseline is not None or not settings.analyses):
        cause = (
            "--analyses none leaves nothing to do"
            if baseline is None
            else "--baseline is for the place-value probe"
        )
        raise UsageError(f"{cause}. Add --dataset.")
    folder, info = Folder.at(out), describe(model)
    other = None if baseline is None else describe(baseline)
    if other and other.base_identity != info.base_identity:
        raise UsageError(
            f"{other.name} and {info.name} come from different base models, so their layers do "
            "not compare. Give two runs of one model, or a run and its base."
        )
    data = None if dataset is None else Dataset(dataset)
    numbers = places.find_numbers(data.validation_texts()) if data else []
    prompts = settings.prompt or usual_prompts(info)
    plan = settings.model_dump(exclude={"micro_batch_rows", "device"}) | {
        "model": info.identity,
        "prompt": prompts,
        "baseline": other and other.identity,
        "dataset": data and digest(json.dumps(numbers).encode()),
    }
    output = Output(folder, KIND, plan, changeable=("dtype",))
    if output.is_finished():
        note(f"{folder} is already finished.")
        return read_results(out)

    placement = choose_placement(settings.device, settings.dtype)
    if placement.spread:
        raise UsageError(f"The probe runs on one device. Leave out {option('device', 'all')}.")
    note(f"Probing on {placement}.")
    remedy = f"Try again with a smaller {option('micro_batch_rows')}"
    if placement.dtype == torch.float32:
        remedy += f" or with {option('dtype', 'bfloat16')}"
    with placement.scoring(f"{remedy}."), torch.no_grad():
        # Before the claim: a model that does not load leaves no folder behind.
        loaded = load_model(model, placement)
        if settings.analyses:
            _check_context(loaded, prompts)
        with output.claim():
            journal = Journal(folder, ProcessGroup(), placement.precision)
            analyses = Analyses(loaded, settings, journal)
            analyses.of_sums(prompts)
            results = analyses.results
            if data:
                analyses.of_places(numbers, other, placement)
                results.notes += [
                    f"{each.name} was trained on another dataset, which may hold these documents."
                    for each in filter(None, [info, other])
                    if each.trained and each.dataset != data.manifest.identity
                ]
            _write(folder, results, placement.precision)
        del loaded, analyses  # So that leaving the block frees the model.
    return results


def _write(folder: Folder, results: Results, precision: str) -> None:
    results.location = str(folder)
    files = rendered_files(report.document(results))
    for name, content in files.items():
        folder.write(name, content)
    versions = folders.versions("torch", "transformers", "tokenizers", "peft", "matplotlib")
    manifest = ProbeManifest(
        versions=versions, model=results.model, dtype=precision, files=[*files]
    )
    manifest.write(folder)
    folder.remove(UNITS)
