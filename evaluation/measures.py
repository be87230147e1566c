"""Every measure on which a report compares models. Light to import.

The report's analysis, tables, files and sentences all follow from this list, and so do the names
that `primary` takes. docs/measures.md says when to use which.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from evaluation.settings import EvaluateSettings
from numerologic_core.errors import UsageError, did_you_mean
from numerologic_core.options import option

# A share lies between 0 and 1. Tables show it in per cent, and a difference of two in points.
Unit = Literal["share", "score", "bits per byte", "bits"]
# What `evaluate` must have scored. `likelihood` and `generated` are numeracy's two forms.
Source = Literal["questions", "cloze", "heldout", "numbers", "likelihood", "generated", "task"]

DEFAULT = "accuracy"
NORMALIZED = "_normalized"  # Ends the key of a measure that is taken under the grammar.
NUMERACY_TASKS: dict[Source, str] = {
    "likelihood": "numeracy_likelihood",
    "generated": "numeracy_generated",
}


@dataclass(frozen=True)
class Definition:
    """What one measure is, and where report.json holds it.

    Attributes:
        key: Its name, as `primary` takes it.
        label: What a table or a sentence calls it.
        source: The scores that it is computed from.
        formula: Which figure of those scores it is, as the analysis of that source names it.
        unit: The unit of its scores.
        higher_is_better: None for a task's metric whose direction is not known.
        caveat: What a reader must be told wherever it is shown.
        table: The key of report.json that holds its rows, which is `key` unless given.
        row: The one of those rows that sums it up, and on which a verdict rests.
        normalized: Whether it is taken under the format's grammar.
    """

    key: str
    label: str
    source: Source
    formula: str
    unit: Unit = "share"
    higher_is_better: bool | None = True
    caveat: str = ""
    table: str = ""
    row: str = "all"
    normalized: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "table", self.table or self.key)

    @property
    def on_questions(self) -> bool:
        """Whether it is taken on MMLU's questions or their like, and so has every slice."""
        return self.source in ("questions", "cloze")


def _under_grammar(raw: Definition) -> Definition:
    return replace(
        raw,
        key=raw.key + NORMALIZED,
        label=f"{raw.label} under the grammar",
        table=raw.table + NORMALIZED,
        normalized=True,
    )


_SHARPENING = "A probability also rises when a model only grows surer, which Brier scores punish."
_FLUENCY = "The right answer's bits ignore the wrong choices, so they also reward fluency."
_BOUND = "For an arm that rewrites numbers, held-out bits are an upper bound."
_MARGIN = "A margin also grows when a model only grows surer."

# The label, unit, direction and caveat of each figure that the four choices' likelihoods give.
_OF_CHOICES: dict[str, tuple[str, Unit, bool, str]] = {
    "accuracy": ("accuracy", "share", True, ""),
    "probability": ("choice probability", "share", True, _SHARPENING),
    "brier": ("Brier score", "score", False, ""),
    "accuracy_per_byte": ("accuracy per byte", "share", True, ""),
    "probability_per_byte": ("choice probability per byte", "share", True, _SHARPENING),
    "brier_per_byte": ("Brier score per byte", "score", False, ""),
    "answer_bits": ("answer bits per byte", "bits per byte", False, _FLUENCY),
}


def _of_choices(key: str, source: Source, formula: str) -> Definition:
    label, unit, higher_is_better, caveat = _OF_CHOICES[formula]
    label = f"cloze {label}" if source == "cloze" else label
    return Definition(key, label, source, formula, unit, higher_is_better, caveat)


def _of_heldout(key: str, label: str, row: str) -> Definition:
    return Definition(key, label, "heldout", row, "bits per byte", False, _BOUND, "heldout", row)


def _of_numbers(against: str) -> list[Definition]:
    """Define how often, and by what margin, a number beats one of another magnitude or digit."""
    preferred = Definition(
        f"{against}_preferred",
        f"preference for the true {against}",
        "numbers",
        f"{against}_margin",
        row="without_years",
    )
    key, label = f"{against}_margin", f"margin of the true {against}"
    margin = Definition(key, label, "numbers", key, "bits", caveat=_MARGIN, row=preferred.row)
    return [preferred, margin]


_WITH_GRAMMAR = [
    *(_of_choices(f"cloze_{formula}", "cloze", formula) for formula in _OF_CHOICES),
    _of_heldout("heldout", "held-out bits per byte", "all"),
    _of_heldout("heldout_numbers", "held-out numbers' bits per byte", "numbers"),
]
MEASURES = {
    measure.key: measure
    for measure in (
        replace(_of_choices(DEFAULT, "questions", "accuracy"), table="slices"),
        _of_choices("choice_probability", "questions", "probability"),
        _of_choices("brier", "questions", "brier"),
        *(each for raw in _WITH_GRAMMAR for each in (raw, _under_grammar(raw))),
        *_of_numbers("magnitude"),
        *_of_numbers("digit"),
        Definition("numeracy_accuracy", "numeracy accuracy", "likelihood", "acc"),
        Definition(
            "numeracy_probability",
            "numeracy choice probability",
            "likelihood",
            "probability",
            caveat=_SHARPENING,
        ),
        Definition("numeracy_exact_match", "numeracy exact match", "generated", "exact_match"),
        Definition("numeracy_digit_match", "numeracy digit match", "generated", "digit_match"),
    )
}
# The measures that the name of a numeracy task stands for. The first that was scored counts.
NUMERACY_NAMES = {
    "numeracy": ("numeracy_probability", "numeracy_exact_match"),
    "numeracy_likelihood": ("numeracy_probability",),
    "numeracy_generated": ("numeracy_exact_match",),
}


def of_source(*sources: Source) -> list[Definition]:
    """Return the measures that are computed from these kinds of scores."""
    return [measure for measure in MEASURES.values() if measure.source in sources]


def _remedy(source: Source) -> str:
    """Say which option of `evaluate` scores a source."""
    if source in ("heldout", "numbers"):
        return "held-out documents, from a dataset that has some"
    if source == "questions":
        return f"mmlu among {option('tasks', stage='evaluate')}, and a score for each question"
    if source == "cloze":
        return f"MMLU with {option('style', 'both', stage='evaluate')}, or in cloze"
    return option("tasks", "numeracy", stage="evaluate")


def refusal(name: str, available: Collection[str]) -> UsageError:
    """Return the error for a primary measure that is unknown or not scored."""
    hint = did_you_mean(name, [*available, *MEASURES])
    problem = f"is neither a measure nor a task that is scored.{hint}"
    if measure := MEASURES.get(NUMERACY_NAMES.get(name, (name,))[0]):
        problem = f"is not scored: it needs {_remedy(measure.source)}."
        if measure.normalized or measure.source == "numbers":
            problem += " Scores from an earlier release lack it."
    choices = f" Choose from: {', '.join(available)}." if available else ""
    return UsageError(f"{option('primary', name)} {problem}{choices}")


def check_primary(name: str | None, settings: EvaluateSettings, *, heldout: bool) -> None:
    """Refuse a primary measure that an evaluation with these settings would not score.

    `heldout` says whether documents are held out. Only the scores can tell a task's metrics, so
    the report checks the part after the slash in `gsm8k/exact_match,strict-match`.
    """
    if name is None:
        return
    sources: list[Source] = ["heldout", "numbers"] if heldout else []
    if settings.questions:
        sources += ["questions", "cloze"] if "cloze" in settings.styles else ["questions"]
    suites = [task for task in settings.other_tasks if re.fullmatch(r"numeracy(_\w+)?", task)]
    for form in NUMERACY_TASKS:
        if any(task == "numeracy" or form in task for task in suites):
            sources.append(form)
    available = [measure.key for measure in of_source(*sources)]
    if set(NUMERACY_NAMES.get(name, (name,))) & set(available):
        return
    from evaluation.scoring.tasks import task_names  # It reads a task's file with lm-eval.

    tasks = [task for task in task_names(settings).values() if task not in suites]
    if name in MEASURES or name.partition("/")[0] not in tasks:
        raise refusal(name, available + tasks)
