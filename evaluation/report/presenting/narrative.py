"""What a reader must know to trust the findings: what was measured, the notes and the legend."""

from collections.abc import Iterable, Iterator

from evaluation.measures import NUMERACY_TASKS
from evaluation.rendering.cells import listed, plural
from evaluation.report.arms.names import base_names
from evaluation.report.measuring.adaptation import MOST_MALFORMED
from evaluation.report.presenting.findings import find, on_deciding_measure, spoken
from evaluation.report.presenting.verdict import coverage, verdict
from evaluation.report.results import Adaptation, ModelSummary, Results, Row
from evaluation.report.slices import CATEGORY_OF
from evaluation.report.study import Study
from evaluation.statistics import POWER
from numerologic_core.mmlu import LETTERS

_STYLES = {"letters": "answered by letter", "cloze": "in cloze style"}


def _between(values: set[int]) -> str:
    return " to ".join(f"{value:,}" for value in sorted({min(values), max(values)}))


def _trained(results: Results) -> str:
    """Say which model was trained, on how many tokens and with how many seeds."""
    inside = [model for model in results.models if model.role != "outside"]
    bases = base_names({model.base_model for model in inside if model.base_model})
    arms = [model for model in inside if model.seeds != [None]]
    if not arms:
        names = sorted(bases.values()) or [model.name for model in inside]
        return f"{listed(names)}."
    seeds = {len(arm.seeds) for arm in arms}
    runs = "one seed an arm" if seeds == {1} else f"means over {_between(seeds)} seeds"
    tokens = _between({arm.tokens for arm in arms})
    return f"{listed(sorted(bases.values()))}, trained further on {tokens} tokens; {runs}."


def _asked(results: Results) -> Iterator[str]:
    if not (asked := results.questions):
        return
    first = f", at most {asked.limit} a subject" if asked.limit else ""
    grouping = ", in Hendrycks's categories" if results.categories == "hendrycks" else ""
    style = _STYLES.get(asked.style, asked.style)
    if "cloze_accuracy" in results.measures and not asked.style.startswith("cloze"):
        style += " and in cloze style"
    yield (
        f"{asked.label} ({plural(asked.n, 'question')} in "
        f"{plural(len(results.subjects), 'subject')}{first}{grouping}; {asked.shots}-shot, {style})"
    )


def setting(results: Results, study: Study) -> str:
    """Say what was trained and what was asked, as every caption repeats it."""
    tasks = set()
    for name, task in (item for scores in study.scores for item in scores.tasks.items()):
        label = "numeracy" if name in NUMERACY_TASKS.values() else name
        tasks.add(label if task.shots is None else f"{label} ({task.shots}-shot)")
    scored = [*_asked(results), *sorted(tasks)]
    if results.heldout:
        scored.append("held-out text")
    return f"{_trained(results)} Scored on {listed(scored)}."


def _counts(models: list[ModelSummary], field: str) -> str:
    """List one count of each model, as in `3 for plain and braces; 7 for numerologic`."""
    by_count: dict[int, list[ModelSummary]] = {}
    for model in models:
        if n := getattr(model, field):
            by_count.setdefault(n, []).append(model)
    return "; ".join(f"{n:,} for {spoken(group)}" for n, group in by_count.items())


def _model_notes(results: Results) -> Iterator[str]:
    if guessing := [model for model in results.models if model.at_chance]:
        yield f"At chance (not detectably better than guessing): {spoken(guessing)}."
    habits = [
        f"{model.spoken} ({LETTERS[model.answers.index(share)]}, {share:.0%})"
        for model in results.models
        if model.answers and (share := max(model.answers)) > 0.5
    ]
    if habits:
        yield f"Mostly one answer, whatever the question: {listed(habits)}."
    if cut := _counts(results.models, "truncated_prompts"):
        pushed = _counts(results.models, "truncated_by_rewriting")
        cause = f" Of those, only rewriting made too long: {pushed}." if pushed else ""
        yield f"Prompts cut to fit the model's window: {cut}.{cause}"
    if split := _counts(results.models, "boundary_numbers"):
        yield f"Questions with a number that runs from the prompt into a choice: {split}."


def _seed_notes(results: Results) -> Iterator[str]:
    compared = {name for pair in results.comparisons for name in (pair.model, pair.baseline)}
    arms = [m for m in results.models if m.name in compared and m.role != "untouched"]
    several = [f"{len(arm.seeds)} seeds of {arm.name}" for arm in arms if len(arm.seeds) > 1]
    single = [arm.name for arm in arms if len(arm.seeds) == 1]
    if len(several) > 3 and len({len(arm.seeds) for arm in arms} - {1}) == 1:
        several = [f"{max(len(arm.seeds) for arm in arms)} seeds of each arm"]
    if several:
        yield f"Scores are means over {listed(several)}; intervals and p include their noise."
    if single:
        who = listed(single) if several else "each model"
        yield f"One seed of {who}: seed noise is left out, so the intervals may be too narrow."


def _evidence(state: Adaptation) -> str:
    """Give the figures that decide whether an arm has adapted, in brackets after a space."""
    figures = []
    if state.malformed is not None and (
        state.adapted is not False or state.malformed > MOST_MALFORMED
    ):
        figures.append(f"{state.malformed:.1%} of numbers malformed")
    if state.fall is not None and not state.adapted:
        figures.append(f"bits on numbers fall {state.fall:.1%} as tokens double")
    return f" ({', '.join(figures)})" if figures else ""


def _adaptation_notes(results: Results) -> Iterator[str]:
    openings = {
        True: "Adapted to its format",
        False: "Not yet adapted to its format, so that more training may change the result",
        None: "No milestones on held-out text tell whether it has adapted to its format",
    }
    for adapted, opening in openings.items():
        arms = [
            (model.name, model.adaptation)
            for model in results.models
            if model.adaptation
            and model.adaptation.adapted is adapted
            and model.chosen is not False
        ]
        if arms:  # The table has the figures of a sweep.
            names = [name + (_evidence(state) if len(arms) < 3 else "") for name, state in arms]
            yield f"{opening}: {listed(names)}."


def lacking_scores(results: Results) -> dict[str, str]:
    """Return in words the models that lack something that others have, and what they lack."""
    models = [model for model in results.models if model.chosen is not False]
    by_kind: dict[str, Iterable[Row]] = {"held-out text": results.heldout.values()}
    if results.questions:
        by_kind[results.questions.label] = [results.slices["all"]]
    for key, row in results.tasks.items():
        by_kind.setdefault(key.partition("/")[0], [row])
    kinds = {
        "the cloze style": ["cloze_accuracy"],
        "likelihood under the grammar": ["cloze_accuracy_normalized", "heldout_normalized"],
        "the test of numbers in real text": ["magnitude_margin"],
        "numeracy": ["numeracy_accuracy", "numeracy_exact_match"],
    }
    for kind, keys in kinds.items():
        rows = {
            key: results.overall(results.measures[key]) for key in keys if key in results.measures
        }
        by_kind[kind] = rows.values()
    kinds_by_models: dict[str, list[str]] = {}
    for kind, rows_of_kind in by_kind.items():
        scored = [row.scores for row in rows_of_kind if row.n]
        if lacking := [m for m in models if any(m.name not in each for each in scored)]:
            kinds_by_models.setdefault(spoken(lacking), []).append(kind)
    return {names: listed(lacked) for names, lacked in kinds_by_models.items()}


def _grammar_notes(results: Results, study: Study) -> Iterator[str]:
    """Warn where only one of two rewritten arms is spared the cost of what it cannot write."""
    has_grammar = {
        model.name: manifest.heldout.has_grammar
        for model in study.models
        if results.is_upper_bound(model.name)
        and (manifest := model.runs[0].manifest)
        and manifest.heldout
    }
    uneven = [
        results.title(pair)
        for pair in results.comparisons
        if {has_grammar.get(pair.model), has_grammar.get(pair.baseline)} == {True, False}
    ]
    if uneven:
        yield (
            f"Only one side was scored under a grammar in {listed(uneven)}. The measures under the "
            "grammar and of numbers in real text favour that side, so compare the raw ones."
        )


def _notes(results: Results, study: Study) -> Iterator[str]:
    for model in study.models:
        if format := model.runs[0].missed_format:
            yield (
                f"{model.name} was trained in the {format} format, and lm-eval gave it ordinary "
                "numbers. Score it with `numerologic evaluate` or `python -m numerologic.lm_eval`."
            )
    if (part := coverage(results)) and part not in results.verdict:
        yield f"This {part}."
    if not results.paired:
        yield (
            "Unpaired: a results file has no score for single questions, so the intervals treat "
            "the models as independent and are wider than paired ones, and nothing is split by "
            "numbers. Run lm-eval with --log_samples for the paired report."
        )
    elif unpaired := [results.title(pair) for pair in results.comparisons if not pair.paired]:
        yield (
            f"Unpaired, since a results file has no score for single questions: "
            f"{listed(unpaired)}. Run lm-eval with --log_samples for a narrower interval."
        )
    for model in study.models:
        yield from (f"{model.name}: {note}" for run in model.runs for note in run.notes)
    yield from study.notes
    yield from _seed_notes(results)
    yield from _model_notes(results)
    yield from _adaptation_notes(results)
    yield from _grammar_notes(results, study)
    if (flagged := results.slices.get("cloze_flagged")) and flagged.n:
        yield (
            f"In {flagged.n:,} of {results.slices['all'].n:,} cloze questions some choices hold "
            "more numbers than others, and so pay for more markers."
        )
    if strays := [row.label for key, row in results.subjects.items() if key not in CATEGORY_OF]:
        yield f"Counted under Other, for want of a category: {listed(strays)}."
    for names, kinds in lacking_scores(results).items():
        yield f"Not scored for {names}: {kinds}."
    if unread := sorted({name for scores in study.scores for name in scores.unread}):
        yield f"Left out, for want of a score for each question: {listed(unread)}."


def describe(results: Results, study: Study) -> None:
    """Fill in the verdict, the other findings and the notes."""
    results.verdict = verdict(results, study)
    results.findings = [finding.text for finding in find(results)]
    if len(on_deciding_measure(results, results.leading)) == 1:  # The verdict is that finding.
        del results.findings[0]
    results.notes = [" ".join(note.split()) for note in _notes(results, study)]


def heldout_note(results: Results) -> str:
    """Say how to read bits per byte."""
    bounded = [model for model in results.models if results.is_upper_bound(model.name)]
    note = "Lower is better; n counts documents."
    if bounded:
        note += (
            " An arm that rewrites numbers pays for its markers, so its bits are an upper bound."
        )
    for model in bounded:
        if model.marker_nats is not None and model.chosen is not False:
            note += f" A marker of {model.name} costs {model.marker_nats:.2f} nats on average."
    return note


def legend(results: Results) -> str:
    """Say how to read the tables."""
    method = "paired" if results.paired else "unpaired"
    return (
        f"Accuracy is in per cent and differences are in points, with {method} 95% intervals. "
        "Adjusted p allows for the other rows that were tested with it. A true difference smaller "
        f'than "Could miss up to" would be found less than {POWER:.0%} of the time.'
    )
