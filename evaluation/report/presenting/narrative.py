"""The report's sentences: what was found, and what a reader must know to trust it."""

from collections.abc import Iterator, Sequence

from evaluation.rendering.cells import POINTS, RAW, Unit, p_value, plural
from evaluation.report.results import LETTERS, Compared, ModelSummary, Pair, Results
from evaluation.report.slices import CATEGORY_OF
from evaluation.report.study import Study
from evaluation.statistics import ALPHA, POWER


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _names(models: Sequence[ModelSummary]) -> str:
    return _listed([model.spoken for model in models])


def _sides(results: Results, pair: Pair) -> tuple[ModelSummary, ModelSummary]:
    return results.model(pair.model), results.model(pair.baseline)


def setting(results: Results) -> str:
    """Say in one line what was asked."""
    asked = results.questions
    if asked is None:
        return "No multiple-choice questions were scored."
    first = f" (at most {asked.limit} a subject)" if asked.limit else ""
    grouping = ", Hendrycks's categories" if results.categories == "hendrycks" else ""
    return (
        f"Scored on {asked.label}: {plural(asked.n, 'question')} in "
        f"{plural(len(results.subjects), 'subject')}{first}, "
        f"{asked.shots}-shot, {asked.style}{grouping}."
    )


def _span(compared: Compared, unit: Unit) -> str:
    if compared.low is None:
        return "too few for an interval"
    return f"95% interval {unit.signed(compared.low)} to {unit.signed(compared.high)}"


def _p(p: float | None, name: str = "p") -> str:
    text = p_value(p)
    return f"{name} {text.replace('<', '< ')}" if "<" in text else f"{name} = {text}"


def _accuracy(results: Results, pair: Pair, compared: Compared) -> str:
    assert results.questions and compared.p is not None
    adjusted = pair.p_holm_over_secondary if pair.family == "secondary" else pair.p_holm_over_arms
    p = compared.p if adjusted is None else adjusted
    evidence = [
        _span(compared, POINTS),
        f"n = {compared.n:,}",
        _p(p, "p" if adjusted is None else "Holm p"),
        *([] if pair.paired else ["unpaired"]),
    ]
    details, label = f"({', '.join(evidence)})", results.questions.label
    model, baseline = _sides(results, pair)
    if not (model.final and baseline.final):
        label += " at a milestone"
    if p < ALPHA:
        noise = "questions and seeds" if compared.test == "seeds" else "questions"
        sentence = (
            f"{model.spoken} scores {POINTS.plain(abs(compared.difference))} points "
            f"{'higher' if compared.difference > 0 else 'lower'} than {baseline.spoken} "
            f"on {label} {details}, more than the luck of the {noise} explains"
        )
    else:
        power = "these questions are too few to detect any difference"
        if compared.detectable is not None:
            size = POINTS.plain(compared.detectable)
            power = f"a true difference under {size} points would probably be missed"
        sentence = (
            f"No detectable difference between {_names([model, baseline])} on {label}: "
            f"{POINTS.signed(compared.difference)} points {details}; {power}"
        )
    if model.at_chance and baseline.at_chance:
        return f"{sentence}. Both are at chance, so these questions cannot say which is better."
    return f"{sentence}."


def _contrasts(results: Results, pair: Pair) -> Iterator[str]:
    model, baseline = _sides(results, pair)
    whose = f"The gain of {model.spoken}" if len(results.leading) > 1 else "The gain"
    if sum(other.model == pair.model for other in results.leading) > 1:
        whose += f" over {baseline.spoken}"
    claims = {"numbers": "with numbers minus that without", "stem": "on STEM minus that elsewhere"}
    guessing = model.at_chance and baseline.at_chance
    for key, claim in claims.items():
        contrast = results.contrasts[key].between(pair) if key in results.contrasts else None
        if contrast and contrast.p_holm is not None:
            detected = contrast.p_holm < ALPHA
            conclusion = "a detectable difference" if detected else "no detectable difference"
            if detected and guessing:
                conclusion += ", but between two models that are at chance"
            yield (
                f"{whose} {claim} is {POINTS.signed(contrast.difference)} points "
                f"({_span(contrast, POINTS)}, {_p(contrast.p_holm, 'Holm p')}): {conclusion}."
            )


def _heldout(results: Results, pair: Pair) -> Iterator[str]:
    compared = results.heldout["all"].between(pair) if results.heldout else None
    if compared:
        change = "is not detectably different from"
        if compared.p is not None and compared.p < ALPHA:
            change = f"needs {'more' if compared.difference > 0 else 'fewer'} bits than"
        bounded = [name for name in (pair.model, pair.baseline) if results.is_upper_bound(name)]
        bound = f" The figure for {_listed(bounded)} is an upper bound." if bounded else ""
        model, baseline = _sides(results, pair)
        yield (
            f"On held-out text, {model.spoken} {change} {baseline.spoken}: "
            f"{RAW.signed(compared.difference)} bits per byte ({_span(compared, RAW)}, "
            f"{plural(compared.n, 'document')}).{bound}"
        )


def _findings(results: Results) -> list[str]:
    overall = results.slices.get("all")
    sentences = [
        _accuracy(results, pair, compared)
        for pair in results.leading
        if overall and (compared := overall.between(pair))
    ]
    for pair in results.leading:
        sentences += [*_contrasts(results, pair), *_heldout(results, pair)]
    for pair in results.secondary:
        if overall and (compared := overall.between(pair)):
            sentences.append(f"Secondary: {_accuracy(results, pair, compared)}")
        else:
            sentences += [f"Secondary: {sentence}" for sentence in _heldout(results, pair)]
    if sentences:
        return sentences
    if overall and overall.scores and results.questions:
        name = max(overall.scores, key=lambda name: results.model(name).chosen is not False)
        accuracy = overall.scores[name]
        subject = "The base model" if results.model(name).is_unnamed_base else name
        return [
            f"{subject} scores {POINTS.plain(accuracy)}% on {results.questions.label} "
            f"(n = {overall.n:,}); no other model's scores were given to compare it with."
        ]
    return ["The tables give each score; there is no comparison on questions or held-out text."]


def _model_notes(results: Results) -> Iterator[str]:
    if guessing := [model for model in results.models if model.at_chance]:
        yield f"At chance (not detectably better than guessing): {_names(guessing)}."
    habits = [
        f"{model.spoken} ({LETTERS[model.answers.index(share)]}, {share:.0%})"
        for model in results.models
        if model.answers and (share := max(model.answers)) > 0.5
    ]
    if habits:
        yield f"Mostly one answer, whatever the question: {_listed(habits)}."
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
        yield f"Scores are means over {_listed(several)}; intervals and p include their noise."
    if single:
        who = _listed(single) if several else "each model"
        yield f"One seed of {who}: seed noise is left out, so the intervals may be too narrow."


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
            f"{_listed(unpaired)}. Run lm-eval with --log_samples for a narrower interval."
        )
    for model in study.models:
        yield from (f"{model.name}: {note}" for run in model.runs for note in run.notes)
    yield from study.notes
    yield from _seed_notes(results)
    yield from _model_notes(results)
    if flagged := results.slices.get("cloze_flagged"):
        yield (
            f"Cloze: {flagged.n:,} of {results.slices['all'].n:,} questions are flagged, because "
            "some of their choices hold more numbers than others and so pay for more markers."
        )
    if strays := [row.label for key, row in results.subjects.items() if key not in CATEGORY_OF]:
        yield f"Counted under Other, for want of a category: {_listed(strays)}."
    for what, rows in (("Held-out text", results.heldout), ("A further task", results.tasks)):
        scored = [row.scores for row in rows.values() if row.n]
        models = [model for model in results.models if model.chosen is not False]
        if lacking := [m for m in models if any(m.name not in each for each in scored)]:
            yield f"{what} was not scored for {_names(lacking)}."
    if unread := sorted({name for scores in study.scores for name in scores.unread}):
        yield f"Left out, for want of a score for each question: {_listed(unread)}."


def _caveats(results: Results, study: Study) -> Iterator[str]:
    """Yield what a reader who takes in only the verdict must still be told."""
    if results.leading:
        first = results.leading[0]
        swept = {key for model in _sides(results, first) for key in model.swept}
        chosen = any(model.chosen for model in _sides(results, first))
        if chosen:
            yield "Each arm is taken at its best on held-out documents."
        # Two runs of one format differ in their settings on purpose.
        formats = {model.format for model in _sides(results, first)}
        unequal = [key for key in first.differs_in if key in swept or len(formats) > 1]
        if unequal:
            yield f"The two also differ in {_listed(unequal)}."
    if (primaries := sum(pair.primary for pair in results.leading)) > 1:
        yield f"There are {primaries} primary comparisons, and the others follow."
    scored = [subject for subject in sorted(CATEGORY_OF) if subject in results.subjects]
    missing = sorted(CATEGORY_OF.keys() - scored)
    if missing and scored and results.questions and results.questions.label == "MMLU":
        which = _listed(missing) if len(missing) < len(scored) else f"all but {_listed(scored)}"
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
    verdict, *results.findings = _findings(results)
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
