"""Measure every model, and every comparison, on every slice."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from evaluation import statistics
from evaluation.measures import MEASURES
from evaluation.report import paper, slices, totals
from evaluation.report.arms.comparisons import Comparison
from evaluation.report.arms.matching import differences
from evaluation.report.arms.models import Model
from evaluation.report.measure import Measure, Runs
from evaluation.report.measuring import adaptation, choices, heldout, primary, real_numbers, tasks
from evaluation.report.reading.scores import Scores, logprobs, one_line
from evaluation.report.results import CHANCE, ModelSummary, Pair, Questions, Results, Row
from evaluation.report.slices import Slice
from evaluation.report.study import Study


def _correct(scores: Scores) -> Any:
    return None if scores.questions is None else scores.questions["correct"]


def _accuracy(study: Study, runs: Runs, results: Results) -> None:
    first = next(scores for scores in study.scores if scores.asked)
    assert first.asked is not None
    subjects = np.array([name for name, (_, n) in sorted(first.totals.items()) for _ in range(n)])
    results.questions = Questions(**asdict(first.asked), n=len(subjects))
    measure = Measure.of(runs if results.paired else {}, results.comparisons, _correct)
    if results.paired:
        cloze = first.asked.style.startswith("cloze")
        parts = slices.by_question(first.questions, results.categories, cloze=cloze)
    else:
        parts = slices.by_subject(subjects, results.categories)
    results.slices = measure.rows(parts)
    category_of = slices.grouping(results.categories)
    by_name = {
        name: Slice(
            one_line(name.replace("_", " ")), category_of.get(name, "other"), subjects == name
        )
        for name in sorted(first.totals)
    }
    results.subjects = measure.rows(by_name)
    by_category = slices.by_subject(subjects, results.categories)
    for rows, whole_subjects in ((results.slices, by_category), (results.subjects, by_name)):
        totals.add_unpaired(rows, whole_subjects, subjects, runs, results.comparisons)
    if not results.paired:
        return
    results.contrasts = choices.contrasts(measure, parts)

    seeds = {run.seed for group in runs.values() if len(group) > 1 for run in group}
    for seed in sorted(seeds, key=lambda seed: seed or 0):
        own = {name: [r for r in group if r.seed in (seed, None)] for name, group in runs.items()}
        single = Measure.of(own, results.comparisons, _correct)
        results.seeds[str(seed)] = single.row(Slice(f"Seed {seed}", "seed", parts["all"].mask))


def _milestones(study: Study, results: Results) -> dict[str, list[Row]]:
    """Measure everything at each count of training tokens. A base model is the same at all."""
    curves: dict[str, list[Row]] = {}
    if not any(model.milestones for model in study.models):
        return curves
    base = {model.name: model.runs for model in study.models if not model.trained}
    arms = {model.name: model.milestones + model.runs for model in study.models if model.trained}
    for tokens in sorted({run.nominal_tokens for group in arms.values() for run in group}):
        runs = base | {
            name: sorted(
                (run for run in group if run.nominal_tokens == tokens), key=lambda r: r.seed or 0
            )
            for name, group in arms.items()
        }
        rows = {
            f"{table}_{key}": row
            for table, by_key in heldout.tables(runs, results.comparisons).items()
            for key, row in by_key.items()
        }
        if results.questions:
            everything = Slice("All", "overall", np.ones(results.questions.n, dtype=bool))
            rows["accuracy"] = Measure.of(runs, results.comparisons, _correct).row(everything)
        for key, row in rows.items():
            if row.scores.keys() & arms.keys():
                for compared in row.differences:
                    compared.p_holm = None
                update = {"tokens": tokens, "label": f"{tokens:,}", "group": key}
                curves.setdefault(key, []).append(row.model_copy(update=update))
    return {key: rows for key, rows in sorted(curves.items()) if len(rows) > 1}


def _summary(model: Model) -> ModelSummary:
    manifests = [run.manifest for run in model.runs if run.manifest]
    summary = ModelSummary(
        name=model.name,
        arm=model.arm,
        role=model.role,
        format=model.format,
        control_for=model.control_for,
        swept=model.swept,
        selection_score=model.selection_score,
        chosen=model.chosen,
        base_model=one_line(manifests[0].model.base_model) if manifests else None,
        seeds=[run.seed for run in model.runs],
        tokens=model.runs[0].tokens,
        final=model.runs[0].final,
        sources=[one_line(folder.source) for folder in model.folders],
        is_papers_arm=(model.role, model.format) == ("rewritten", "numerologic")
        and not model.training.get("loss"),
    )
    for count in ("truncated_prompts", "truncated_by_rewriting", "boundary_numbers"):
        setattr(summary, count, max((getattr(m, count) for m in manifests), default=None))
    read = [run.heldout for run in model.runs if run.heldout is not None]
    if markers := sum(table["marker_tokens"].to_numpy().sum() for table in read):
        bits = sum(table["marker_bits"].to_numpy().sum() for table in read)
        summary.marker_nats = float(bits * math.log(2) / markers)

    asked = [run for run in model.runs if run.totals]
    chance = CHANCE
    if tables := [run.questions for run in asked if run.questions is not None]:
        picks = np.concatenate([logprobs(table).argmax(axis=1) for table in tables])
        shares = np.bincount(picks, minlength=4) / len(picks)
        summary.answers = shares.tolist()
        # Always answering D scores 26.9% on MMLU, which is well clear of a quarter.
        chance = max(chance, float(shares[tables[0]["answer"].to_numpy()].mean()))
    if asked:
        right, n = np.mean([np.sum(list(run.totals.values()), axis=0) for run in asked], axis=0)
        summary.at_chance = bool(statistics.wilson(right, n)[0] <= chance)
    return summary


def _is_paired(models: Sequence[Model]) -> bool:
    """Say whether every run of these models that has questions has a score for each."""
    return all(run.questions is not None for model in models for run in model.runs if run.asked)


def _pair(comparison: Comparison, *, paired: bool) -> Pair:
    model, baseline = comparison.model, comparison.baseline
    return Pair(
        model=model.name,
        baseline=baseline.name,
        primary=comparison.fixed and model.runs[0].final and baseline.runs[0].final,
        family=comparison.family,
        differs_in=list(dict.fromkeys(name for name, *_ in differences(model, baseline))),
        paired=paired and _is_paired([model, baseline]),
    )


def analyse(study: Study, categories: str, primary_measure: str | None = None) -> Results:
    """Return all the report's numbers. `narrative.describe` adds its sentences."""
    # An outside model that has only totals leaves the experiment's own comparisons paired.
    inside = [model for model in study.models if model.role != "outside" and model.runs[0].asked]
    paired = _is_paired(inside or study.models)
    pairs = [_pair(comparison, paired=paired) for comparison in study.comparisons]
    results = Results(
        paired=paired,
        questions=None,
        categories=categories,
        models=[_summary(model) for model in study.models],
        comparisons=pairs,
    )
    runs = {model.name: model.runs for model in study.models}
    if any(scores.asked for scores in study.scores):
        _accuracy(study, runs, results)
        choices.add(results, runs)
        comparable = any(map(results.like_the_papers, pairs))
        if comparable and results.questions and results.questions.label == "MMLU":
            results.paper = paper.RECORD
    for key, rows in heldout.tables(runs, pairs).items():
        results.add(key, rows)
    results.heldout_by_source = heldout.by_source(runs, pairs)
    for model, summary in zip(study.models, results.models, strict=True):
        summary.adaptation = adaptation.judge(model, study.models)
    real_numbers.add(results, runs)
    tasks.add(results, runs)
    scored = {
        key: measure
        for key, measure in MEASURES.items()
        if (row := results.rows(measure.table).get(measure.row)) and row.scores
    }
    results.measures = scored | results.measures
    primary.choose(results, primary_measure)
    results.milestones = _milestones(study, results)
    return results
