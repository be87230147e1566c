"""The measure on which the verdict rests, and the tests that are adjusted on it."""

from evaluation import statistics
from evaluation.measures import DEFAULT, NUMERACY_NAMES, Definition, refusal
from evaluation.report.results import Results
from numerologic_core.errors import UsageError
from numerologic_core.options import option


def _by_name(results: Results) -> dict[str, Definition]:
    """Return the scored measures by every name that they have. A task's stands for its main one."""
    names = dict(results.measures)
    for name, keys in NUMERACY_NAMES.items():
        if scored := [key for key in keys if key in results.measures]:
            names[name] = results.measures[scored[0]]
    for key, measure in results.measures.items():
        if measure.source == "task":
            names.setdefault(key.removesuffix(",none"), measure)
            names.setdefault(key.partition("/")[0], measure)
    return names


def main_of_tasks(results: Results) -> list[Definition]:
    """Return the measure that stands for each task, in the order of the tasks' names."""
    by_task: dict[str, Definition] = {}
    for key, measure in results.measures.items():
        if measure.source == "task":
            by_task.setdefault(key.partition("/")[0], measure)
    if suite := _by_name(results).get("numeracy"):
        by_task["numeracy"] = suite
    return [by_task[task] for task in sorted(by_task)]


def _named(results: Results, name: str) -> Definition:
    names = _by_name(results)
    if name not in names:
        raise refusal(name, results.measures)
    row = results.overall(names[name])
    compared = [side for pair in results.leading for side in (pair.model, pair.baseline)]
    if lacking := [side for side in dict.fromkeys(compared) if side not in row.scores]:
        raise UsageError(
            f"{option('primary', name)} was not scored for {', '.join(lacking)}. "
            "Evaluate all the models alike, or name another measure."
        )
    return names[name]


def choose(results: Results, name: str | None) -> None:
    """Set the primary measure, and adjust its p over the leading and the secondary comparisons.

    It is the one named, or else accuracy. Without questions it is the first task that compares.
    """
    measure: Definition | None
    if name is not None:
        measure = _named(results, name)
    elif DEFAULT in results.measures:
        measure = results.measures[DEFAULT]
    else:
        tasks = main_of_tasks(results)
        if results.leading:
            tasks = [each for each in tasks if results.overall(each).between(results.leading[0])]
        measure = tasks[0] if tasks else None
    if measure:
        results.primary_measure, results.primary_named = measure.key, name is not None
    if results.deciding is None:
        return
    row = results.overall(results.deciding)
    families = {"p_holm_over_arms": results.leading, "p_holm_over_secondary": results.secondary}
    for field, family in families.items():
        tested = [(pair, d.p) for pair in family if (d := row.between(pair))]
        if len(tested) > 1:
            for (pair, _), p in zip(tested, statistics.holm([p for _, p in tested]), strict=True):
                setattr(pair, field, p)
