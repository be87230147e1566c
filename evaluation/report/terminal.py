"""The report in 80 columns: detail first, so that the verdict is what stays on the screen."""

import re
import shutil
import textwrap
from collections.abc import Iterator

from evaluation.report import tables, wording
from evaluation.report.figures import ROUGH_POINTS
from evaluation.report.results import Results
from evaluation.report.tables import Table, comparison_table, scores_table, titled
from numerologic_core.console import print_table, printable


def say(text: str, first: str = "") -> None:
    width = min(max(shutil.get_terminal_size().columns, 40), 100)
    wrapper = textwrap.TextWrapper(width, first, " " * len(first), break_on_hyphens=False)
    # A line never ends inside "p = 0.04": textwrap does not break at a no-break space.
    glued = re.sub(" ([=<]) ", "\xa0\\1\xa0", printable(text))
    print(wrapper.fill(glued).replace("\xa0", " "))


def _tables(results: Results) -> Iterator[Table]:
    # Plain against untouched says little about the format, and is left to the files.
    pairs = [p for p in results.comparisons if results.model(p.model).role != "plain"]
    pairs = pairs or results.comparisons
    if results.questions:
        subjects = list(results.subjects.values())
        for pair in tables.compared(pairs, subjects):
            title = titled(results, "Subjects", pair)
            yield comparison_table(
                "", title, "Subject", subjects, pair, unit=ROUGH_POINTS, tests=()
            )
        if not tables.compared(pairs, subjects):
            yield scores_table(results, "", "Accuracy (%) by subject", "Subject", subjects)
    for what, first, rows in (
        ("Other tasks", "Task", list(results.tasks.values())),
        ("Held-out bits per byte", "Text", list(results.heldout.values())),
    ):
        bits = first == "Text"
        found = [
            comparison_table(
                "", titled(results, what, pair, bits=bits), first, rows, pair, tests=()
            )
            for pair in tables.compared(pairs, rows)
        ] or [scores_table(results, "", what, first, rows)]
        if rows:
            found[-1].note = tables.heldout_note(results) if bits else ""
            yield from found
    if not results.questions:
        return
    rows = tables.headline(results)
    yield scores_table(results, "", f"Accuracy (%) on {results.questions.label}", "Slice", rows)
    if (moral := results.slices.get("with_numbers_no_moral_scenarios")) and moral.n:
        rows.insert(-1, moral.model_copy(update={"label": "  no moral_scenarios"}))
    if unflagged := results.slices.get("cloze_unflagged"):
        rows.append(unflagged.model_copy(update={"label": "Not flagged"}))
    for pair in tables.compared(pairs, rows):
        title = titled(results, "Accuracy", pair)
        title += " (its first row is the primary result)" if pair.primary else ""
        yield comparison_table("", title, "Slice", rows, pair, scores=False)


def show_table(table: Table) -> None:
    print_table(table.title, table.header, table.rows)
    if table.note:
        say(table.note)
        print()


def show(results: Results) -> None:
    say(wording.setting(results))
    print()
    for table in _tables(results):
        show_table(table)
    if results.questions and results.comparisons:
        say(wording.legend(results))
        print()
    for note in results.notes:
        say(note, "- ")
    if results.notes:
        print()
    say(results.verdict, "Verdict: ")
    for finding in results.findings:
        say(finding, "- ")
