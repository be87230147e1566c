"""report.html in a real browser."""

from html import escape

import pytest

from evaluation.rendering import html
from evaluation.report import report
from tests.evaluation.report.browser import CHROMIUM, chromium
from tests.evaluation.report.made_up import outcomes, questions, write

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")

NAME = '"><img src=x onerror=alert(1)> $\\nope{$ {{ 7 * 7 }}'
QUESTION = "</p></ul><script>alert(2)</script> Is 1 < 2 &amp; <b>bold</b>?\n" + "long" * 100


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    root = tmp_path_factory.mktemp("page")
    rows = questions()
    rows[0] |= {"question": QUESTION, "choices": ["<i>", "</ol>", "&lt;", "-->"]}
    before, after = outcomes(360, 0), outcomes(360, 1, redrawn=0.5)
    before[0], after[0] = False, True
    paths = write(root / "a", rows, before), write(root / "b", rows, after, model={"name": NAME})
    document = report(paths, root / "report")
    # Away from its folder, since it must need nothing there.
    file = (root / "report" / "report.html").rename(root / "alone.html")
    with chromium(root / "profile") as page:
        page.open(file)
        page.run("for (const each of document.querySelectorAll('details')) each.open = true")
        yield page, document


def texts(page, selector):
    return page.run(f"[...document.querySelectorAll('{selector}')].map(e => e.textContent)")


def test_the_page_is_whole_without_a_network(opened):
    page, document = opened
    assert texts(page, "#verdict") == [document.verdict]
    assert page.run("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 2
    urls = [event["request"]["url"] for event in page.seen("Network.requestWillBeSent")]
    assert [url.rpartition("/")[2] for url in urls if not url.startswith("data:")] == ["alone.html"]
    assert page.seen("Log.entryAdded") == page.seen("Runtime.exceptionThrown") == []


def test_names_and_questions_stay_text(opened):
    page, _ = opened
    assert NAME in texts(page, "#accuracy thead th")
    assert texts(page, ".listing .text")[0] == QUESTION
    assert texts(page, ".listing ol li")[:4] == ["<i>", "</ol>", "&lt;", "-->"]
    assert page.run("document.scripts.length") == 1


def test_subjects_sort_by_value_both_ways(opened):
    page, document = opened
    gains = {
        row["label"]: row["differences"][0]["difference"]
        for row in document.data["subjects"].values()
    }
    assert min(gains.values()) < 0 < max(gains.values())
    for reverse in (False, True):
        page.run("document.querySelectorAll('.sortable button')[4].click()")
        shown = [gains[label] for label in texts(page, ".sortable tbody th")]
        assert shown == sorted(gains.values(), reverse=reverse)
    page.run("document.querySelector('.sortable button').click()")
    assert texts(page, ".sortable tbody th") == sorted(gains)


def test_flips_can_be_filtered_and_searched(opened):
    page, document = opened
    (found,) = document.data["slices"]["all"]["differences"]

    def shown(control, value):
        return page.run(f"""{{
            const control = document.querySelector('.filters {control}');
            control.value = '{value}';
            control.dispatchEvent(new Event('input', {{bubbles: true}}));
            [...document.querySelectorAll('.listing > ul > li')].filter(e => e.offsetParent).length
        }}""")

    assert shown("select", "lost") == found["lost"]
    assert shown("select", "") == found["gained"] + found["lost"]
    assert shown("input", "BOLD") == 1


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_never_scrolls_sideways(opened, width):
    page, _ = opened
    page.resize(width)
    assert page.run("document.documentElement.scrollWidth") <= width


def test_a_section_opens_inside_a_notebooks_frame(opened, tmp_path):
    _, document = opened
    file = tmp_path / "notebook.html"
    frame = f'<iframe srcdoc="{escape(html.render(document))}"></iframe>'
    file.write_text(f'<meta charset="utf-8">{frame}', encoding="utf-8")
    with chromium(tmp_path / "profile") as page:
        page.open(file)
        page.run("frames[0].document.querySelector('#section-models summary').click()")
        assert page.run("frames[0].document.querySelector('#models').checkVisibility()")
        assert page.run("frames[0].location.href") == "about:srcdoc"
