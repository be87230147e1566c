"""The results on generated problems in sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence

from evaluation.problems.arithmetic import comparisons
from evaluation.problems.arithmetic.analysis import Results, Row
from evaluation.problems.arithmetic.comparisons import NEAR_ZERO, Outcome, Pair, floor_of, unlearnt
from evaluation.rendering import Paragraph
from evaluation.rendering.cells import ROUGH_POINTS, capitalized, listed, plural
from evaluation.statistics import ALPHA

_MOST_NAMED = 3  # The verdict counts more tasks than this, and does not name them.
_MOST_SIZED = 2  # It gives one range for more arms than this, and not each one's size.
_MOST_LISTED = 8  # A finding counts more tasks than this.
_SIDES = ((1, "higher"), (-1, "lower"))


def subtitle(results: Results, shots: str) -> str:
    """Say what was measured."""
    seeds = plural(len(results.seeds), "seed") if results.seeds else "one run"
    return f"{results.model}. Exact match with greedy decoding, {shots}; {seeds}."


def _percent(share: float) -> str:
    return f"{ROUGH_POINTS.plain(share)}%"


def _verb(subjects: Sequence[str], plural_form: str) -> str:
    return f"{listed(subjects)} {plural_form}{'s' if len(subjects) == 1 else ''}"


def _columns(results: Results) -> str:
    return "operations" if results.operations else "tasks"


def _named(rows: Sequence[Row], results: Results) -> str:
    """Name some of the main table's columns, or count them if they are many."""
    if len(rows) <= _MOST_NAMED:
        return listed([row.label for row in rows])
    total = len(results.headline)
    share = "all" if len(rows) == total else f"{len(rows)} of"
    return f"{share} {total} {_columns(results)}"


def _sizes(outcomes: Sequence[Outcome]) -> str:
    """Give the smallest and the largest difference, as in `+3.0 to +9.5 points`."""
    sizes = sorted((each.difference.difference for each in outcomes), key=abs)
    return f"{' to '.join(dict.fromkeys(map(ROUGH_POINTS.signed, (sizes[0], sizes[-1]))))} points"


def _rows(outcomes: Sequence[Outcome]) -> list[Row]:
    return [*{each.row.task: each.row for each in outcomes}.values()]


def _extent(outcomes: Sequence[Outcome], results: Results) -> str:
    """Say by how much and where some arms differ, as in `+3.0 to +9.5 points on add and sub`."""
    text, rows = _sizes(outcomes), _rows(outcomes)
    wins = Counter(each.arm for each in outcomes).values()
    if min(wins) < len(rows):  # The arms do not all differ on the same tasks.
        counts = " to ".join(dict.fromkeys(map(str, (min(wins), max(wins)))))
        text += f", each on {counts} of {len(results.headline)} {_columns(results)}"
    elif len(results.headline) > 1:
        text += f" on {_named(rows, results)}"
    if low := [each for each in outcomes if each.unlearnt]:
        arms = [*dict.fromkeys(each.arm for each in low)]
        who = "both" if len(wins) == 1 else listed([*arms, low[0].baseline])
        where = "" if len(low) == len(outcomes) else f" on {_named(_rows(low), results)}"
        text += f", though {who} are {floor_of(_rows(low))}{where}"
    return text


def _clause(outcomes: Sequence[Outcome], word: str, results: Results) -> str:
    """Say which arms score `word`, higher or lower, than the first."""
    differing = {each.arm for each in outcomes}
    arms, than = [arm for arm in results.arms if arm in differing], f"than {results.arms[0]}"
    if not 1 < len(arms) <= _MOST_SIZED:
        return f"{_verb(arms, 'score')} {word} {than} ({_extent(outcomes, results)})"
    sized = [
        f"{arm} ({_extent([each for each in outcomes if each.arm == arm], results)})"
        for arm in arms
    ]
    return f"{_verb(sized, 'score')} {word} {than}"


def _ranking(results: Results, outcomes: Sequence[Outcome]) -> str:
    """Say in one sentence which arms are above the first, which are below it, and which neither."""
    first, *others = results.arms
    clauses = [
        _clause(own, word, results)
        for side, word in _SIDES
        if (own := [each for each in outcomes if each.side == side])
    ]
    differing = {each.arm for each in outcomes if each.side}
    if level := [arm for arm in others if arm not in differing]:
        clauses.append(f"{_verb(level, 'show')} no detectable difference from {first}")
    if len(results.headline) == 1:
        return f"On {results.headline[0].label}, {'; '.join(clauses)}."
    return f"In exact match, {'; '.join(clauses)}."


def _alone(results: Results) -> str:
    """Say how the only arm scores."""
    arm = results.arms[0]
    rows = sorted(results.headline, key=lambda row: row.scores[arm].accuracy)
    lowest, highest = rows[0].scores[arm], rows[-1].scores[arm]
    if len(rows) == 1:
        interval = f"95% interval {_percent(lowest.low)} to {_percent(lowest.high)}"
        return f"Exact match is {_percent(lowest.accuracy)} on {rows[0].label} ({interval})."
    if lowest.accuracy == highest.accuracy:
        return f"Exact match is {_percent(lowest.accuracy)} on {_named(rows, results)}."
    return (
        f"Exact match ranges from {_percent(lowest.accuracy)} on {rows[0].label} "
        f"to {_percent(highest.accuracy)} on {rows[-1].label}."
    )


def _unlearnt_by_all(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if all(unlearnt(row, arm) for arm in row.scores)]


def verdict(results: Results) -> str:
    """Say how every arm compares with the first, and in a second sentence what limits that."""
    outcomes = comparisons.against_first(results.headline)
    if not outcomes:
        return _alone(results)
    limits = []
    if low := _unlearnt_by_all(results.headline):
        limits.append(f"every arm is {floor_of(low)} on {_named(low, results)}")
    if len(results.seeds) == 1:
        limits.append("this is one seed, and another may rank the arms otherwise")
    if not limits:
        return _ranking(results, outcomes)
    caveat = "; ".join(limits)
    return f"{_ranking(results, outcomes)} {capitalized(caveat)}."


def notes(results: Results) -> Iterator[str]:
    """Yield what a reader must know to trust the verdict."""
    if (tests := len(comparisons.against_first(results.headline))) > 1:
        yield (
            f"The verdict counts a difference if its p is under {ALPHA} after adjusting for the "
            f"main table's {tests} comparisons. The intervals are not adjusted."
        )
    if len(results.seeds) == 1:
        yield "With one seed, the intervals cover the choice of problems and not that of the seed."
    if any(row.seen for row in results.headline):
        yield "A task marked (seen) has too few problems to keep its tests out of training."


def _where(outcomes: Sequence[Outcome], *, sized: bool = False) -> str:
    """Name some tasks, perhaps each with its difference, or count them if they are many."""
    if len(outcomes) > _MOST_LISTED:
        return plural(len(outcomes), "task") + (f" ({_sizes(outcomes)})" if sized else "")
    return listed([each.row.label + (f" ({_sizes([each])})" if sized else "") for each in outcomes])


def _of_pair(pair: Pair) -> Iterator[str]:
    """Yield the sentences about one pair of arms."""
    arm, baseline = pair.outcomes[0].arm, pair.outcomes[0].baseline
    for side, word in _SIDES:
        if own := [each for each in pair.outcomes if each.side == side]:
            yield f"{arm} scores {word} than {baseline} on {_where(own, sized=True)}."
        if low := [each for each in own if each.unlearnt]:
            yield f"But both are {floor_of(_rows(low))} on {_where(low)}."
    level = [each for each in pair.outcomes if not each.side]
    if level:
        yield f"{arm} shows no detectable difference from {baseline} on {_where(level)}."
    if close := [each for each in level if (p := each.difference.p) is not None and p < ALPHA]:
        yield (
            f"On {_where(close, sized=True)}, p is under {ALPHA} only before adjusting for "
            f"{pair.tests} comparisons."
        )
    # This is the size for an unadjusted test, so the adjusted one misses at least as much.
    elif sizes := [size for each in level if (size := each.difference.detectable)]:
        least = ROUGH_POINTS.plain(min(sizes))
        yield f"A true difference under {least} points would probably be missed."


def findings(results: Results) -> Iterator[Paragraph]:
    """Yield a paragraph for each pair of arms, and what holds whichever pair is chosen."""
    for pair in comparisons.by_pair(results):
        text = " ".join(_of_pair(pair))
        if results.operations:
            text = f"{'Pooled by operation' if pair.pooled else 'Task by task'}, {text}"
        yield Paragraph(text, comparison=pair.outcomes[0].comparison)
    if low := _unlearnt_by_all(results.tasks):
        who = "Every arm" if len(results.arms) > 1 else "The model"
        floor = floor_of(low).replace("zero", f"zero (under {NEAR_ZERO:.0%})")
        yield Paragraph(f"{who} is {floor} on {listed([row.label for row in low])}.")
