"""The measures that follow from the log-likelihoods of a question's four choices."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import special

from evaluation.measures import DEFAULT, Definition, of_source
from evaluation.report import slices
from evaluation.report.measure import Measure, Runs, adjusted
from evaluation.report.measuring.means import Means
from evaluation.report.reading.scores import Scores, logprobs
from evaluation.report.results import Pair, Results, Row
from evaluation.report.slices import Slice
from evaluation.scores import LOGPROBS_NORMALIZED
from evaluation.statistics import Array


def source_bytes(questions: pa.Table) -> Array:
    """Return the bytes of each choice as the source has it, and 1 for an empty one."""
    choices = questions["choices"].combine_chunks().flatten()
    return np.maximum(np.asarray(pc.binary_length(choices), float), 1).reshape(-1, 4)


def question_scores(formula: str, likelihoods: Array, answers: Array, sizes: Array) -> Array:
    """Return each question's score, from rows of four log-likelihoods and four sizes in bytes."""
    right = np.arange(4) == answers[:, None]
    if formula == "answer_bits":
        return np.asarray(-(likelihoods / sizes)[right] / np.log(2))
    if formula.endswith("_per_byte"):
        likelihoods = likelihoods / sizes
    if formula.startswith("accuracy"):
        return np.asarray(likelihoods.argmax(axis=1) == answers, float)
    probs = special.softmax(likelihoods, axis=1)
    if formula.startswith("probability"):
        return np.asarray(probs[right])
    return np.asarray(((probs - right) ** 2).sum(axis=1))


def _table(measure: Definition, run: Scores) -> pa.Table | None:
    asked = run.in_cloze if measure.source == "cloze" else run
    return asked.questions if asked else None


def _values(measure: Definition, run: Scores) -> Array | None:
    """Return a run's score for each question, or None if it lacks any."""
    table, column = _table(measure, run), "logprobs"
    if table is None:
        return None
    if measure.normalized and not run.is_plain:
        column = LOGPROBS_NORMALIZED.name
        if column not in table.column_names:
            return None
    elif measure.formula == "accuracy":
        return np.asarray(table["correct"], float)
    answers = table["answer"].to_numpy()
    with np.errstate(invalid="ignore"):  # A log-likelihood may be minus infinity.
        values = question_scores(
            measure.formula, logprobs(table, column), answers, source_bytes(table)
        )
    return values if np.isfinite(values).all() else None


def gather(measure: Definition, runs: Runs, pairs: Sequence[Pair]) -> Measure:
    """Return every run's score for each question, ready to be compared."""
    kind = Measure if measure.formula.startswith("accuracy") else Means
    return kind.of(runs, pairs, partial(_values, measure))


def contrasts(measure: Measure, parts: Mapping[str, Slice]) -> dict[str, Row]:
    """Test whether the gain is larger with numbers than without, and on STEM than elsewhere."""
    everything, numbers, stem = (parts[key].mask for key in ("all", "with_numbers", "stem"))
    assert everything is not None and numbers is not None and stem is not None
    rows = {"numbers": measure.contrast("With minus without numbers", numbers, everything)}
    if "with_numbers_no_moral_scenarios" in parts:
        inside, outside = (
            parts[f"{side}_numbers_no_moral_scenarios"].mask for side in ("with", "without")
        )
        assert inside is not None and outside is not None
        rows["numbers_no_moral_scenarios"] = measure.contrast(
            "The same, no moral scenarios", numbers, inside | outside
        )
    rows["stem"] = measure.contrast("STEM minus the rest", stem, everything)
    return adjusted(rows, measure.pairs)


def add(results: Results, runs: Runs) -> None:
    """Add every slice and contrast of each measure of the choices, but for plain accuracy."""
    every_run = [run for group in runs.values() for run in group]
    parts_by_source: dict[str, dict[str, Slice]] = {}
    for measure in of_source("questions", "cloze"):
        tables = [table for run in every_run if (table := _table(measure, run)) is not None]
        if measure.normalized:
            tables = [table for table in tables if LOGPROBS_NORMALIZED.name in table.column_names]
        if not tables or measure.key == DEFAULT:
            continue
        if measure.source not in parts_by_source:
            cloze = measure.source == "cloze" or "cloze_flagged" in results.slices
            parts = slices.by_question(tables[0], results.categories, cloze=cloze)
            parts_by_source[measure.source] = parts
        parts = parts_by_source[measure.source]
        scores = gather(measure, runs, results.comparisons)
        results.add(measure.table, scores.rows(parts))
        results.add(f"{measure.table}_contrasts", contrasts(scores, parts))
