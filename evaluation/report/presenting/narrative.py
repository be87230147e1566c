"""What a reader must know to trust the findings: the verdict's caveats, and the notes."""

from collections.abc import Iterator

from evaluation.measures import DEFAULT
from evaluation.rendering.cells import plural
from evaluation.report.measuring.adaptation import MOST_MALFORMED
from evaluation.report.measuring.primary import main_of_tasks
from evaluation.report.presenting.findings import find, listed, sides, spoken
from evaluation.report.results import LETTERS, Adaptation, Results
from evaluation.report.slices import CATEGORY_OF
from evaluation.report.study import Study
from evaluation.statistics import POWER


def setting(results: Results) -> str:
    """Say in one line what was asked."""
    asked = results.questions
    if asked is None:
        tasks = [each.label.partition(" ")[0] for each in main_of_tasks(results)]
        return (
            f"Scored on {listed(tasks)}." if tasks else "No multiple-choice questions were scored."
        )
    first = f" (at most {asked.limit} a subject)" if asked.limit else ""
    grouping = ", Hendrycks's categories" if results.categories == "hendrycks" else ""
    style = asked.style
    if "cloze_accuracy" in results.measures and not style.startswith("cloze"):
        style += ", and also in cloze"
    return (
        f"Scored on {asked.label}: {plural(asked.n, 'question')} in "
        f"{plural(len(results.subjects), 'subject')}{first}, "
        f"{asked.shots}-shot, {style}{grouping}."
    )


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
    for model in results.models:
        name = results.label(model.name)
        if model.truncated_prompts:
            pushed = model.truncated_by_rewriting
            cause = f", {pushed:,} of them only because of rewriting" if pushed else ""
            cut = plural(model.truncated_prompts, "prompt")
            yield f"{name}: {cut} had to be cut to fit the window{cause}."
        if model.boundary_numbers:
            split = plural(model.boundary_numbers, "question")
            yield f"{name}: {split} had a number across the end of the prompt."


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
            names = [name + (_evidence(state) if len(arms) < 4 else "") for name, state in arms]
            yield f"{opening}: {listed(names)}."


def _lacking_notes(results: Results) -> Iterator[str]:
    """Say which models lack something that others have."""
    models = [model for model in results.models if model.chosen is not False]
    by_kind = {"Held-out text": results.heldout.values(), "A further task": results.tasks.values()}
    kinds = {
        "The cloze style": ["cloze_accuracy"],
        "Likelihood under the grammar": ["cloze_accuracy_normalized", "heldout_normalized"],
        "The test of numbers in real text": ["magnitude_margin"],
        "Numeracy": ["numeracy_accuracy", "numeracy_exact_match"],
    }
    for kind, keys in kinds.items():
        rows = {
            key: results.overall(results.measures[key]) for key in keys if key in results.measures
        }
        by_kind[kind] = rows.values()
    for kind, rows_of_kind in by_kind.items():
        scored = [row.scores for row in rows_of_kind if row.n]
        if lacking := [m for m in models if any(m.name not in each for each in scored)]:
            yield f"{kind} was not scored for {spoken(lacking)}."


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
    if flagged := results.slices.get("cloze_flagged"):
        yield (
            f"Cloze: {flagged.n:,} of {results.slices['all'].n:,} questions are flagged, because "
            "some of their choices hold more numbers than others and so pay for more markers."
        )
    if strays := [row.label for key, row in results.subjects.items() if key not in CATEGORY_OF]:
        yield f"Counted under Other, for want of a category: {listed(strays)}."
    yield from _lacking_notes(results)
    if unread := sorted({name for scores in study.scores for name in scores.unread}):
        yield f"Left out, for want of a score for each question: {listed(unread)}."


def _caveats(results: Results, study: Study) -> Iterator[str]:
    """Yield what a reader who takes in only the verdict must still be told."""
    measure = results.primary
    if measure and measure.key != DEFAULT:
        if results.primary_named:
            yield "This measure was named in advance as the primary one, in place of accuracy."
        elif len(tasks := main_of_tasks(results)) > 1:
            yield f"No primary measure was named, so this is the first of {len(tasks)} tasks."
        if measure.caveat:
            yield measure.caveat
    if results.leading:
        first = results.leading[0]
        swept = {key for model in sides(results, first) for key in model.swept}
        chosen = any(model.chosen for model in sides(results, first))
        if chosen:
            yield "Each arm is taken at its best on held-out documents."
        # Two runs of one format differ in their settings on purpose.
        formats = {model.format for model in sides(results, first)}
        unequal = [key for key in first.differs_in if key in swept or len(formats) > 1]
        if unequal:
            yield f"The two also differ in {listed(unequal)}."
    if (primaries := sum(pair.primary for pair in results.leading)) > 1:
        yield f"There are {primaries} primary comparisons, and the others follow."
    scored = [subject for subject in sorted(CATEGORY_OF) if subject in results.subjects]
    missing = sorted(CATEGORY_OF.keys() - scored)
    on_questions = measure is not None and measure.source in ("questions", "cloze")
    if (
        missing
        and scored
        and on_questions
        and results.questions
        and results.questions.label == "MMLU"
    ):
        which = listed(missing) if len(missing) < len(scored) else f"all but {listed(scored)}"
        yield (
            f"This covers {len(scored)} of MMLU's {len(CATEGORY_OF)} subjects; "
            f"{which.replace('_', ' ')} {'is' if len(missing) == 1 else 'are'} missing."
        )
    for model in study.models:
        if format := model.runs[0].missed_format:
            yield (
                f"Do not trust the scores of {model.name}: it was trained in the {format} format, "
                "and lm-eval gave it ordinary numbers. Score it with `numerologic evaluate` or "
                "`python -m numerologic.lm_eval`."
            )


def describe(results: Results, study: Study) -> None:
    """Fill in the verdict, the other findings and the notes."""
    verdict, *results.findings = find(results)
    results.verdict = " ".join([verdict, *_caveats(results, study)])
    results.notes = [" ".join(note.split()) for note in _notes(results, study)]


def heldout_note(results: Results) -> str:
    """Say how to read bits per byte."""
    bounded = [model for model in results.models if results.is_upper_bound(model.name)]
    note = "Lower is better; n counts documents."
    if bounded:
        note += " A rewritten arm pays for every marker and count, so its figure is an upper bound."
    for model in bounded:
        if model.marker_nats is not None and model.chosen is not False:
            note += f" A marker of {model.name} costs {model.marker_nats:.2f} nats on average."
    return note


def legend(results: Results) -> str:
    """Say how to read the tables."""
    method = "paired" if results.paired else "unpaired"
    return (
        f"Accuracy is in per cent and differences are in points, with {method} 95% intervals. "
        "Holm is p adjusted for the number of slices tested. Detectable is the smallest true "
        f"difference that the comparison would find {POWER:.0%} of the time."
    )
