"""The `probe` stage, which analyses a model's inner states and writes a probe folder."""

import json
from collections.abc import Sequence
from functools import partial

import torch
from pydantic import ValidationError

from evaluation.probe.measuring import behaviour, places
from evaluation.probe.measuring.analyses import Analyses
from evaluation.probe.measuring.prompts import usual_prompts
from evaluation.probe.presenting import report
from evaluation.probe.results import Results
from evaluation.probe.settings import ProbeSettings
from evaluation.rendering.folder import rendered_files
from evaluation.scores import ModelManifest
from evaluation.scoring.work import Journal, Written, digest, run_stage
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.storage import AnyPath, Folder
from numerologic_core.errors import UsageError
from numerologic_core.modeling.devices import Placement, gpus
from numerologic_core.modeling.loading import Loaded
from numerologic_core.modeling.models import describe
from numerologic_core.options import option

KIND = "probe"


class ProbeManifest(ModelManifest):
    """Describes a finished probe folder."""

    kind: str = KIND


def read_results(out: AnyPath) -> Results:
    """Read the results of a finished probe folder."""
    folder = Folder.at(out)
    content = ProbeManifest.read(folder).read_file(folder, report.JSON)
    try:
        results = Results.model_validate_json(content.to_pybytes())
    except ValidationError as error:  # Version 0.1.0 recorded no checksum for it to fail.
        raise UsageError(
            f"{folder}/{report.JSON} is damaged. Delete it, and repeat the command."
        ) from error
    results.location = str(folder)
    return results


def _check_context(prompts: Sequence[str], loaded: Loaded) -> None:
    codec = loaded.codec
    texts = [prompt.replace("{a}", "359").replace("{b}", "99") for prompt in prompts]
    longest = len(codec.prefix) + max(map(len, codec.encode_batch(texts)))
    if (needed := longest + behaviour.most_tokens(codec)) > loaded.info.context:
        raise UsageError(
            f"A prompt and its answer take up to {needed:,} tokens, and {loaded.info.name} reads "
            f"{loaded.info.context:,}. Give a shorter {option('prompt')}."
        )


def probe(
    model: AnyPath,
    out: AnyPath,
    settings: ProbeSettings,
    dataset: AnyPath | None = None,
    baseline: AnyPath | None = None,
) -> Results:
    """Probe a model in its own number format, doing only what `out` does not hold yet.

    With `dataset`, place values are read on its held-out documents, also from any `baseline`.
    """
    if dataset is None and baseline is not None:
        raise UsageError(
            f"{option('baseline')} is for the place-value probe. Add {option('dataset')}."
        )
    if dataset is None and not settings.analyses:
        raise UsageError(
            f"{option('analyses', 'none')} leaves nothing to do. Add {option('dataset')}."
        )
    info = describe(model)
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
    if settings.device == "all" and len(gpus()) > 1:
        raise UsageError(f"The probe runs on one device. Leave out {option('device', 'all')}.")

    @torch.no_grad()
    def work(loaded: Loaded, placement: Placement, journal: Journal) -> Written:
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
        results.location = str(Folder.at(out))
        return ProbeManifest, rendered_files(report.document(results))

    run_stage(
        Output(Folder.at(out), KIND, plan, changeable=("dtype",)),
        model,
        work,
        doing="Probing",
        device=settings.device,
        dtype=settings.dtype,
        remedy=_remedy,
        check=partial(_check_context, prompts) if settings.analyses else None,
    )
    return read_results(out)


def _remedy(placement: Placement) -> str:
    narrower = f" or with {option('dtype', 'bfloat16')}" if placement.dtype == torch.float32 else ""
    return f"Try again with a smaller {option('micro_batch_rows')}{narrower}."
