"""The filter on number density, and keeping benchmarks' questions out of a dataset."""

import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.errors import UsageError
from numerologic_core.formats import NUMBER
from pipeline.curation import benchmarks, sample
from pipeline.curation.benchmarks import Question
from pipeline.curation.decontamination import Decontaminator
from pipeline.sources.ragged import Ragged
from tests import support
from tests.evaluation import material
from tests.pipeline.reading import texts

WHOLE = {"match": "documents", "validation_docs": 0}
QUESTION = (
    "Zoë's well-known bakery sells 1,200 rolls at $0.50 each on Monday, and twice as many on "
    "Tuesday. How much does it earn?"
)


def density(text):
    return 1000 * len(NUMBER.findall(text)) / len(text.encode())


def found_in(documents, *questions):
    index = Decontaminator.of({"test": [Question("a label", *each) for each in questions]})
    return sorted(document for document, _ in index.find(Ragged.of_texts(documents)))


def write_questions(path, questions, column="question"):
    path.write_text("".join(json.dumps({column: text}) + "\n" for text in questions))
    return path


def test_the_filter_keeps_exactly_the_documents_that_are_dense_enough(make, tmp_path, cli):
    documents = [*support.documents(300), "1.5 " + "é" * 18, "1.5 " + "é" * 19]  # 25, and less.
    source = support.write_parquet(tmp_path / "a.parquet", documents)
    dense = [text for text in documents if density(text) >= 25]
    out = make(source=source, min_numbers_per_kb=25, **WHOLE)
    assert texts(out) == texts(out, "numerologic") == dense and dense[-1] == documents[-2]
    [counts] = [each.counts for each in Dataset(out).manifest.sources]
    assert (counts.read, counts.filtered, counts.kept) == (302, 302 - len(dense), len(dense))
    held_out = Dataset(make("held", source=source, min_numbers_per_kb=25)).validation_texts()
    assert len(held_out) == 8 and set(held_out) <= set(dense)

    at_20 = sum(density(text) >= 20 for text in documents)
    for folder in (out, make("unfiltered", source=source, **WHOLE)):
        assert re.search(rf"\b20\W+\d+\W+{at_20}\W+{at_20 / 302:.1%}", cli("inspect", folder).out)


def test_a_filter_that_leaves_too_little_fails_from_an_estimate(make, tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "_FILTERED_BYTES", 50_000)
    monkeypatch.setattr(sample, "_UNREAD_BYTES", 100_000)
    source = write_questions(tmp_path / "a.jsonl", support.documents(4000), "text")
    source.write_text(source.read_text() + "{never reached")
    with pytest.raises(UsageError, match=r"Of the first .* are kept .* gives about"):
        make(source=source, min_numbers_per_kb=45, tokens=300_000)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "spelling",
    [
        QUESTION,
        QUESTION.upper(),
        QUESTION.replace(" ", " \r\n\t"),
        QUESTION.replace(" ", "\u00a0"),
        re.sub(r"[^\w ]", "", QUESTION),
        re.sub(r"[^\w ]", " ", QUESTION),
        QUESTION.replace("'", "\u2019").replace("-", "\u2013").replace("ë", "e\u0308"),
        QUESTION.replace(" ", ", "),
        QUESTION.replace(" ", "-"),
        " ".join(QUESTION.split()[4:17]),
    ],
)
def test_a_question_is_found_whatever_its_case_spacing_or_punctuation(spelling):
    documents = ["Nothing here.", f"Problem:{spelling}(2 marks)", spelling]
    assert found_in(documents, [QUESTION]) == [1, 2]


def test_twelve_words_other_numbers_and_two_documents_are_no_match():
    words = QUESTION.split()
    others = [" ".join(words[4:16]), " ".join(words[:10]), " ".join(words[10:])]
    others.append(QUESTION.replace("0.50", "0.75").replace("twice", "thrice"))
    assert found_in(others, [QUESTION]) == []


@given(st.integers(0, 10**6))
def test_the_index_finds_what_a_set_of_13_grams_finds(seed):
    rng = random.Random(seed)

    def words(count):
        return rng.choices(["ab ", "c ", "12 "], k=count)

    def ngrams(text):
        return {tuple(text[start : start + 13]) for start in range(len(text) - 12)}

    questions = [words(rng.randint(13, 30)) for _ in range(5)]
    documents = [
        words(rng.randrange(20)) + rng.choice(questions)[rng.randrange(9) :][: rng.randint(9, 15)]
        for _ in range(20)
    ]
    known = set().union(*map(ngrams, questions))
    expected = [number for number, text in enumerate(documents) if ngrams(text) & known]
    assert found_in(map("".join, documents), *(["".join(q)] for q in questions)) == expected


def test_short_questions_and_stock_phrases():
    eight, seven = (
        "What is the capital city of ancient Assyria?",
        "What is the capital of old Peru?",
    )
    choices = ("Lima", "Cusco", "Quito", "La Paz")
    lettered = f"{seven}\nA. Lima\nB. Cusco\nC. Quito\nD. La Paz"
    documents = [f"Quiz: {eight}", eight[5:], seven, lettered, " ".join([seven, *choices])]
    assert found_in(documents, [eight], [seven, choices]) == [0, 3, 4]

    preamble = (
        "For which of these two scenarios does the main character do something clearly wrong?"
    )
    questions = [[f"{preamble} I took {n} apples from the {n}th stall."] for n in range(11)]
    assert found_in([preamble, questions[3][0]], *questions) == [1]
    assert found_in([preamble], *[[preamble]] * 11) == [0]
    index = Decontaminator.of({"test": [Question("", eight), Question("", seven)]})
    assert index.benchmarks[0].unsearched == 1


def test_a_hit_leaves_every_arm_and_the_held_out_text_and_is_shown(make, tmp_path, cli):
    mmlu = material.write_csvs(tmp_path / "copy")
    row = max(material.splits()["philosophy", "test"], key=lambda row: len(row["question"]))
    clean = [f"Page {n} says nothing of interest." for n in range(6)]
    planted = [f"{n}. {QUESTION.upper()}" for n in range(9)]
    planted.append(" ".join([row["question"], *row["choices"]]))
    source = support.write_parquet(tmp_path / "a.parquet", planted + clean)
    (tmp_path / "sums").mkdir()
    sums = write_questions(tmp_path / "sums" / "test.jsonl", ["Too short?", QUESTION])
    out = make(
        source=source, decontaminate=[str(mmlu), str(sums)], **WHOLE | {"validation_docs": 2}
    )
    dataset = Dataset(out)
    assert sorted(texts(out) + dataset.validation_texts()) == clean
    assert texts(out, "numerologic") == texts(out)
    hits = {each.name: each.hits for each in dataset.manifest.benchmarks}
    assert hits == {"mmlu": 1, "sums/test.jsonl": 9}
    assert dataset.manifest.sources[0].counts.contaminated == 10
    shown = " ".join(cli("inspect", out).out.split())
    assert QUESTION in shown and "a.parquet, row 9, for mmlu: philosophy" in shown


def test_edited_questions_are_not_taken_for_those_of_a_finished_dataset(make, tmp_path):
    questions = write_questions(tmp_path / "questions.jsonl", [QUESTION])
    make(decontaminate=[str(questions)])
    make(decontaminate=[str(questions)])
    write_questions(questions, [QUESTION, support.documents(1)[0]])
    with pytest.raises(UsageError, match=r"questions .* have changed"):
        make(decontaminate=[str(questions)])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"title": "A"}', "has no column of questions"),
        ('{"question": ""}', "holds no questions"),
        ('{"question": "A?"}\n{broken', "Cannot read the questions"),
        (json.dumps({"question": "long " * 500}), "which is the limit"),
        (None, "Nothing matches"),
    ],
)
def test_questions_that_cannot_be_used_are_refused(make, tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(benchmarks, "MOST_BYTES", 1000)
    if content:
        (tmp_path / "questions.jsonl").write_text(content)
    with pytest.raises(UsageError, match=message):
        make(decontaminate=[str(tmp_path / "questions.jsonl")])
    assert not (tmp_path / "out").exists()


@support.needs_shared
def test_the_known_densities_and_hits_of_real_refinedweb(make):
    real = {"source": support.SHARED / "refinedweb", "unit_bytes": 2**22, "formats": ["plain"]}
    real |= {"tokenizer": str(support.SHARED / "llama2-tokenizer"), **WHOLE}
    manifest = Dataset(make("dense", min_numbers_per_kb=15, **real)).manifest
    assert [manifest.corpus.by_density[x][0] for x in (10, 15, 20)] == [8952, 5457, 3496]
    assert manifest.arms["plain"].documents == 5457
    manifest = Dataset(make(decontaminate=[str(support.SHARED / "mmlu")], **real)).manifest
    [mmlu] = manifest.benchmarks
    assert (mmlu.questions, mmlu.unsearched, mmlu.hits) == (14_042, 1, 3)
