"""What a reader sees first, on the page, in the terminal and in a paper."""

import re
import shutil

import numpy as np
import pytest
from matplotlib.text import Text

from evaluation.rendering import Plot, Table, terminal
from evaluation.rendering.folder import rendered_files
from evaluation.report import report
from evaluation.report.analysis import analyse
from evaluation.report.presenting import narrative, outline
from evaluation.report.reading import inputs
from evaluation.report.study import assign_roles
from tests.evaluation.pdflatex import compile_report
from tests.evaluation.report import made_up
from tests.evaluation.report.browser import CHROMIUM, chromium
from tests.evaluation.report.made_up import outcomes, questions, task, write

ROWS = questions()
N = len(ROWS)
FORMATS = [
    "plain",
    "numerologic",
    "whitespace",
    "braces",
    "digits",
    "reversed",
    "triples",
    "grouped",
]


def undrawn(*paths, primary=None, **choices):
    study = assign_roles(inputs.read_all(paths), **choices)
    results = analyse(study, "lm-eval", primary)
    narrative.describe(results, study)
    return outline.document(study, results, "out", "numerologic report")


def arms(root, gains, rows=ROWS):
    return [
        write(root / name, rows, outcomes(len(rows), draw, gain, 0.4), format=name)
        for draw, (name, gain) in enumerate(gains.items())
    ]


def block(document, key):
    return next(each for each in document.blocks if getattr(each, "key", None) == key)


def sentences(text):
    return re.split(r"(?<=\.) ", text)


def words_in(plot):
    return [text.get_text() for text in plot.draw().findobj(Text)]


@pytest.fixture(scope="module")
def four_arms(tmp_path_factory):
    """Four arms of two seeds, scored on every measure, and a base model that lacks most."""
    root, rows = tmp_path_factory.mktemp("four"), questions(12)
    paths = made_up.with_everything(root, rows, FORMATS[:4], seeds=(0, 1))
    base = write(root / "base", rows, outcomes(72, 0), truncated_prompts=3, boundary_numbers=1)
    return report([base, *paths], root / "report")


def test_the_main_table_gives_each_arm_its_score_difference_and_interval(four_arms):
    main, plot, control, categories, numbers = four_arms.opening
    assert [each.key for each in (main, plot, categories, numbers)] == (
        ["main", "main", "categories", "numbers"]
    )
    assert [row[0] for row in main.rows] == [
        "base model",
        *FORMATS[:2],
        "braces",
        "whitespace",
        "n",
    ]
    assert main.header[1] == "Accuracy on MMLU (%)" and len(main.header) == 7
    for table, column, key in ((main, 1, "all"), (categories, 1, "stem"), (numbers, 2, None)):
        row = four_arms.data["slices"][key or "without_numbers"]
        found = row["differences"][0]
        side = max(found["high"] - found["difference"], found["difference"] - found["low"])
        score, rest = table.rows[2][column].split("\n")
        expected = [row["scores"]["numerologic"], found["difference"], side]
        assert [float(each) / 100 for each in (score, *rest.split(" ± "))] == (
            pytest.approx(expected, abs=6e-5)
        )
        assert table.rows[-1][column] == str(row["n"])
    assert control.text.startswith(
        "Against whitespace, a control that only adds as many tokens, num"
    )
    for each in (plot, plot.column):
        assert {"numerologic", "braces", "whitespace"} <= set(words_in(each))


@pytest.mark.parametrize("columns", [80, 200])
def test_the_terminal_holds_four_arms_in_70_lines(four_arms, capsys, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    terminal.show(four_arms)
    printed = capsys.readouterr()
    assert len((printed.out + printed.err).splitlines()) <= 70
    prose = " ".join(printed.out.split())
    assert four_arms.verdict in prose and "Main results" in prose
    assert "by slice: numerologic minus plain" in prose and "braces minus" not in prose
    terminal.show(four_arms, everything=True)
    assert "by slice: braces minus plain" in capsys.readouterr().out


def test_the_terminal_holds_the_longest_figures_and_two_controls(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    formats, rows = [*FORMATS[:3], "random-whitespace"], questions(12)
    paths = made_up.with_everything(tmp_path, rows, formats)
    base = write(tmp_path / "base", rows, outcomes(72, 0))
    terminal.show(undrawn(base, *paths, primary="cloze_brier_per_byte"))
    printed = capsys.readouterr()
    assert len((printed.out + printed.err).splitlines()) <= 70
    assert printed.out.count("Against ") == 2


def test_the_main_result_has_one_p_and_every_format_meets_its_control(tmp_path):
    paths = [made_up.run(tmp_path, ROWS, arm) for arm in ("plain", "numerologic", "mine", "padded")]
    document = undrawn(*paths)
    assert document.opening[2].text.startswith("Against padded, a control")
    for table in (document.summary[1], block(document, "slices-numerologic-vs-plain")):
        overall, stem, *_ = (row[table.header.index("Adjusted p")] for row in table.rows)
        assert overall == "n/a" != stem and "All is the main result" in table.note


def test_what_was_not_scored_is_never_claimed(tmp_path):
    plain = write(tmp_path / "a", ROWS, outcomes(N, 0), format="plain", heldout=made_up.heldout(0))
    partial = write(tmp_path / "b", format="numerologic", heldout=made_up.heldout(1))
    assert undrawn(plain, partial).verdict.startswith(
        "No comparison has scores for both sides on M"
    )
    document = undrawn(plain, partial, *arms(tmp_path, {"braces": 0}))
    assert "No such comparison could be made for numerologic" in document.verdict
    methods = block(document, "methods-paragraph").text
    assert "did not score braces on held-out text; numerologic on MMLU." in methods
    assert "for braces against plain." in methods


def test_a_skill_at_chance_says_so_in_the_suite_and_as_a_task_of_its_own(tmp_path):
    def scored(name, skills, lead):
        paths = []
        for draw, format in enumerate(FORMATS[:2]):
            rows = made_up.numeracy(draw, lead, each=20, forms=["likelihood"])
            kept = np.array([skills in subtask for subtask in rows["task"]])
            adding = np.array(["_add_" in subtask for subtask in rows["task"]])
            rows["value"] = np.where(adding, 0, rows["value"])
            rows = {key: np.array(column)[kept].tolist() for key, column in rows.items()}
            paths.append(write(tmp_path / name / format, format=format, tasks={name: (0, rows)}))
        return undrawn(*paths)

    suite = scored("numeracy_likelihood", "numeracy", 0.3)
    assert "at chance" not in suite.verdict
    assert (
        "(not detectably above it) in Add"
        in block(suite, "numeracy-accuracy-numerologic-vs-plain").note
    )
    assert "Both are at chance" in scored("numeracy_add_likelihood", "_add_", 0).verdict


def test_measures_that_the_main_table_has_no_room_for_are_named(tmp_path):
    tasks = {f"task{index}": (0, task([1, 0])) for index in range(7)}
    main = undrawn(write(tmp_path / "a", tasks=tasks)).opening[0]
    assert len(main.header) == 7 and "leaves out task6 exact match." in main.note


def test_no_page_speaks_in_code(four_arms):
    markdown = (four_arms.folder / "report.md").read_text()
    results, _, methods = markdown.partition("<summary>Methods")
    for words in (
        "Holm",
        "Detectable",
        "flagged",
        "Split numbers",
        "exact\\_match",
        "strict-match",
    ):
        assert words not in results
    assert "Holm" in methods and "seeds 0 and 1" in results


def test_the_papers_tables_and_figure_fit_a_column(four_arms):
    for name in ("main", "categories", "numbers", "figure-main-column"):
        text = (four_arms.folder / f"latex/{name}.tex").read_text()
        assert text.startswith((r"\begin{table}", r"\begin{figure}"))
        assert all(words in text for words in ("tiny", "0-shot", "by letter", "2 seeds", "95"))
    figure = four_arms.opening[1].column.draw()
    assert 2.54 * figure.get_figwidth() == pytest.approx(7.7)
    assert min(text.get_size() for text in figure.findobj(Text) if text.get_text()) >= 7
    compile_report(four_arms.folder)


def test_eight_arms_compile_too(tmp_path):
    document = undrawn(*arms(tmp_path, dict.fromkeys(FORMATS, 0)))
    document.sections = []  # Their plots take a while to draw.
    for name, content in rendered_files(document).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert len(block(document, "main").rows) == 9
    compile_report(tmp_path)


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_the_page_opens_short_and_shows_the_chosen_comparison(four_arms, tmp_path):
    def visible():
        tables = "[...document.querySelectorAll('table')].filter(each => each.checkVisibility())"
        return page.run(f"{tables}.map(each => each.id)")

    with chromium(tmp_path) as page:
        page.open(shutil.copy(four_arms.folder / "report.html", tmp_path / "a.html"))
        page.resize(1280, 900)
        assert visible() == ["main", "categories", "numbers"]
        assert page.run("document.images[0].getBoundingClientRect().bottom") < 900
        wide = page.run("document.images[0].currentSrc")
        page.run("for (const each of document.querySelectorAll('details')) each.open = true")
        assert {name.partition("-vs-")[2] for name in visible()} == {"", "plain"}
        assert "slices-numerologic-vs-plain" in visible() and "braces-vs" not in str(visible())
        page.run("""{
            const chooser = document.querySelector('#comparison');
            [...chooser.options].find(each => each.text == 'braces minus plain').selected = true;
            chooser.dispatchEvent(new Event('input'));
        }""")
        assert "slices-braces-vs-plain" in visible() and "numerologic-vs" not in str(visible())
        page.resize(360)
        assert page.run("document.documentElement.scrollWidth") <= 360
        page.open(tmp_path / "a.html")
        assert page.run("document.images[0].currentSrc") != wide


def test_the_verdict_covers_every_arm_in_two_sentences(tmp_path):
    gains = {"plain": 0, "numerologic": 0.19, "braces": -0.19, "digits": 0}
    first, caveats = sentences(undrawn(*arms(tmp_path / "a", gains)).verdict)
    assert re.fullmatch(
        r"On MMLU, and allowing for 3 comparisons, numerologic \(\+\S+ points\) scores detectably "
        r"higher than plain; braces \(-\S+ points\) scores detectably lower than plain; digits "
        r"shows no detectable difference\.",
        first,
    )
    assert caveats == "This covers 6 of MMLU's 57 subjects."
    level = undrawn(*arms(tmp_path / "b", dict.fromkeys(FORMATS, 0))).verdict
    assert level.startswith(
        "No detectable difference from plain for numerologic, braces, digits and 3"
    )
    assert len(sentences(level)) == 2


def test_the_papers_gains_stand_beside_its_own_treatment_alone(tmp_path):
    paths = arms(tmp_path, {"plain": 0, "numerologic": 0, "whitespace": 0, "braces": 0})
    training = {"learning_rate": 1e-4, "loss": "ntl"}
    with_loss = {"format": "numerologic", "model": {"training": training}}
    document = undrawn(*paths, write(tmp_path / "ntl", ROWS, outcomes(N, 9), **with_loss))
    keys = [each.key for each in document.blocks if isinstance(each, Table | Plot)]
    assert [key for key in keys if key.startswith("paper")] == ["paper-numerologic-vs-plain"]
    assert "whitespace" not in str(block(document, "paper-numerologic-vs-plain").header)
    forests = [key for key in keys if key.startswith("forest")]
    marked = [key for key in forests if "The paper's" in str(words_in(block(document, key)))]
    assert len(forests) == 6 and marked == ["forest-numerologic-vs-plain"]
    assert undrawn(paths[0], *paths[2:]).data["paper"] is None


@pytest.mark.parametrize("primary", [None, "brier", "cloze_brier"])
def test_every_slice_and_contrast_of_two_models_at_chance_says_so(tmp_path, primary):
    paths = []
    for draw, name in enumerate(FORMATS[:2]):
        guesses = made_up.likelihoods(ROWS, draw, skill=-0.2)
        paths.append(write(tmp_path / name, ROWS, likelihoods=guesses, cloze=guesses, format=name))
    document = undrawn(*paths, primary=primary)
    assert "Both are at chance" in document.verdict
    keys = ["measures", "slices", "contrasts", "subjects", "paper", "brier", "cloze-brier"]
    for key in ["main", "categories", "numbers", *(f"{key}-numerologic-vs-plain" for key in keys)]:
        assert "at chance" in block(document, key).note
    plots = [each for each in document.blocks if isinstance(each, Plot)]
    assert len(plots) == 2 and all("at chance" in plot.caption for plot in plots)
    assert all("at chance" in table.note for table in document.summary)


def test_tiny_slices_stretch_no_axis_and_tiny_subjects_are_not_printed(tmp_path):
    tiny = questions(3, ["virology"])
    document = undrawn(
        *arms(tmp_path / "a", {"plain": 0, "braces": 0}, questions(300)[:900] + tiny)
    )
    forest = block(document, "forest-braces-vs-plain").draw().axes[0].get_xlim()
    main = document.opening[1].draw().axes[0].get_ylim()
    assert np.abs([forest, main]).max() < 30
    subjects = block(document, "subjects-braces-vs-plain")
    assert len(subjects.rows) == 3 and "1 subject with fewer than 10" in subjects.note

    small = undrawn(*arms(tmp_path / "b", {"plain": 0, "braces": 0}, questions(3)))
    files = rendered_files(small)
    assert "virology" in files["latex/subjects-braces-vs-plain.tex"]
    assert "| virology" not in files["report.md"] and "section-subjects" not in files["report.html"]


def test_a_tasks_metrics_and_filters_are_put_into_words(tmp_path):
    metrics = ["exact_match,flexible-extract", "exact_match,strict-match", "acc_norm,none"]
    rows = task([1, 0] * 15) | {"metric": [name for name in metrics for _ in range(10)]}
    document = undrawn(write(tmp_path / "a", tasks={"gsm8k": (5, rows)}))
    assert [measure["label"] for measure in document.data["measures"].values()] == [
        "gsm8k exact match (read leniently)",
        "gsm8k exact match (read strictly)",
        "gsm8k accuracy per character",
    ]
    assert "gsm8k (5-shot)" in document.subtitle
