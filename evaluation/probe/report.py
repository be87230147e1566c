"""What a probe shows: its files, and a summary in the terminal."""

from evaluation.probe import tables
from evaluation.probe.findings import findings, notes
from evaluation.probe.results import Results
from evaluation.report.page import render
from evaluation.report.terminal import say, show_table

JSON, PAGE = "probe.json", "probe.html"
_PRINTED = ("behaviour", "operand", "last", "tasks")


def files(results: Results) -> dict[str, bytes | str]:
    from evaluation.probe.plots import plots  # matplotlib takes a second to import.

    drawn = plots(results)
    page = render(
        "evaluation.probe",
        title="Helix probe",
        setting=tables.setting(results),
        findings=list(findings(results)),
        notes=notes(results),
        sections=tables.sections(results),
        plots=drawn,
    )
    pictures = {f"plots/{p.key}.{kind}": p.files[kind] for p in drawn for kind in ("pdf", "png")}
    return {JSON: results.model_dump_json() + "\n", PAGE: page, **pictures}


def show(results: Results) -> None:
    say(tables.setting(results))
    print()
    for section in tables.sections(results):
        for table in section.tables:
            if table.key in _PRINTED:
                show_table(table)
    for finding in findings(results):
        say(finding)
    for note in notes(results):
        say(note, "Note: ")
