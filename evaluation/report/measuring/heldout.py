"""Bits per byte of held-out text, raw and under the grammar, and where a number's bits go."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from evaluation.measures import NORMALIZED
from evaluation.report.measure import Measure, Runs, adjusted
from evaluation.report.reading.scores import Scores, one_line
from evaluation.report.results import Pair, Row
from evaluation.report.slices import HELDOUT_PARTS, Slice
from evaluation.statistics import Array

SPLIT = "number_bits"  # The key in report.json of the three parts of a number.
NUMBER_PARTS = {"markers": "Markers", "count": "Count", "digits": "Digits"}


def _with_heldout(runs: Runs) -> list[Scores]:
    return [run for group in runs.values() for run in group if run.heldout is not None]


def bits(run: Scores, part: str, suffix: str = "") -> Array | None:
    """Return each document's bits in one part of its text, or None if the run lacks them.

    `part` is a key of `HELDOUT_PARTS` or `NUMBER_PARTS`, and `suffix` is empty or `NORMALIZED`.
    """
    table = run.heldout
    if table is None:
        return None
    is_older = "count_bits" not in table.column_names
    if is_older and not run.is_plain and (suffix or part in NUMBER_PARTS):
        return None

    def column(kind: str) -> Array:
        if is_older and kind == "count":  # A plain model has no count, and no grammar.
            return np.zeros(table.num_rows)
        return np.asarray(table[f"{kind}_bits{'' if is_older else suffix}"])

    if part in HELDOUT_PARTS:
        return np.asarray(sum(map(column, HELDOUT_PARTS[part][1])))
    if part == "digits":
        return column("number") - column("marker") - column("count")
    return column("marker" if part == "markers" else "count")


def bits_per_byte(runs: Runs, pairs: Sequence[Pair], part: str, suffix: str = "") -> Measure:
    """Measure a part's bits against its source bytes. A number's parts share its bytes."""
    measure = Measure.of(runs, pairs, partial(bits, part=part, suffix=suffix))
    table = _with_heldout(runs)[0].heldout
    assert table is not None
    _, kinds = HELDOUT_PARTS.get(part, HELDOUT_PARTS["numbers"])
    measure.sizes = np.sum([table[f"{kind}_bytes"].to_numpy() for kind in kinds], 0, float)
    return measure


def tables(runs: Runs, pairs: Sequence[Pair]) -> dict[str, dict[str, Row]]:
    """Return the rows of held-out bits that the runs give, by their key in report.json."""
    read = [run.heldout for run in _with_heldout(runs) if run.heldout is not None]
    if not read:
        return {}

    def rows(labels: dict[str, str], suffix: str) -> dict[str, Row]:
        by_part = {}
        for part, label in labels.items():
            measure = bits_per_byte(runs, pairs, part, suffix)
            assert measure.sizes is not None
            by_part[part] = measure.row(Slice(label, "heldout", measure.sizes > 0))
        return adjusted(by_part, pairs)

    text_parts = {part: label for part, (label, _) in HELDOUT_PARTS.items()}
    by_key = {"heldout": rows(text_parts, "")}
    if any("count_bits" in table.column_names for table in read):
        by_key[f"heldout{NORMALIZED}"] = rows(text_parts, NORMALIZED)
        by_key |= {f"{SPLIT}{suffix}": rows(NUMBER_PARTS, suffix) for suffix in ("", NORMALIZED)}
    return by_key


def by_source(runs: Runs, pairs: Sequence[Pair]) -> dict[str, Row]:
    """Return a row of raw bits per byte for each source of a mixture."""
    first = next(iter(_with_heldout(runs)), None)
    if first is None or not first.source_names:
        return {}
    assert first.heldout is not None
    source = first.heldout["source"].to_numpy()
    return bits_per_byte(runs, pairs, "all").rows(
        {
            name: Slice(one_line(name), "source", source == index)
            for index, name in enumerate(first.source_names)
        }
    )
