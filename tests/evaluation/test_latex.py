"""The LaTeX files of made-up documents: what they say, and that they fit an ACL paper."""

import re
from random import Random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from evaluation.rendering import Cell, Document, Paragraph, Plot, Section, Table, latex
from evaluation.rendering.cells import MISSING, POINTS, RAW, count, difference_note, p_value
from evaluation.rendering.drawing import COLUMN_INCHES, PAGE_INCHES
from evaluation.rendering.latex_escaping import SIGNS, escape, shown
from evaluation.rendering.latex_metrics import breakable, width, wrap
from tests.evaluation.pdflatex import compile_report

SUBTITLE = "HuggingFaceTB/SmolLM2-135M on 14,042 MMLU questions, cloze style, 5 shots, 3 seeds."
ARMS = ["plain", "numerologic", "whitespace", "random-whitespace"]
ARMS += ["braces", "count-token", "prefix-only", "numerologic lr=2e-4"]
LONG = [f"formats/scientific_notation.py:Mantissa{i} train.lora_rank=128" for i in range(8)]
HOSTILE = [
    "<script>alert(1)</script> &amp; <b>",
    "=cmd|' /C calc'!A0",
    r"[x](http://example.com) ![y](z) \input{/none} $\frac{a$ 50% #1 ^~_",
    "*a* __b__ `c` ~~d~~ | e -- www.example.com me@example.com :smile:",
    "1. café 東京 ő ą\n\n\\end{table}",
    "- item",
    "W" * 150,
    "bo" * 60,
]
CHARACTERS = [*map(chr, range(0x20, 0x250)), *SIGNS]
MEASURES = ["MMLU", "MMLU with numbers", "Numeracy", "GSM8K", "Probability of the right choice"]
MEASURES += ["Held-out bits per byte", "Bits per number"]
CATEGORIES = ["STEM", "Humanities", "Social sciences", "Other"]
COMMAND = "numerologic run /data/experiments/2025/recipes/number_formats.yaml --out runs/formats"
METHODS = [
    ["Model", "HuggingFaceTB/SmolLM2-135M, revision " + "93efa2f097d58c2a74874c7e644dbc9b0cee75a2"],
    ["Sources", ", ".join(f"/data/corpora/refinedweb/part-{i:05}.parquet (20%)" for i in range(5))],
    ["Filters", "≥ 15 numbers per kB; decontaminated against MMLU by 13-grams"],
    ["LoRA", "Rank 8, α = 16, on q_proj, k_proj, v_proj and o_proj"],
    ["Learning rate", "2e-4, cosine, with 3% warm-up"],
    ["Hardware", "2 × NVIDIA H100 80GB HBM3"],
    ["Command", f"{COMMAND} --devices all --executor local --set train.lr=2e-4"],
]


def scores(key, arms, headings):
    """Return a table of a base model and arms, with differences from the first arm."""
    rng = Random(0)

    def cell(heading, compared):
        unit, scale = (RAW, 2) if "bits" in heading.lower() else (POINTS, 1)
        gain, half = rng.uniform(-0.01, 0.02), rng.uniform(0.004, 0.015)
        estimate = SimpleNamespace(difference=gain, low=gain - half, high=gain + half)
        return unit.with_difference(scale * rng.uniform(0.3, 0.5), estimate if compared else None)

    names = ["Base model", *arms]
    rows = [[name, *(cell(h, name not in names[:2]) for h in headings)] for name in names]
    rows.append(["n", *[count(14042)] * len(headings)])
    groups = [name in arms for name in [*names, "n"]]
    return Table(key, "Accuracy (%)", ["Model", *headings], rows, difference_note(arms[0]), groups)


def comparison(key, arms, length):
    """Return a table of nine columns that compares the first two arms."""
    subjects = ["High school government and politics", "Anatomy", "College mathematics"]
    figures = [count(14042), POINTS.plain(0.41), POINTS.plain(0.4178), POINTS.signed(-0.0079)]
    figures += [POINTS.interval(-0.1131, 0.1027), p_value(1e-5), p_value(0.2), MISSING]
    rows = [[f"{subjects[i % 3]} {i}", *figures] for i in range(length)]
    header = ["Subject", "n", *arms[:2], "Difference", "95% interval", "p", "Adjusted p", "Missed"]
    title = f"{arms[1]} − {arms[0]}"
    return Table(key, title, header, rows, groups=[i // 15 for i in range(length)], printed=False)


def plot(key, inches, column=None):
    def draw():
        figure = Figure(figsize=(inches, 2))
        figure.subplots().errorbar([0.8, 0.2], ["numerologic", "whitespace"], xerr=0.5, fmt="o")
        return figure

    return Plot(key, "Differences from plain, with 95% intervals", draw, column=column)


def document(*blocks, opening=(), subtitle=SUBTITLE):
    return Document(
        title="Title",
        subtitle=subtitle,
        verdict="It is better.",
        location="out",
        opening=opening,
        sections=[Section("all", "All", blocks)],
        summary=[],
        csv_files=[],
        json_text="{}",
    )


def experiment(arms):
    return document(
        *(scores(f"main-{n}", arms, MEASURES[:n]) for n in range(2, 7)),
        scores("categories", arms, CATEGORIES),
        scores("numbers", arms, ["With numbers", "Without numbers", "All"]),
        comparison("slices", arms, 7),
        comparison("subjects", arms, 57),
        Table("arms", "Arms", ["Measure", *arms], [["MMLU", *[POINTS.plain(0.4)] * len(arms)]]),
        Table("settings", "Settings", ["Item", "Value"], METHODS, text_columns=2),
        Paragraph(f"We compared {', '.join(arms)}. To repeat it, run {COMMAND}.", "methods"),
        opening=[scores("main", arms, MEASURES)],
    )


def compiled(document, folder):
    """Write and compile a document's LaTeX files. Return them, and the PDF in each font."""
    files = latex.files(document)
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text, encoding="utf-8")
    return files, compile_report(folder)


def floats(text):
    return re.findall(r"\\begin\{(table\*?)\}", text)


def test_text_stays_text_in_latex():
    assert escape("R²") == r"R\textsuperscript{2}"
    assert escape(r"[a] \b{c} $d_e$ 5% --f <東>") == (
        r"{[}a{]} \textbackslash{}b\{c\} \$d\_e\$ 5\% -{}-f "
        r"\textless{}{[}U+6771{]}\textgreater{}"
    )


def test_signs_are_set_as_signs_and_only_a_number_gets_a_minus():
    assert "U+" not in escape("± × † ≥ ≤ − – … ² ·")
    assert escape(POINTS.interval(-0.001, 0.012)) == "{[}$-$0.10, $+$1.20{]}"
    assert escape(Cell("-0.79 ± 0.52")) == r"$-$0.79$\pm$0.52"
    assert [escape(p_value(1e-9)), escape(MISSING), escape("a-1")] == ["$<$0.001", "--", "a-1"]


@given(st.text(st.sampled_from("aW1 -/_.,\\{$東é\n"), max_size=80), st.integers(20, 200))
def test_breaking_a_text_changes_none_of_it(text, limit):
    lines = wrap(shown(text), 8, limit)
    assert "".join(lines) == shown(text)
    assert all(width(line.strip(), 8) <= limit for line in lines)
    unbroken = re.sub(r"\\allowbreak|\\mbox|[{}]", "", breakable(text, 8, limit))
    assert unbroken == re.sub("[{}]", "", escape(text))


def test_a_word_breaks_at_its_separators_and_not_within_a_number_or_after_dashes():
    lines = wrap("--lora-rank=16 data/web.jsonl lr=2.5e-4", 9, 30)
    assert lines == ["--lora-", "rank=", "16 ", "data/", "web.", "jsonl ", "lr=", "2.5e-4"]


def test_a_table_has_a_float_with_its_setting_and_a_bare_tabular():
    rows = [["a", count(1234), POINTS.signed(-0.0125)], ["b", MISSING, POINTS.signed(0.5)]]
    table = Table("gains", "Gains", ["Arm", "n", "Diff."], rows, "A note.", [1, 2], printed=False)
    files = latex.files(document(table, Paragraph("No key."), subtitle="GPT-2, 5 shots"))
    assert set(files) == {"latex/gains.tex", "latex/tabular/gains.tex"}
    whole, bare = files["latex/gains.tex"], files["latex/tabular/gains.tex"]
    assert "\\caption{Gains. GPT-2, 5 shots. A note.}\n\\label{tab:gains}" in whole
    assert bare in whole and not floats(bare) and "caption" not in bare
    assert "a & 1,234 & $-$1.25 \\\\\n\\midrule\nb & -- & $+$50.00" in bare


@pytest.mark.parametrize("arms", [2, 3, 4])
def test_the_papers_tables_stay_in_a_column_for_up_to_four_arms(arms):
    files = latex.files(experiment(ARMS[:arms]))
    for key in ("main", *(f"main-{n}" for n in range(2, 7)), "categories", "numbers"):
        assert floats(files[f"latex/{key}.tex"]) == ["table"], key
    for key in ("categories", "numbers"):
        assert files[f"latex/{key}.tex"].count(r"\toprule") == 1, key


def test_long_names_take_the_page_rather_than_a_block_for_each_measure():
    text = latex.files(experiment([f"{name} train.lr=2e-4" for name in LONG[:2]]))[
        "latex/numbers.tex"
    ]
    assert floats(text) == ["table*"] and text.count(r"\toprule") == 1


def test_differences_of_two_digits_stay_in_a_column(tmp_path):
    rows = [[arm, *[Cell("100.00\n-12.50 ± 14.41")] * 7] for arm in ("Base model", *ARMS[:4])]
    files, _ = compiled(document(Table("t", "Scores", ["Model", *MEASURES], rows)), tmp_path)
    assert floats(files["latex/t.tex"]) == ["table"]


def test_many_arms_and_wide_tables_take_the_page_in_one_piece():
    files = latex.files(experiment(ARMS))
    for key in ("main", "subjects", "settings"):
        text = files[f"latex/{key}.tex"]
        assert floats(text) == ["table*"] and text.count(r"\toprule") == 1, key


@pytest.mark.parametrize(
    "arms",
    [ARMS[:2], ARMS[:4], ARMS, LONG[:4], LONG, HOSTILE[:3], HOSTILE[::-1]],
    ids=["2", "4", "8", "4 long", "8 long", "3 hostile", "8 hostile"],
)
def test_an_experiment_fits_a_paper_in_text_of_at_least_7_pt(arms, tmp_path):
    files, pdfs = compiled(experiment(arms), tmp_path)
    assert not any(re.search("resizebox|scalebox", text) for text in files.values())
    for pdf in pdfs.values():
        sizes = {float(size) * 72.27 / 72 for size in re.findall(rb"/F\d+ ([\d.]+) Tf", pdf)}
        assert round(min(sizes), 2) >= 7


def test_a_table_too_wide_for_the_page_repeats_its_labels_in_blocks(tmp_path):
    header = ["Arm", "Task", *(f"c{i}x" for i in range(40))]
    rows = [[arm, "sums", *(count(90000 + i) for i in range(40))] for arm in ARMS[:2]]
    files, _ = compiled(document(Table("t", "Wide", header, rows, text_columns=2)), tmp_path)
    text = files["latex/t.tex"]
    assert floats(text) == ["table*"]
    assert text.count("Arm & Task") == text.count("plain & sums") == text.count(r"\toprule") > 1
    assert re.findall(r"c\d+x", text) == header[2:]
    assert all(text.count(cell) == 2 for cell in rows[0][2:])


def test_a_table_too_tall_is_continued_with_each_row_once(tmp_path):
    narrow = Table("narrow", "Layers", ["Layer", "n"], [[f"r{i}x", count(i)] for i in range(200)])
    files, _ = compiled(document(narrow, comparison("wide", LONG, 150)), tmp_path)
    assert re.findall(r"r\d+x", files["latex/narrow.tex"]) == [row[0] for row in narrow.rows]
    for key, kind in (("narrow", "table"), ("wide", "table*")):
        text = files[f"latex/{key}.tex"]
        assert set(floats(text)) == {kind} and text.count(r"\label") == 1
        assert text.count("(continued)") == len(floats(text)) - 1 > 0


def test_long_cells_and_captions_fit_and_lose_nothing(tmp_path):
    paths = " ".join(f"/data/web/p{i}x.jsonl" for i in range(1500))
    seeds = Cell(", ".join(map(str, range(300))))
    tables = [
        Table("cell", "Settings", ["Item", "Value"], [*METHODS, ["Files", paths]], text_columns=2),
        Table("seeds", "Seeds", ["Model", "Seeds", "Role"], [["plain", seeds, COMMAND * 3]]),
        Table("note", "Note", ["Model", "n"], [["plain", count(1)]] * 40, f"{COMMAND}. " * 25),
        Table("words", "Words", LONG, [LONG] * 3, text_columns=8),
        Table("empty", "Empty", ["Model"], []),
    ]
    files, _ = compiled(document(*tables, subtitle="/tmp/" + "m" * 200), tmp_path)
    assert re.findall(r"p\d+x", files["latex/cell.tex"]) == re.findall(r"p\d+x", paths)
    assert seeds in files["latex/seeds.tex"]


def test_latex_compiles_whatever_the_names(tmp_path):
    every = "".join(CHARACTERS)
    table = Table("t", HOSTILE[2], HOSTILE[:2], [[t, t] for t in (*HOSTILE, every)], HOSTILE[3])
    files, _ = compiled(document(table, Paragraph(" ".join([*HOSTILE, every]), "p")), tmp_path)
    assert not any(re.search(r"\\input|\\frac", text) for text in files.values())


def test_tex_sets_no_text_wider_than_it_was_measured(tmp_path):
    texts = [c * 10 for c in CHARACTERS if shown(c) == c]
    texts += [*HOSTILE, *MEASURES, "a. b: c? d! " * 5, Cell("[-10.79, +0.52] ± <0.001")]
    boxes = [
        rf"{{\fontsize{{{size}}}{{12}}\selectfont"
        rf"\setbox0\hbox to {width(shown(text), size):.2f}pt{{{escape(text)}\hfil}}}}"
        for size in (7, 8, 9, 11)
        for text in texts
    ]
    (tmp_path / "latex").mkdir()
    (tmp_path / "latex/boxes.tex").write_text("\n".join([*boxes, "End."]), encoding="utf-8")
    assert compile_report(tmp_path)


def test_a_bare_tabular_fits_a_float_of_the_authors_own(tmp_path):
    files, _ = compiled(document(scores("main", ARMS[:4], MEASURES)), tmp_path)
    assert files["latex/tabular/main.tex"].count(r"\toprule") > 1
    own = r"\begin{table}\input{latex/tabular/main.tex}\caption{Mine.}\end{table}"
    (tmp_path / "latex/main.tex").write_text(own)
    assert compile_report(tmp_path)


def test_the_opening_plot_is_a_figure_for_the_page_and_one_for_a_column(tmp_path):
    main = plot("main", PAGE_INCHES, plot("main-column", COLUMN_INCHES))
    (tmp_path / "plots").mkdir()
    for each in (main, main.column):
        (tmp_path / f"plots/{each.key}.pdf").write_bytes(each.images["pdf"])
    files, _ = compiled(document(plot("other", 5), opening=[main]), tmp_path)
    assert set(files) == {"latex/figure-main.tex", "latex/figure-main-column.tex"}
    for key, kind in (("main", "figure*"), ("main-column", "figure")):
        text = files[f"latex/figure-{key}.tex"]
        assert text.startswith(rf"\begin{{{kind}}}") and f"{{plots/{key}.pdf}}" in text
        assert f"95\\% intervals. {SUBTITLE}}}" in text.replace(r"\allowbreak{}", "")


@pytest.mark.parametrize(
    ("rule", "fault"), [("{7.8cm}{1cm}", "Overfull"), ("{1cm}{25cm}", "Float too large")]
)
def test_the_check_of_a_report_finds_what_does_not_fit(rule, fault, tmp_path):
    (tmp_path / "latex").mkdir()
    (tmp_path / "latex/big.tex").write_text(rf"\begin{{table}}\rule{rule}\end{{table}}")
    with pytest.raises(AssertionError, match=f"big.tex in cmr: .*{fault}"):
        compile_report(tmp_path)
