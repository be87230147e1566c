"""`build`: sources in, token-matched Arrow datasets out. This is the launcher's side."""

import hashlib
import json
from pathlib import Path

from numerologic_core import console
from numerologic_core.artifacts import folders
from numerologic_core.artifacts.dataset import DatasetManifest
from numerologic_core.artifacts.storage import Folder
from pipeline.curation import validation
from pipeline.inputs import KIND, Inputs, check_unchanged, finished_manifest, resolve
from pipeline.job.plan import Schedule
from pipeline.job.worker import ENCODERS, Job
from pipeline.settings import BuildSettings, Execution
from pipeline.tokenization.encoder import SPEC
from pipeline.writing import finalize as commit


def build(
    settings: BuildSettings, out: str | Path, execution: Execution | None = None
) -> DatasetManifest:
    """Build the dataset in `out`, or whatever it still lacks."""
    execution = execution or Execution()
    folder = Folder.at(out)
    folder.check_reachable()
    manifest = finished_manifest(settings, folder)
    if manifest is None:
        inputs = resolve(settings, folder)
        if not inputs.check(folder):
            try:
                _build(inputs, folder, execution)
            finally:
                ENCODERS.release()
        manifest = DatasetManifest.read(folder)
        check_unchanged(inputs.listing, manifest, folder)  # Another build may have finished it.
    commit.sweep(folder, settings, manifest)
    return manifest


def _build(inputs: Inputs, folder: Folder, execution: Execution) -> None:
    # Beam takes seconds to import, which a finished folder or a wrong path need not wait for.
    from pipeline.job.rounds import fill_budget
    from pipeline.job.runners import make_runner

    settings = inputs.settings
    runner = make_runner(execution, folder, settings.source)
    schedule = Schedule(inputs.listing.files, settings)
    validation.check_headers(schedule.streams, settings, skip_bad=execution.skip_bad)
    held_out = validation.choose(schedule.streams, settings, skip_bad=execution.skip_bad)
    job = Job(
        folder=folder.location,
        settings=settings,
        prepared=inputs.prepared.path.name,
        held_out=held_out["hash"].to_pylist(),
        units_per_shard=schedule.units_per_shard,
        skip_bad=execution.skip_bad,
    )
    shared = json.dumps([inputs.plan_without_budget, job.held_out])
    schedule.set_keys(hashlib.sha256(shared.encode()).hexdigest())
    if inputs.budget_open:
        with folders.claim(folder, KIND, inputs.plan_without_budget):
            folders.write_plan(folder, KIND, inputs.plan)

    with folders.claim(folder, KIND, inputs.plan) as finished:
        if finished:
            return
        # Staged beside the output, so that workers need neither the Hub nor its token for them.
        for name in sorted(inputs.prepared.sizes(), key=lambda name: name == SPEC):
            job.staged.write(name, inputs.prepared.read(name))
        # A bucket has no locks. Of two builds that began at once, the plan says which goes on.
        folders.check(folder, KIND, inputs.plan)
        survey = fill_budget(job, schedule, runner)
        folders.check(folder, KIND, inputs.plan)
        try:
            receipts = commit.trim(job, survey)
        except commit.Shortfall:
            if any(stream.receipts[number].tokens for stream, number in survey.built):
                folders.write_plan(folder, KIND, inputs.plan_without_budget)
            else:
                commit.sweep(folder, settings, None)
            raise
        if units := sum(receipt.fell_back for receipt in receipts):
            console.note(
                f"{inputs.spec.backend} failed its check against `tokenizers` on {units:,} units, "
                "which fell back to `tokenizers`."
            )
        commit.commit(job, receipts, inputs.listing, held_out, inputs.prepared)
