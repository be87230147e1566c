"""What a methods section says of the benchmarks and the tests. Only those in use are named."""

from collections.abc import Iterator

from evaluation.measures import NUMERACY_TASKS, Definition
from evaluation.rendering.cells import listed, plural
from evaluation.report.arms.names import setting_value
from evaluation.report.presenting.findings import on_deciding_measure, on_other_measures
from evaluation.report.reading.scores import Scores
from evaluation.report.results import Compared, Pair, Results
from evaluation.report.study import Study

_STYLES = {
    "letters": "the log-likelihood of each answer's letter",
    "cloze": "the log-likelihood of each answer's text",
}
_NUMERACY = {
    NUMERACY_TASKS["likelihood"]: "numerologic's numeracy suite by likelihood",
    NUMERACY_TASKS["generated"]: "numerologic's numeracy suite by generation",
}
_MCNEMAR = "the exact McNemar test and Tango's score interval"
_TANGO = "Tango's score interval"
_NEWCOMBE = "Newcombe's unpaired interval, where only totals were logged"
_JACKKNIFE = "a t interval on the jackknife standard error over documents"
_CLUSTERED = "a paired t interval clustered by document"
_PAIRED_T = "a paired t interval"


def _shots(shots: int | None) -> str:
    return "shots not recorded" if shots is None else f"{shots}-shot"


def _questions(run: Scores) -> str:
    assert run.asked is not None
    n = sum(asked for _, asked in run.totals.values())
    details = [f"{plural(n, 'question')} in {plural(len(run.totals), 'subject')}"]
    if run.asked.limit:
        details.append(f"at most {run.asked.limit:,} of each")
    if run.manifest and run.manifest.questions and run.manifest.questions.revision:
        details.append(f"revision {run.manifest.questions.revision[:12]}")
    styles = [each.asked.style for each in (run, run.cloze) if each and each.asked]
    ways = " and by ".join(_STYLES.get(style, f"the prompt style {style}") for style in styles)
    return f"{run.asked.label} ({', '.join(details)}; {_shots(run.asked.shots)}; by {ways})"


def benchmarks(study: Study) -> Iterator[str]:
    """Yield each thing that was scored, with its size and how it was asked."""
    runs = [run for model in study.models for run in model.runs]
    if asked := [run for run in runs if run.asked]:
        yield _questions(max(asked, key=lambda run: (bool(run.cloze), bool(run.manifest))))
    tasks = {name: task for run in runs for name, task in run.tasks.items()}
    for name, task in sorted(tasks.items()):
        n = task.rows.group_by(["task", "index"]).aggregate([]).num_rows
        yield f"{_NUMERACY.get(name, name)} ({plural(n, 'question')}; {_shots(task.shots)})"
    if read := next((run for run in runs if run.heldout is not None), None):
        assert read.heldout is not None and read.manifest and read.manifest.heldout
        yield (
            f"{plural(read.heldout.num_rows, 'held-out document')} (bits per byte of source text, "
            f"in windows of {read.manifest.heldout.window_bytes:,} bytes)"
        )
    if tested := next((run.numbers for run in runs if run.numbers), None):
        yield (
            f"{plural(tested.num_rows, 'number')} of those documents (each against a copy of "
            "another magnitude and one with another digit)"
        )


def sweep(study: Study, results: Results) -> str:
    """Say which settings were swept and how the variants met, or nothing if none was."""
    swept = [model for model in study.models if model.swept]
    if not swept:
        return ""
    values: dict[str, dict[str, None]] = {}
    for model in swept:
        for key, value in model.swept.items():
            values.setdefault(key, {})[setting_value(value)] = None
    if "loss" in values:
        values.pop("loss_fingerprint", None)
    text = f"We swept {listed([f'{key} ({listed([*each])})' for key, each in values.items()])}"
    if not (chosen := [model for model in swept if model.chosen]):
        if any(values.keys() & set(pair.differs_in) for pair in results.comparisons):
            return f"{text}, and reported every configuration."
        return f"{text}, reported every configuration, and compared arms at equal settings."
    manifest = chosen[0].runs[0].manifest
    assert manifest and manifest.heldout
    return (
        f"{text}, and took each swept arm at its lowest mean bits per byte on the first "
        f"{manifest.heldout.documents // 2:,} of the {manifest.heldout.documents:,} held-out "
        f"documents, which no reported result used ({'; '.join(each.name for each in chosen)})."
    )


def _pairs(results: Results, pairs: list[Pair]) -> str:
    """Name some comparisons, with those that share a baseline together."""
    by_baseline: dict[str, list[str]] = {}
    for pair in pairs:
        baseline, model = (results.model(name).spoken for name in (pair.baseline, pair.model))
        by_baseline.setdefault(baseline, []).append(model)
    texts = [f"{listed(models)} against {name}" for name, models in by_baseline.items()]
    return ", and ".join(texts)


def _kind(results: Results) -> str:
    """Return the word for the leading comparisons, which may only stand in for primary ones."""
    return "primary" if all(pair.primary for pair in results.leading) else "main"


def primary(results: Results) -> str:
    """Say which result the verdict rests on, or nothing if no two models were compared."""
    leading, secondary = (
        [tested.pair for tested in on_deciding_measure(results, family)]
        for family in (results.leading, results.secondary)
    )
    if not (leading and results.deciding):
        return ""
    measure = results.deciding.label
    if results.deciding.on_questions:
        measure += " on all questions"
    compared = _pairs(results, leading)
    text = f"The {_kind(results)} result was the difference in {measure}, for {compared}."
    if secondary:
        text += f" As secondary results, we compared {_pairs(results, secondary)}."
    return text


def _test(measure: Definition, compared: Compared) -> tuple[str, str]:
    """Return what kind of scores a result is of, and how it was tested over its items."""
    if compared.test == "unpaired":
        return "accuracy", _NEWCOMBE
    if compared.gained is not None:
        return "accuracy", _MCNEMAR if compared.test == "mcnemar" else _TANGO
    if measure.source == "heldout":
        return "held-out bits", _JACKKNIFE
    if measure.source == "numbers":
        wider = " (for preferences, widened to hold Tango's interval)"
        return "the held-out numbers", _CLUSTERED + wider
    return "graded scores such as probabilities", _PAIRED_T


def _tested(results: Results) -> list[tuple[Definition, Compared]]:
    """Return the overall result of each measure and comparison that has a test."""
    return [
        (measure, compared)
        for measure in results.measures.values()
        for compared in results.overall(measure).differences
        if compared.p is not None
    ]


def tests(results: Results) -> str:
    """Name the test of each kind of score, or nothing if none was made."""
    by_kind: dict[str, dict[str, None]] = {}
    for kind, test in (_test(*each) for each in _tested(results)):
        by_kind.setdefault(kind, {})[test] = None
    if not by_kind:
        return ""
    if {_MCNEMAR, _TANGO} <= by_kind.get("accuracy", {}).keys():
        others = [test for test in by_kind["accuracy"] if test not in (_MCNEMAR, _TANGO)]
        both = f"{_TANGO} (with the exact McNemar test between two single runs)"
        by_kind["accuracy"] = dict.fromkeys([both, *others])
    clauses = [f"for {kind}, {', or '.join(each)}" for kind, each in by_kind.items()]
    paired = any(compared.test != "unpaired" for _, compared in _tested(results))
    how = "Models were compared item by item" if paired else "Models were compared"
    text = f"{how}, with two-sided tests at 0.05 and 95% intervals: {'; '.join(clauses)}."
    if any(row.differences for row in results.contrasts.values()):
        text += " Whether a gain differed between two sets of questions was tested directly."
    return text


def seed_noise(results: Results) -> str:
    """Say whether and how the intervals count the noise of training, or nothing without tests."""
    compared = [each for _, each in _tested(results)]
    seeded = [each for each in compared if each.test == "seeds"]
    if not seeded:
        return "The intervals left out variation between training runs." if compared else ""
    text = (
        "Scores were means over seeds, and the intervals were widened by the variance between "
        "seeds (Satterthwaite's degrees of freedom, runs paired where their seeds were the same); "
        "p was the level at which an interval met zero."
    )
    if any(min(each.model_runs, each.baseline_runs) >= 3 for each in seeded):
        text += (
            " With three or more runs on both sides, Welch's interval at 97.5% was taken where it "
            "was narrower, except for paired runs' choice probabilities, Brier scores, answer "
            "bits, digit matches and held-out numbers."
        )
    if len(seeded) < len(compared):
        text += " Comparisons of single runs or of totals left that variance out."
    return text


def adjustment(results: Results) -> str:
    """Say which families of p-values are adjusted, or nothing if there is no test."""
    if not _tested(results):
        return ""
    families = []
    if n := sum(pair.p_holm_over_arms is not None for pair in results.comparisons):
        families.append(f"across the {n} {_kind(results)} comparisons")
    if n := sum(pair.p_holm_over_secondary is not None for pair in results.comparisons):
        families.append(f"across the {n} secondary comparisons")
    if (n := len(on_other_measures(results))) > 1:
        families.append(f"across the {n} overall results on other benchmarks that are put in words")
    families.append(
        "across the rows of each breakdown (such as a measure's slices) within one comparison"
    )
    separately = ", separately," if len(families) > 1 else ""
    return (
        f"Adjusted p-values followed Holm's method{separately} {listed(families)}. No other "
        "adjustment was made, and none to any interval."
    )
