"""Goat's stages without a recipe: `goat data` and `goat score`."""

from functools import partial
from pathlib import Path

from evaluation.rendering import Document
from numerologic.experiments.kinds.goat import answer_with_shots
from numerologic.experiments.kinds.goat_settings import DataSettings, ScoreSettings
from numerologic.experiments.kinds.problem_jobs import read_run
from numerologic.experiments.running import launcher
from numerologic.experiments.running.graph import Experiment, Job, report_job
from numerologic.experiments.running.settings import LaunchSettings
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.storage import Folder
from numerologic_core.console import note
from numerologic_core.errors import UsageError
from numerologic_core.modeling.models import FROM_SCRATCH, describe
from numerologic_core.options import option
from numerologic_core.problems.goat.examples import CUE, Examples, draw_tests, source_named
from numerologic_core.problems.goat.settings import ExampleSettings
from numerologic_core.problems.problem import OPENING, tests_of
from numerologic_core.tokenization import CHARACTERS


def examples_of(settings: DataSettings) -> Examples:
    """Return the training examples and the tests that `goat data` writes."""
    source = source_named(settings.task, settings.examples)
    own_tests = "grid" if str(source) == "mix" else str(source)
    tests = draw_tests(settings.test_on or [own_tests], settings)
    opening = "" if settings.tokenizer in (None, CHARACTERS) else OPENING
    return Examples(source, settings.examples, tests, settings.chain, settings, opening)


def _score_jobs(model: str, settings: ScoreSettings, root: Path) -> list[Job]:
    """Return the jobs that have one model answer Goat's problems, and report on it."""
    from evaluation.problems.goat.report import report

    info, dataset_identity = describe(model), None
    if settings.dataset is None:
        drawing = ExampleSettings(tests=settings.tests, seed=settings.seed)
        opening = "" if info.base_model == FROM_SCRATCH else OPENING
        tests = draw_tests(settings.test_on or ["grid"], drawing)
        problems = [test.problem(settings.chain, opening) for test in tests]
    else:
        dataset = Dataset(settings.dataset)
        problems, dataset_identity = tests_of(dataset), dataset.manifest.identity
        if not problems[0].prompt.endswith(CUE):
            raise UsageError(f"{settings.dataset} is not a dataset of `goat data` or `goat run`.")
    name = Path(info.name).name
    if info.trained and info.dataset != dataset_identity:
        name += ", which may have trained on these tests"
        note(
            "This model may have trained on these tests. "
            f"{option('dataset')} gives those that it has not."
        )
    answers = root / "answers"

    def write() -> Document:
        return report(name, [{f"{settings.shots}-shot": [read_run(answers)]}], root / "report")

    ask = partial(answer_with_shots, model, problems, settings.shots, answers, settings.device)
    jobs = [Job(answers.name, "evaluate", ask)]
    return [*jobs, report_job(write, jobs)]


def score(model: str, settings: ScoreSettings, out: str) -> Document:
    """Have one model answer Goat's problems, and return the report."""
    root, command = Folder.at(out).path, "goat score"
    launcher.check_folder(root, command)
    experiment = Experiment(root, command, _score_jobs(model, settings, root))
    [document] = launcher.launch(experiment, LaunchSettings())
    return document
