"""The renderers, on documents of no experiment, and the colours of arms."""

import csv
import io
import subprocess
import sys
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from evaluation.colours import arm_colours
from evaluation.rendering import (
    CsvFile,
    Document,
    Paragraph,
    Section,
    Table,
    intervals,
    markdown,
    terminal,
)
from evaluation.rendering.cells import MISSING, POINTS, count
from evaluation.rendering.csv import from_table
from evaluation.rendering.csv import render as csv_text
from evaluation.rendering.folder import rendered_files
from numerologic_core.formats import FORMATS
from tests.support import ROOT

AWKWARD = [
    "<script>alert(1)</script> &amp; <b>",
    "=cmd|' /C calc'!A0",
    r"[x](http://example.com) ![y](z) \input{/none} $\frac{a$ 50% #1 ^~_",
    "*a* __b__ `c` ~~d~~ | e -- www.example.com me@example.com :smile:",
    "1. café 東京 ő ą",
    "- item",
]


def test_a_document_is_light_to_import():
    code = "import sys, evaluation.rendering; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {"matplotlib", "scipy", "jinja2", "numpy"} & set(loaded)


def test_every_form_shows_the_same_document(capsys):
    rows = [["a\x1b", count(1234), POINTS.signed(-0.0125)], ["b", MISSING, POINTS.signed(0.5)]]
    table = Table("gains", "Gains", ["Arm", "n", "Diff."], rows, groups=[1, 2])
    document = Document(
        title="Title",
        subtitle="Subtitle",
        verdict="It is worse.",
        opening=[table],
        sections=[Section("one", "One", [Paragraph("A paragraph.")]), Section("two", "Empty", [])],
        summary=[table],
        csv_files=[from_table(table)],
        json_text='{"n": 1234}',
        location="out",
    )
    files = rendered_files(document)
    terminal.show(document)
    printed = capsys.readouterr()
    for text in (printed.out, files["report.md"], files["report.html"].replace("−", "-")):
        assert all(part in text for part in ("Subtitle", "It is worse.", "1,234", "-1.25"))
        assert "\x1b" not in text and "Empty" not in text
    assert "A paragraph." in files["report.md"] and "A paragraph." in files["report.html"]
    assert "1,234 & $-$1.25 \\\\\n\\midrule\nb & -- " in files["latex/gains.tex"]
    assert files["gains.csv"].split()[1:] == ['"a","1234","-1.25"', '"b","","+50.00"']
    assert document.data == {"n": 1234} and "out/report.html" in printed.err


def test_notes_give_way_to_the_screen_unless_everything_is_asked_for(capsys):
    table = Table("t", "Rows", ["Row"], [[str(index)] for index in range(50)])
    notes = [f"Note {index}." for index in range(30)]
    parts = {"sections": [], "csv_files": [], "json_text": "{}", "location": "out"}
    document = Document(
        title="", subtitle="S", verdict="V", opening=[table], summary=[table], notes=notes, **parts
    )
    terminal.show(document)
    printed = capsys.readouterr()
    assert len((printed.out + printed.err).splitlines()) == 70
    assert f"- {30 - printed.out.count('- Note')} more notes on the page." in printed.out
    terminal.show(document, everything=True)
    assert capsys.readouterr().out.count("- Note") == 30


def test_a_far_wider_interval_does_not_set_an_axis():
    def around(difference, half):
        return SimpleNamespace(difference=difference, low=difference - half, high=difference + half)

    low, high = intervals.limits(
        [around(0.01, 0.01), around(0.02, 0.02), around(0, 0.9), None], 100
    )
    assert -1 < low < 0 and 4 < high < 5
    assert intervals.limits([around(0, 0.1), *[around(0, 1)] * 6], 100)[1] < 12
    assert intervals.limits([around(0, 0.01), around(0, 0.01), around(0.6, 0.05)], 100)[1] > 65
    assert intervals.limits([SimpleNamespace(difference=0, low=None, high=None)], 100) == (-1, 1)


def test_an_arm_keeps_its_colour_whatever_stands_beside_it():
    together = arm_colours(["untouched", *FORMATS])
    assert len(set(together.values())) == len(together)
    for arm, colour in together.items():
        assert arm_colours(["mine", arm])[arm] == colour
    assert arm_colours(["mine"])["mine"] == arm_colours(["plain", "numerologic", "mine"])["mine"]
    many = arm_colours(["plain", "braces", *(f"arm {index}" for index in range(10))])
    assert len(set(many.values())) == 12


@pytest.mark.parametrize("text", AWKWARD)
def test_text_stays_text_in_markdown(text):
    escaped = markdown.escape(text)
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    for source in (escaped, f"- {escaped}", f"| {escaped} |\n|--|"):
        (inline,) = [token for token in parser.parse(source) if token.type == "inline"]
        assert [(child.type, child.content) for child in inline.children] == [("text", text)]


def test_no_cell_of_a_csv_file_is_a_formula():
    cells = ["=1+1", "+1", "-5 apples", "@a", " =b", "\t=c", 'plain, "quoted"\nline', -0.5]
    text = csv_text(CsvFile("t", ["a"], [{"a": cell} for cell in cells]))
    read = [line["a"] for line in csv.DictReader(text.splitlines(keepends=True))]
    assert read == [f"'{cell}" for cell in cells[:5]] + ["' =c", cells[6], "-0.5"]


def test_a_cell_loses_its_control_characters_and_keeps_its_words():
    cells = ["a\x00\x1b[2Jb\x7f\x9b", "a\tb\r\nc\rd", "\x00=1", "(1, -2); 3;-4", "東京; é"]
    text = csv_text(CsvFile("t", ["a"], [{"a": cell} for cell in cells]))
    read = [line["a"] for line in csv.DictReader(io.StringIO(text, newline=""))]
    assert read == ["a[2Jb", "a b\nc\nd", "'=1", "(1, -2); 3;'-4", "東京; é"]


CELLS = st.lists(st.text(',;\t\n\r" \x00\x0b=+-@a', max_size=8), min_size=3, max_size=3)


@given(CELLS)
@example(["a;=1", "b\t=1", "c,=1"])
@example(["a", 'b;"=1"', "c\n=1"])
def test_no_separator_exposes_a_formula(cells):
    text = csv_text(CsvFile("t", cells, [dict(zip(cells, reversed(cells), strict=True))]))
    for separator in ",;\t":
        for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator):
            assert not any(cell.lstrip(" ").startswith(tuple("=+-@")) for cell in row)
