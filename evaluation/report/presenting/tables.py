"""The report's tables."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from evaluation.measures import DEFAULT, NORMALIZED, Definition
from evaluation.rendering import Cell, Table
from evaluation.rendering.cells import MISSING, POINTS, RAW, Unit, count, listed, p_value
from evaluation.report import paper
from evaluation.report.arms.names import base_names
from evaluation.report.measuring.heldout import NUMBER_PARTS, SPLIT
from evaluation.report.presenting.chance import chance_note
from evaluation.report.presenting.narrative import heldout_note
from evaluation.report.results import Compared, ModelSummary, Pair, Results, Row
from evaluation.report.slices import HEADLINE, HELDOUT_PARTS

_TEXT_PARTS = {part: label for part, (label, _) in HELDOUT_PARTS.items()}
# What each curve of held-out bits over training is called.
HELDOUT_LABELS = {
    f"{table}{suffix}_{part}": label + words
    for suffix, words in (("", ""), (NORMALIZED, " under the grammar"))
    for table, parts in (("heldout", _TEXT_PARTS), (SPLIT, NUMBER_PARTS))
    for part, label in parts.items()
}
ADJUSTED = "Adjusted p"
_TESTS = ("p", ADJUSTED, "Could miss up to")
FEWEST_QUESTIONS = 10  # A smaller subject is not printed, and a smaller slice is not plotted.
_MOST_MODEL_COLUMNS = 6  # With more models than this, the accuracy table has a row for each.


def slug(results: Results, pair: Pair) -> str:
    """Return a comparison's part of a file name, or its number if the names are not safe there."""

    def part(name: str) -> str:
        return re.sub("[ =.+]", "_", name) if results.model(name).swept else name

    names = [f"{part(each.model)}-vs-{part(each.baseline)}" for each in results.comparisons]
    index = results.comparisons.index(pair)
    unique = [name.lower() for name in names].count(names[index].lower()) == 1
    if unique and re.fullmatch(r"\w[\w-]{0,79}", names[index], re.ASCII):
        return names[index]
    return str(index + 1)


def heldout_keys(results: Results) -> list[str]:
    """Return the keys of held-out bits that add something: plain models have only the first."""
    keys = ["heldout"]
    if any(
        results.is_upper_bound(name) for row in results.rows(SPLIT).values() for name in row.scores
    ):
        keys.append(SPLIT)
    if results.rows(f"heldout{NORMALIZED}") not in ({}, results.heldout):
        keys += [key + NORMALIZED for key in keys]
    return sorted(keys)


def headline(results: Results, measure: Definition | None = None) -> list[Row]:
    """Return the overall row and the paper's slices, as far as the inputs tell them apart."""
    slices = results.rows(measure.table) if measure else results.slices
    return [slices[key] for key in HEADLINE if slices[key].n is not None]


def large_enough(rows: Iterable[Row]) -> list[Row]:
    """Return the overall row, and the others that hold enough questions to be worth a look."""
    return [row for row in rows if row.group == "overall" or (row.n or 0) >= FEWEST_QUESTIONS]


def filled(results: Results) -> list[Row]:
    """Return the headline slices, and those of the others that hold a question."""
    return headline(results) + [r for k, r in results.slices.items() if k not in HEADLINE and r.n]


def compared(pairs: Iterable[Pair], rows: Collection[Row]) -> list[Pair]:
    """Return the pairs for which the rows have anything to show."""
    return [pair for pair in pairs if any(row.between(pair) for row in rows)]


def _difference(compared: Compared | None, unit: Unit, tests: Sequence[str] = ()) -> list[Cell]:
    if compared is None:
        return [MISSING] * (2 + len(tests))
    cells = p_value(compared.p), p_value(compared.p_holm), unit.plain(compared.detectable)
    chosen = (cells[_TESTS.index(name)] for name in tests)
    return [unit.signed(compared.difference), unit.interval(compared.low, compared.high), *chosen]


@dataclass
class Topic:
    """Rows that belong together, such as the subjects, and the tables that show them."""

    results: Results
    key: str
    title: str
    row_heading: str
    rows: Collection[Row]
    unit: Unit = POINTS
    bits: bool = False  # Whether the scores are held-out bits per byte.
    row_units: Sequence[Unit] = ()  # Each row's own, in place of `unit`.
    note: str = ""
    measures: Sequence[Definition] = ()  # Those on which two models may both be at chance.

    def _units(self) -> Sequence[Unit]:
        return self.row_units or [
            RAW if self.bits or row.group == "mean" else self.unit for row in self.rows
        ]

    def _is_main_result(self, row: Row) -> bool:
        measure = self.results.deciding
        return measure is not None and row is self.results.overall(measure)

    def scores(self, names: Sequence[str] | None = None) -> Table:
        """Return a table of the named models' scores, or of all that have any."""
        if names is None:
            scored = {name for row in self.rows for name in row.scores}
            names = [model.name for model in self.results.models if model.name in scored]
        cells = [
            [row.label, count(row.n), *(unit.plain(row.scores.get(n)) for n in names)]
            for row, unit in zip(self.rows, self._units(), strict=True)
        ]
        header = [self.row_heading, "n", *map(self.results.label, names)]
        note = heldout_note(self.results) if self.key == "heldout" else self.note
        return Table(self.key, self.title, header, cells, note, [row.group for row in self.rows])

    def comparison(self, pair: Pair, *, scores: bool, tests: Sequence[str] = _TESTS) -> Table:
        """Return a table of one model minus its baseline, with the columns named in `tests`."""
        results, table = self.results, self.scores([pair.baseline, pair.model] if scores else [])
        table.key += f"-{slug(results, pair)}"
        table.title += f": {results.title(pair, bits=self.bits)}"
        if any((d := row.between(pair)) and d.test == "unpaired" for row in self.rows):
            table.title += " (unpaired)"
        table.header = [*table.header, "Diff.", "95% interval", *tests]
        notes, rows = [table.note], []
        for cells, row, unit in zip(table.rows, self.rows, self._units(), strict=True):
            difference = row.between(pair)
            # The verdict tests this row, so it is not one of the slices' many chances.
            if difference and ADJUSTED in tests and self._is_main_result(row):
                difference = difference.model_copy(update={"p_holm": None})
                notes.append(f"{row.label} is the main result, and is not adjusted with the rest.")
            rows.append([*cells, *_difference(difference, unit, tests)])
        table.rows, table.comparison = rows, results.title(pair)
        parts = [row for row in self.rows if row.group != "overall" and len(self.measures) < 2]
        notes.append(chance_note(results, self.measures, [pair], parts))
        table.note = " ".join(filter(None, notes))
        return table

    def tables(
        self, pairs: Sequence[Pair] = (), *, scores: bool = True, tests: Sequence[str] = _TESTS
    ) -> list[Table]:
        """Return a table for each of `pairs` or of all comparisons; failing those, the scores."""
        if pairs := compared(pairs or self.results.comparisons, self.rows):
            return [self.comparison(pair, scores=scores, tests=tests) for pair in pairs]
        return [self.scores()] if any(row.scores for row in self.rows) else []


def accuracy(results: Results) -> Table:
    """Return every model's accuracy on the headline slices."""
    assert results.questions
    title = f"Accuracy (%) on {results.questions.label}"
    table = Topic(results, "accuracy", title, "Slice", headline(results)).scores()
    if len(results.models) <= _MOST_MODEL_COLUMNS:
        return table
    labels, *rows = zip(table.header, *table.rows, strict=True)
    return Table(table.key, title, ["Model", *labels[1:]], rows)


def beside_paper(results: Results) -> Iterator[Table]:
    """Yield the paper's gains beside ours, for each arm that has the paper's treatment."""
    if not results.paper:
        return
    note = (
        f"The paper's figures are its Tables 3 and 4, for {paper.MODEL} ({paper.SOURCE}). It "
        "gives no intervals and does not name their baseline. Its Figure 2 ends "
        "{plain:+.2f} points above plain and {untouched:+.2f} above the base model."
    ).format(**paper.FINAL_GAINS)
    slices = [results.slices[key] for key in paper.CHANGES]
    alike = [pair for pair in results.comparisons if results.like_the_papers(pair)]
    for name in dict.fromkeys(pair.model for pair in alike):
        pairs = [pair for pair in alike if pair.model == name]
        header = ["Slice", "The paper's", "Our n"]
        rows = [
            [row.label, POINTS.signed(change / 100), count(row.n)]
            for row, change in zip(slices, paper.CHANGES.values(), strict=True)
        ]
        for pair in pairs:
            header += [f"Ours, against {results.label(pair.baseline)}", "95% interval"]
            for cells, row in zip(rows, slices, strict=True):
                cells += _difference(row.between(pair), POINTS)
        title = f"Change in points: the paper's beside ours for {name}"
        groups = [row.group for row in slices]
        chance = chance_note(results, [results.measures[DEFAULT]], pairs[:1])
        table = Table(f"paper-{slug(results, pairs[0])}", title, header, rows, note, groups)
        table.note, table.comparison = f"{note} {chance}".strip(), results.title(pairs[0])
        yield table


def selection(results: Results) -> Iterator[Table]:
    """Yield every variant's selection score and the winners, where arms are taken at their best."""
    if variants := [model for model in results.models if model.chosen is not None]:
        rows = [
            [m.name, count(len(m.seeds)), RAW.plain(m.selection_score), "yes" if m.chosen else "no"]
            for m in variants
        ]
        header = ["Variant", "Runs", "Bits per byte", "Chosen"]
        note = "The mean over seeds, on the first half of the held-out documents. Lower is better."
        groups = [model.arm for model in variants]
        yield Table("selection", "Each arm's best variant", header, rows, note, groups)


def _role(model: ModelSummary) -> str:
    if model.role == "rewritten" and model.control_for:
        return "control"
    return model.role.replace("untouched", "base")


def _seeds(model: ModelSummary) -> str:
    if seeds := [str(seed) for seed in model.seeds if seed is not None]:
        return f"{'seed' if len(seeds) == 1 else 'seeds'} {listed(seeds)}"
    return MISSING


def models(results: Results) -> Table:
    """Return a table that says what each model is."""
    header = ["Model", "Role", "Base model", "Trained with", "Tokens"]
    header += ["Prompts cut to fit", "Numbers running into a choice"]
    bases = base_names({model.base_model for model in results.models if model.base_model})
    rows = [
        [
            results.label(model.name),
            _role(model),
            bases.get(model.base_model or "", MISSING),
            _seeds(model),
            count(model.tokens if model.format else None),
            count(model.truncated_prompts),
            count(model.boundary_numbers),
        ]
        for model in results.models
    ]
    note = (
        "The last two columns count questions, in the run that had the most: those too long for "
        "the model's window, and those whose prompt ends in the middle of a number."
    )
    return Table("models", "The models compared", header, rows, note, text_columns=4)
