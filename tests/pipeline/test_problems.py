import datasets
import pytest

from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.errors import UsageError
from numerologic_core.formats import FORMATS
from numerologic_core.problems.problem import Problem
from pipeline.verify import codecs_of, verify
from pipeline.writing.problems import Layout, build_problems

TRAINING = [Problem("t", f"{a}-{a * 37}=", str(-36 * a)) for a in range(1, 41)]
TESTS = [Problem("t", "1-1=", "0")]


def make(out, tokenizer="characters", formats=("plain", "braces"), context=256, **layout):
    layout = Layout(tokenizer, formats, context, **layout)
    return build_problems(lambda: (TRAINING, TESTS), {"seed": 0}, layout, out)


def test_invariant_4_matched_on_problems_in_every_format(tmp_path, capsys):
    make(tmp_path, formats=tuple(FORMATS))
    assert verify(tmp_path).startswith("OK")
    lines = [problem.prompt + problem.target for problem in TRAINING]
    for arm, codec in codecs_of(Dataset(tmp_path)).items():
        rows = datasets.load_from_disk(tmp_path / arm)["train"]
        assert len(rows) == 40
        for place, row in enumerate(rows):
            ids = [id for id, real in zip(row["input_ids"], row["loss_mask"], strict=True) if real]
            assert ids == codec.encode_document(lines[place])
    assert "digits has the same ids as plain" in capsys.readouterr().err


def test_the_loss_covers_the_target_and_its_end_and_no_token_spans_the_prompts_end(tmp_path):
    make(tmp_path, "openai-community/gpt2", ("plain", "numerologic"), targets_only=True)
    for arm, codec in codecs_of(Dataset(tmp_path)).items():
        rows = datasets.load_from_disk(tmp_path / arm)["train"]
        for problem, row in zip(TRAINING, rows, strict=True):
            ids, mask = row["input_ids"], row["loss_mask"]
            assert ids[: mask.index(True)] == codec.encode(problem.prompt)
            learnt = [id for id, counts in zip(ids, mask, strict=True) if counts]
            assert codec.decode(learnt) == problem.target and learnt.count(codec.eos_id) == 1


def test_a_problem_that_the_context_cannot_hold_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(
        UsageError, match="26 tokens in the braces format, and the context holds 20"
    ):
        make(tmp_path / "out", context=20)
    assert not (tmp_path / "out").exists()
