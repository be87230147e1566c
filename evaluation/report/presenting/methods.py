"""A report's methods: a paragraph to paste into a paper, and a table of the same facts.

Both say only what the scores record, and give each arm's value where the arms differ.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from evaluation.rendering.cells import listed, plural
from evaluation.rendering.document import Paragraph, Section, Table
from evaluation.report.arms.models import Model
from evaluation.report.presenting import methods_analysis as analysis
from evaluation.report.presenting import methods_facts as facts
from evaluation.report.presenting.methods_facts import NOT_RECORDED, Fact, Phrase
from evaluation.report.presenting.narrative import lacking_scores
from evaluation.report.reading.scores import one_line
from evaluation.report.results import Results
from evaluation.report.study import Study
from numerologic_core.artifacts.folders import versions
from numerologic_core.artifacts.provenance import Stage

# The libraries that the paragraph names. The table has them all.
_CITED = ("numerologic", "torch", "transformers", "peft", "lm-eval")
# The paragraph's sentences on training: how each opens, and its clause for each fact's label.
_TRAINING = (
    ("The training text came from", {"Sources": "{}"}),
    (
        "We",
        {
            "Filters": "{}",
            "Decontamination": "{}",
            "Held-out text": "held out {}",
            "Packing": "packed the training text into {}",
        },
    ),
    ("We trained with", {"Method": "{}"}),
    ("The loss was", {"Loss": "{}"}),
    ("Each run covered", {"Training length": "{}"}),
    (
        "We used",
        {
            "Optimiser": "{}",
            "Batch": "{}",
            "Peak learning rate": "a peak learning rate of {}",
            "Schedule": "{}",
        },
    ),
    ("The peak rate of the added tokens' embeddings was", {"Rate of added tokens": "{}"}),
    ("The peak rate of the original embeddings was", {"Rate of other embeddings": "{}"}),
    ("Training ran", {"Training precision": "in {}", "Training hardware": "on {}"}),
)


def _either(values: Iterable[object]) -> str:
    *others, last = dict.fromkeys(map(str, values))
    return f"{', '.join(others)} or {last}" if others else last


def _merged(phrases: Iterable[Phrase]) -> str | None:
    """Tell what several runs have in one phrase, or return None if it applies to none of them."""
    by_template: dict[str, list[Sequence[object]]] = {}
    for phrase in filter(None, phrases):
        template, *values = (phrase,) if isinstance(phrase, str) else phrase
        by_template.setdefault(template, []).append(values)
    texts = [
        template.format(*map(_either, zip(*rows, strict=True))) if rows[0] else template
        for template, rows in by_template.items()
    ]
    if NOT_RECORDED in texts and len(texts) > 1:
        texts.remove(NOT_RECORDED)
        return f"{_either(texts)} ({NOT_RECORDED} for some runs)"
    return _either(texts) if texts else None


@dataclass(frozen=True)
class _Told:
    """One fact of several arms: the arms that have each value. None is that it does not apply."""

    arms: dict[str | None, list[str]]

    @classmethod
    def of(cls, models: Sequence[Model], fact: Fact) -> "_Told":
        phrases: dict[str, list[Phrase]] = {}
        for model in models:
            arm = "the base model" if model.name == model.role == "untouched" else model.arm
            phrases.setdefault(arm, []).extend(fact(f) for run in model.runs for f in run.folders)
        arms: dict[str | None, list[str]] = {}
        for arm, own in phrases.items():
            arms.setdefault(_merged(own), []).append(arm)
        return cls(arms)

    @property
    def cell(self) -> str:
        """The fact in a table, or nothing if it applies to no arm."""
        if len(self.arms) == 1:
            return next(iter(self.arms)) or ""
        return "; ".join(f"{listed(arms)}: {value}" for value, arms in self.arms.items() if value)

    @property
    def prose(self) -> str:
        """What is recorded of the fact, inside a sentence."""
        known = [value for value in self.arms if value and value != NOT_RECORDED]
        if len(self.arms) == 1:
            return "".join(known)
        return ", and ".join(f"{value} for {listed(self.arms[value])}" for value in known)


def _seeds(models: Sequence[Model]) -> _Told:
    by_arm: dict[str, list[str]] = {}
    for model in models:
        seeds = [str(run.seed) for run in model.runs]
        text = f"{plural(len(seeds), 'run')} (seed{'s' if seeds[1:] else ''} {listed(seeds)})"
        by_arm.setdefault(model.arm, []).append(text)
    arms: dict[str | None, list[str]] = {}
    for arm, texts in by_arm.items():
        arms.setdefault(_either(texts), []).append(arm)
    return _Told(arms)


def _training_facts(models: Sequence[Model]) -> dict[str, _Told]:
    """Return each fact of the trained models, by its label in the table."""
    by_label: dict[str, Fact] = {
        "Base model": facts.model,
        "Sources": facts.sources,
        "Filters": facts.filters,
        "Decontamination": facts.decontamination,
        "Packing": facts.packing,
        "Held-out text": facts.held_out,
        "Number format": facts.number_format,
        "Loss": facts.loss,
        "Method": facts.method,
        "Trained parameters": facts.trained_parameters,
        "Training length": facts.tokens,
        "Batch": facts.batch,
        "Optimiser": facts.optimizer,
        "Peak learning rate": facts.rate,
        "Rate of added tokens": facts.marker_rate,
        "Rate of other embeddings": facts.embedding_rate,
        "Schedule": facts.schedule,
        "Training precision": facts.training_precision,
        "Training hardware": facts.hardware("train"),
        "Data software": facts.libraries("build"),
        "Training software": facts.libraries("train"),
    }
    told = {label: _Told.of(models, fact) for label, fact in by_label.items()}
    return told | {"Seeds": _seeds(models)}


def _scoring_facts(models: Sequence[Model]) -> dict[str, _Told]:
    """Return each fact of the scoring, by its label in the table."""
    return {
        "Scoring precision": _Told.of(models, facts.scoring_precision),
        "Scoring hardware": _Told.of(models, facts.hardware("evaluate")),
        "Scoring software": _Told.of(models, facts.libraries("evaluate")),
    }


def _sentences(told: dict[str, _Told], opening: str, clauses: dict[str, str]) -> Iterator[str]:
    """Yield one sentence of the facts that all arms share, and then one for each other fact."""
    stated = {label: text.format(told[label].prose) for label, text in clauses.items()}
    stated = {label: text for label, text in stated.items() if told[label].prose}
    if shared := [text for label, text in stated.items() if len(told[label].arms) == 1]:
        yield f"{opening} {listed(shared)}."
    for label, text in stated.items():
        if len(told[label].arms) > 1:
            yield f"{opening} {text}."


def _formats(models: Sequence[Model], told: _Told) -> str:
    """Describe each number format, and name its arms unless the one arm has the format's name."""
    formats = {model.arm: model.format for model in models}
    texts = [
        str(value) if arms == [formats[arms[0]]] else f"{value} for {listed(arms)}"
        for value, arms in told.arms.items()
    ]
    return f"The number format{'s were' if texts[1:] else ' was'} {'; '.join(texts)}."


def _training_sentences(models: Sequence[Model], told: dict[str, _Told]) -> Iterator[str]:
    arms = list(dict.fromkeys(model.arm for model in models))
    yield f"We trained {plural(len(arms), 'arm')} ({listed(arms)}) from {told['Base model'].prose}."
    yield _formats(models, told["Number format"])
    for opening, clauses in _TRAINING:
        yield from _sentences(told, opening, clauses)
    unit = "configuration" if any(model.swept for model in models) else "arm"
    each = f" for each {unit}" if len(told["Seeds"].arms) == 1 else ""
    yield f"We made {told['Seeds'].prose}{each}."


def _untrained(models: Sequence[Model]) -> list[str]:
    """Describe each model that was only scored here."""
    texts = []
    for model in models:
        what = _merged([facts.model(model.runs[0])])
        if model.role == "untouched":
            texts.append("the base model" if any(m.trained for m in models) else str(what))
        elif not model.trained:
            texts.append(
                str(what) if f"/{model.name} (" in f"/{what}" else f"{what} as {model.name}"
            )
    return texts


def _scoring_sentences(study: Study, results: Results, told: dict[str, _Told]) -> Iterator[str]:
    models = _untrained(study.models)
    if any(model.trained for model in study.models):
        models.insert(0, "every run")
    benchmarks = listed([*analysis.benchmarks(study)])
    if lacking := lacking_scores(results):
        gaps = "; ".join(f"{names} on {kinds}" for names, kinds in lacking.items())
        yield f"We evaluated {listed(models)}. The benchmarks were {benchmarks}."
        yield f"We did not score {gaps}."
    else:
        yield f"We evaluated {listed(models)} on {benchmarks}."
    if any(model.format not in (None, "plain") for model in study.models):
        yield "Each arm was given its prompts in its own number format."
    if milestones := _milestones(study):
        yield f"Checkpoints at {milestones} were scored too."
    clauses = {"Scoring precision": "in {}", "Scoring hardware": "on {}"}
    yield from _sentences(told, "Scoring ran", clauses)


def _milestones(study: Study) -> str:
    counts = {scores.nominal_tokens for model in study.models for scores in model.milestones}
    return f"{listed([f'{n:,}' for n in sorted(counts)])} tokens" if counts else ""


def _logged(study: Study) -> list[str]:
    """Return the names of the models that are known only from lm-eval's own output."""
    return [model.name for model in study.models if model.runs[0].manifest is None]


def _software(study: Study) -> str:
    used = [
        (name, facts.versions_of(folder, stage)[name])
        for name in _CITED
        for stage in get_args(Stage)
        for model in study.models
        for folder in model.folders
        if name in facts.versions_of(folder, stage)
    ]
    return f"The software was {facts.software(used)}." if used else ""


def _gaps(study: Study, told: dict[str, _Told]) -> str:
    """Name what the scores do not record, so that an author knows what to add."""
    by_arms: dict[str, list[str]] = {}
    for label, fact in told.items():
        if arms := fact.arms.get(NOT_RECORDED):
            whose = f" for {listed(arms)}" if len(fact.arms) > 1 else ""
            by_arms.setdefault(whose, []).append(label.lower())
    if logged := _logged(study):
        by_arms.setdefault(f" for {listed(logged)}", []).append("any training")
    return " ".join(
        f"[Not recorded{whose}: {', '.join(labels)}.]" for whose, labels in by_arms.items()
    )


def _cells(told: dict[str, _Told]) -> dict[str, str]:
    """Return the table's value for each fact. That nothing was dropped is worth a row too."""
    nothing = {"Filters": "none", "Decontamination": "none"}
    return {label: fact.cell or nothing.get(label, "") for label, fact in told.items()}


def section(study: Study, results: Results, command: str) -> Section:
    """Return the methods. `command` repeats the work, in the folder that holds the report's."""
    trained = [model for model in study.models if model.trained]
    training, scoring = _training_facts(trained) if trained else {}, _scoring_facts(study.models)
    sweep, logged = analysis.sweep(study, results), _logged(study)
    tests = {
        "Primary result": analysis.primary(results),
        "Tests": analysis.tests(results),
        "Seed noise": analysis.seed_noise(results),
        "Multiple tests": analysis.adjustment(results),
    }
    sentences = [
        *(_training_sentences(trained, training) if trained else ()),
        sweep,
        *_scoring_sentences(study, results, scoring),
        *tests.values(),
        _software(study),
        _gaps(study, training | scoring),
    ]
    values = {
        **_cells(training),
        "Sweep": sweep,
        "Only scored": "; ".join(_untrained(study.models)),
        "Training": f"{NOT_RECORDED} for {listed(logged)}" if logged else "",
        "Benchmarks": "; ".join(analysis.benchmarks(study)),
        "Milestones": _milestones(study),
        **_cells(scoring),
        **tests,
        "Report software": facts.software(versions("numpy", "scipy").items()),
    }
    rows = [(label, one_line(value)) for label, value in values.items() if value]
    table = Table(
        "methods",
        "Experimental setup",
        ("Item", "Value"),
        [*rows, ("Command", command)],
        note="The command is run in the folder that holds the report's folder.",
        text_columns=2,
    )
    paragraph = Paragraph(one_line(" ".join(sentences)), key="methods-paragraph")
    return Section("methods", "Methods", [paragraph, table])
