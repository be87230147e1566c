"""Everything that a report folder holds, but for its plan and manifest."""

from evaluation.report import flips, markup, page, plots, sheets, tables
from evaluation.report.results import Results
from evaluation.report.study import Study


def render(study: Study, results: Results) -> dict[str, bytes | str]:
    """Each file's content, by its path in the folder."""
    sections, drawn = tables.sections(results), plots.draw(results)
    flipped = flips.find(study, results)
    files: dict[str, bytes | str] = {
        "report.json": results.model_dump_json(indent=1) + "\n",
        "report.md": markup.markdown(results, sections, drawn),
        "report.html": page.html(results, sections, drawn, flipped),
        **sheets.sheets(results, flipped),
    }
    for section in sections:
        files |= {f"latex/{table.key}.tex": markup.latex(table) for table in section.tables}
    for plot in drawn:
        files |= {f"plots/{plot.key}.{kind}": plot.files[kind] for kind in ("pdf", "png")}
    return files
