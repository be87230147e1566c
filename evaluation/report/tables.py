"""The report's tables as cells, ready for any of the renderers."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from evaluation.report import paper
from evaluation.report.figures import MISSING, POINTS, RAW, Figure, Unit, count, p_value
from evaluation.report.results import Pair, Results, Row
from evaluation.report.slices import HEADLINE, HELDOUT_PARTS
from evaluation.report.wording import is_upper_bound

HELDOUT_LABELS = {f"heldout_{key}": label for key, (label, _) in HELDOUT_PARTS.items()}


@dataclass
class Table:
    key: str  # Safe as a file's name.
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    rules: set[int] = field(default_factory=set)  # The rows that begin a new group.
    pair: Pair | None = None


@dataclass
class Section:
    key: str
    title: str
    tables: list[Table]


def slug(results: Results, pair: Pair) -> str:
    """A comparison's part of a file name. Names that would not be safe there are numbered."""
    name = f"{pair.model}-vs-{pair.baseline}"
    alike = [other for other in results.comparisons if str(other).lower() == str(pair).lower()]
    if re.fullmatch(r"\w[\w-]{0,79}", name, re.ASCII) and len(alike) == 1:
        return name
    return str(results.comparisons.index(pair) + 1)


def _rules(rows: Sequence[Row]) -> set[int]:
    return {place for place in range(1, len(rows)) if rows[place].group != rows[place - 1].group}


def _unit(row: Row, unit: Unit) -> Unit:
    return RAW if row.group == "mean" or row.group.startswith("heldout") else unit


def scores_table(results: Results, key: str, title: str, first: str, rows: Sequence[Row]) -> Table:
    """Each model's score."""
    names = [model.name for model in results.models if any(model.name in r.scores for r in rows)]
    cells = [
        [row.label, count(row.n), *(_unit(row, POINTS).plain(row.scores.get(n)) for n in names)]
        for row in rows
    ]
    return Table(key, title, [first, "n", *names], cells, rules=_rules(rows))


def comparison_table(
    key: str,
    title: str,
    first: str,
    rows: Sequence[Row],
    pair: Pair,
    *,
    unit: Unit = POINTS,
    scores: bool = True,
    tests: Sequence[str] = ("p", "Holm", "Detectable"),
) -> Table:
    """One model against its baseline."""
    names = [pair.baseline, pair.model] if scores else []
    cells: list[list[str]] = []
    for row in rows:
        shown = _unit(row, unit)
        line = [row.label, count(row.n), *(shown.plain(row.scores.get(name)) for name in names)]
        if found := row.between(pair):
            tested = {
                "p": p_value(found.p),
                "Holm": p_value(found.p_holm),
                "Detectable": shown.plain(found.detectable),
            }
            line += [shown.signed(found.difference), shown.interval(found)]
            line += [tested[name] for name in tests]
        else:
            line += [MISSING] * (2 + len(tests))
        cells.append(line)
    header = [first, "n", *names, "Diff.", "95% interval", *tests]
    return Table(key, title, header, cells, rules=_rules(rows), pair=pair)


def headline(results: Results) -> list[Row]:
    return [results.slices[key] for key in HEADLINE if results.slices[key].n is not None]


def filled(results: Results) -> list[Row]:
    """The headline slices, and those of the others that hold a question."""
    return headline(results) + [r for k, r in results.slices.items() if k not in HEADLINE and r.n]


def compared(pairs: Iterable[Pair], rows: Iterable[Row]) -> list[Pair]:
    """The pairs for which the rows have anything to show."""
    rows = list(rows)
    return [pair for pair in pairs if any(row.between(pair) for row in rows)]


def titled(results: Results, what: str, pair: Pair, *, bits: bool = False) -> str:
    names = [
        f"{name} (upper bound)" if bits and is_upper_bound(results, name) else name
        for name in (pair.model, pair.baseline)
    ]
    unpaired = "" if results.paired or bits else " (unpaired)"
    return f"{what}: {names[0]} minus {names[1]}{unpaired}"


def _each(
    results: Results,
    key: str,
    what: str,
    first: str,
    rows: Iterable[Row],
    *,
    scores: bool = True,
    tests: Sequence[str] = ("p", "Holm", "Detectable"),
    pairs: Sequence[Pair] | None = None,
) -> list[Table]:
    """A table for each comparison; with none, one of the scores alone."""
    rows = list(rows)
    tables = [
        comparison_table(
            f"{key}-{slug(results, pair)}",
            titled(results, what, pair, bits="heldout" in key),
            first,
            rows,
            pair,
            scores=scores,
            tests=tests,
        )
        for pair in compared(pairs or results.comparisons, rows)
    ]
    if not tables and any(row.scores for row in rows):
        return [scores_table(results, key, what, first, rows)]
    return tables


def heldout_note(results: Results) -> str:
    bounded = [model for model in results.models if is_upper_bound(results, model.name)]
    note = "Lower is better; n counts documents."
    if bounded:
        note += " A rewritten arm pays for every marker and count, so its figure is an upper bound."
    for model in bounded:
        if model.marker_nats is not None:
            note += f" A marker of {model.name} costs {model.marker_nats:.2f} nats on average."
    return note


def _paper(results: Results) -> Iterator[Table]:
    for name in dict.fromkeys(pair.model for pair in results.leading) if results.paper else ():
        pairs = [pair for pair in results.comparisons if pair.model == name]
        header = ["Slice", "The paper's", "Our n"]
        for pair in pairs:
            header += [f"Ours, against {pair.baseline}", "95% interval"]
        rows: list[list[str]] = []
        for key, change in paper.CHANGES.items():
            row = results.slices[key]
            rows.append([row.label, POINTS.signed(change / 100), count(row.n)])
            for found in (row.between(pair) for pair in pairs):
                rows[-1] += (
                    [POINTS.signed(found.difference), POINTS.interval(found)]
                    if found
                    else [MISSING, MISSING]
                )
        note = (
            f"The paper's figures are its Tables 3 and 4, for {paper.MODEL} ({paper.SOURCE}). It "
            "gives no intervals and does not name their baseline. Its Figure 2 ends "
            "{plain:+.2f} points above plain and {untouched:+.2f} above the untouched model."
        ).format(**paper.FINAL_GAINS)
        title = f"Change in points: the paper's beside ours for {name}"
        yield Table(f"paper-{slug(results, pairs[0])}", title, header, rows, note, {4})


def _models(results: Results) -> Table:
    header = ["Model", "Role", "Base model", "Seeds", "Tokens", "Cut prompts", "Split numbers"]
    rows: list[list[str]] = [
        [
            model.name,
            model.role,
            model.base_model or MISSING,
            Figure(", ".join(str(seed) for seed in model.seeds if seed is not None)) or MISSING,
            count(model.tokens if model.format else None),
            count(model.truncated_prompts),
            count(model.boundary_numbers),
        ]
        for model in results.models
    ]
    note = (
        "Cut prompts did not fit the model's window; split numbers lay across the end of a "
        "prompt. Both count questions, in the run that had the most."
    )
    return Table("models", "The models compared", header, rows, note)


def sections(results: Results) -> list[Section]:
    """Every table of the Markdown, HTML and LaTeX reports."""
    slices, curves = [], []
    if results.questions:
        slices = _each(results, "slices", "Accuracy by slice", "Slice", filled(results))
        if results.comparisons:
            title = f"Accuracy (%) on {results.questions.label}"
            slices.insert(0, scores_table(results, "accuracy", title, "Slice", headline(results)))
    for key, rows in results.milestones.items():
        part = HELDOUT_LABELS.get(key)
        what = f"Bits per byte of {part.lower()}" if part else "Accuracy"
        name = f"milestones-{key.replace('_', '-')}"
        title = f"{what} by milestone"
        curves += _each(results, name, title, "Tokens", rows, tests=["p"], pairs=results.leading)
    subjects = _each(results, "subjects", "Subjects", "Subject", results.subjects.values())
    for table in subjects:
        table.rules = set()
    heldout = _each(results, "heldout", "Bits per source byte", "Text", results.heldout.values())
    for table in heldout:
        table.note = heldout_note(results)
    contrasts = _each(
        results, "contrasts", "Contrasts", "Gain", results.contrasts.values(), scores=False
    )
    seeds = _each(results, "seeds", "Each seed alone", "Seed", results.seeds.values(), tests=["p"])
    tasks = _each(results, "tasks", "Other tasks", "Task", results.tasks.values())
    found = [
        Section("slices", "Accuracy", slices),
        Section("contrasts", "Is the gain where the numbers are?", contrasts),
        Section("paper", "Beside the paper", list(_paper(results))),
        Section("seeds", "Seeds", seeds),
        Section("heldout", "Held-out text", heldout),
        Section("milestones", "During training", curves),
        Section("tasks", "Other tasks", tasks),
        Section("subjects", "Subjects", subjects),
        Section("models", "Models", [_models(results)]),
    ]
    return [section for section in found if section.tables]
