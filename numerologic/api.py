"""The Python API. Its keywords are the command line's options, and the commands call it.

Each function imports its stage only when it is called. None prints to standard output.
"""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from evaluation.probe.settings import ProbeSettings
from evaluation.settings import EvaluateSettings, ReportSettings
from numerologic.experiments.running.settings import LaunchSettings
from numerologic.results import Dataset, Report, Run, Scores
from numerologic_core.artifacts.storage import AnyPath, Folder
from numerologic_core.console import note
from numerologic_core.errors import UsageError
from numerologic_core.formats import Format, format_name, is_name
from numerologic_core.options import option
from numerologic_core.settings import Settings
from pipeline.settings import BuildSettings, Execution
from pretrain.settings import ExportSettings, TrainSettings

if TYPE_CHECKING:
    from evaluation.rendering import Document
    from numerologic.experiments.start import Request
    from numerologic_core.modeling.generation import Model

OwnFormats = str | Format | Iterable[str | Format]
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _takes(*classes: type[Settings]) -> Callable[[_Function], _Function]:
    """List the settings of these classes in a function's signature and docstring, for `help`."""

    def describe(function: _Function) -> _Function:
        signature, lines = inspect.signature(function), [inspect.getdoc(function), "\nOptions:"]
        *parameters, _ = signature.parameters.values()
        for settings in classes:
            for name, help in settings.offered().items():
                lines.append(f"    {name}: {help.text}")
                if name not in signature.parameters:
                    default = settings.model_fields[name].default
                    kind = inspect.Parameter.KEYWORD_ONLY
                    parameters.append(inspect.Parameter(name, kind, default=default))
        function.__doc__ = "\n".join(map(str, lines))
        cast(Any, function).__signature__ = signature.replace(parameters=parameters)
        return function

    return describe


def _text(value: Any) -> Any:
    """Return a path or a result as text, also in a list or a dict, and anything else as it is."""
    if isinstance(value, list | tuple):
        return [_text(item) for item in value]
    if isinstance(value, dict):
        return {key: _text(item) for key, item in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that are not None, with their paths as text."""
    return {name: _text(value) for name, value in options.items() if value is not None}


def _register(formats: OwnFormats) -> None:
    """Make a user's own formats known, so that folders in them can be read."""
    for format in [formats] if isinstance(formats, str | Format) else formats:
        format_name(format)


def build_settings(options: Mapping[str, Any]) -> tuple[BuildSettings, Execution]:
    """Split the options of `build` into what decides the dataset, and where it is built."""
    values = _given(options)
    execution = {name: values.pop(name) for name in Execution.model_fields if name in values}
    return BuildSettings.parse(values), Execution.parse(execution)


@_takes(BuildSettings, Execution)
def build(*, tokenizer: AnyPath, tokens: int | str, out: AnyPath, **options: Any) -> Dataset:
    """Build token-matched datasets in `out`, one for each number format.

    `formats` may hold instances of `Format`. `sources` is a list of dicts, each with a `path` and
    settings of its own, in place of `source`. `beam_options` is a list of Beam's own flags.
    """
    settings, execution = build_settings({"tokenizer": tokenizer, "tokens": tokens, **options})
    from pipeline.build import build

    manifest = build(settings, _text(out), execution)
    return Dataset(str(Folder.at(out)), {name: arm.tokens for name, arm in manifest.arms.items()})


@_takes(TrainSettings)
def train(
    dataset: AnyPath,
    *,
    arm: str | Format,
    model: AnyPath,
    out: AnyPath,
    own_format: OwnFormats = (),
    **options: Any,
) -> Run:
    """Train a LoRA adapter for `model` on one arm of a dataset, or continue a stopped run."""
    settings = TrainSettings.parse(_given(options))
    _register(own_format)
    from pretrain.train import train

    manifest = train(_text(dataset), arm_name(arm), _text(model), _text(out), settings)
    return Run(str(Folder.at(out)), manifest.format, manifest.metrics)


def arm_name(arm: str | Format) -> str:
    """Return the name of an arm that is given by its name, its format or `file.py:Class`."""
    return arm if is_name(arm) else format_name(arm)


@_takes(EvaluateSettings)
def evaluate(
    model: AnyPath,
    *,
    out: AnyPath,
    dataset: AnyPath | None = None,
    own_format: OwnFormats = (),
    **options: Any,
) -> Scores:
    """Score a run or a model in its own format, and also on the held-out text of `dataset`."""
    settings = EvaluateSettings.parse(_given(options))
    _register(own_format)
    from evaluation.scoring.evaluate import evaluate
    from evaluation.scoring.summary import figures
    from numerologic_core.processes import ProcessGroup

    evaluate(_text(model), _text(out), settings, _text(dataset))
    # Under a launcher, the other processes may end before the first has written the scores.
    is_written = ProcessGroup.launched().is_main_process
    return Scores(str(Folder.at(out)), figures(_text(out)) if is_written else {})


def _report(out: AnyPath, documents: "Sequence[Document]", *, by_folder: bool = False) -> Report:
    data = {document.folder.name: document.data for document in documents}
    verdict = "\n\n".join(document.verdict for document in documents)
    if documents and not by_folder:
        data = documents[0].data
    return Report(str(Folder.at(out)), verdict, data, tuple(documents))


@_takes(ReportSettings)
def report(scores: AnyPath | Iterable[AnyPath], *, out: AnyPath, **options: Any) -> Report:
    """Compare scores, write the tables and plots to `out`, and say how sure one can be."""
    settings = ReportSettings.parse(_given(options))
    folders = [scores] if isinstance(scores, str | os.PathLike) else list(scores)
    from evaluation.report import report

    return _report(out, [report(_text(folders), _text(out), **dict(settings))])


@_takes(LaunchSettings)
def run(
    recipe: AnyPath,
    *,
    out: AnyPath,
    source: AnyPath | None = None,
    mmlu: AnyPath | None = None,
    model: AnyPath | None = None,
    formats: str | Sequence[str | Format] | None = None,
    seeds: str | Sequence[int] | None = None,
    skip_bad: bool = False,
    own_format: OwnFormats = (),
    **options: Any,
) -> Report:
    """Run the experiment of a packaged recipe or a YAML file of any kind, skipping finished jobs.

    `source`, `mmlu`, `model`, `formats` and `seeds` replace the recipe's values. For a probe's
    recipe, the report's `data` has an entry for each model's folder. A single `job` that makes no
    report gives an empty one.
    """
    LaunchSettings.parse(_given(options))  # Any other keyword is a mistake.
    _register(own_format)
    options |= {"source": source, "mmlu": mmlu, "model": model, "formats": formats, "seeds": seeds}
    return run_recipe(recipe, out, None, skip_bad=skip_bad or None, **options)


def request(recipe: AnyPath, out: AnyPath, kind: str | None, **options: Any) -> "Request":
    """Load a recipe for a folder. With a `kind`, it is looked for and read as one of that kind."""
    from numerologic.experiments.start import Request

    return Request.of(_text(recipe), _text(out), kind, _given(options))


def run_recipe(recipe: AnyPath, out: AnyPath, kind: str | None, **options: Any) -> Report:
    """Do what `run` does, for a recipe of any kind or of one."""
    asked = request(recipe, out, kind, **options)
    return _report(out, asked.run(), by_folder=isinstance(asked.recipe, ProbeSettings))


@_takes(ExportSettings)
def export(run: AnyPath, *, out: AnyPath, own_format: OwnFormats = (), **options: Any) -> Run:
    """Merge a run, or one of its milestones, into one model that stock transformers loads."""
    settings = ExportSettings.parse(_given(options))
    _register(own_format)
    from pretrain.export import export

    manifest = export(_text(run), _text(out), **dict(settings))
    return Run(str(Folder.at(out)), manifest.format, manifest.metrics)


@_takes(ProbeSettings)
def probe(
    model: AnyPath | None = None,
    *,
    out: AnyPath,
    recipe: AnyPath | None = None,
    dataset: AnyPath | None = None,
    baseline: AnyPath | None = None,
    own_format: OwnFormats = (),
    **options: Any,
) -> Report:
    """Find how a model, or each model of a recipe, represents numbers and adds them.

    With `dataset`, place values are also read on its held-out text, and compared with `baseline`.
    """
    given = _given(options)
    settings = ProbeSettings.parse(given)
    if (model is None) == (recipe is None):
        raise UsageError(f"Give either a model or {option('recipe')}.")
    _register(own_format)
    if recipe is not None:
        return run_recipe(recipe, out, "probe", dataset=dataset, baseline=baseline, **given)
    from numerologic.experiments.kinds.probe import probe_model

    document = probe_model(_text(model), _text(out), settings, _text(dataset), _text(baseline))
    return _report(out, [document])


def load(
    run: AnyPath,
    *,
    device: str | None = None,
    dtype: str | None = None,
    four_bit: bool = False,
    own_format: OwnFormats = (),
) -> "Model":
    """Open a run, a milestone, an export or a base model, to talk to it in ordinary text."""
    _register(own_format)
    from numerologic_core.modeling.devices import choose_placement, scoring_remedy
    from numerologic_core.modeling.generation import Model
    from numerologic_core.modeling.loading import load_model

    placement = choose_placement(device, dtype, four_bit=four_bit)
    with placement.in_use(scoring_remedy(placement)):
        model = Model(load_model(_text(run), placement), placement)
    note(f"Loaded {_text(run)} on {placement}.")
    return model
