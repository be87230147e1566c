"""The cached, resumed and batched runs, against plain runs of whole prompts."""

import pytest
import torch

from evaluation.probe.measuring import behaviour, components
from evaluation.probe.measuring.hooked_model import SHAPES, HookedModel
from evaluation.probe.measuring.pairs import Batch, draw_pairs, solved
from evaluation.probe.measuring.prompts import Question, Task, sums
from evaluation.probe.measuring.trace import Trace
from numerologic_core.formats import FORMATS
from numerologic_core.modeling.loading import load_model
from numerologic_core.tokenization.tokenizer import add_markers, make_codec
from tests.support import save_model

ANSWERS = [[40, 41, 42], [43]]
OPERAND = 3


@pytest.fixture(scope="module", params=SHAPES)
def hooked(request, tmp_path_factory):
    shape = request.param.removeprefix("gpt_")
    loaded = load_model(save_model(tmp_path_factory.mktemp(shape), shape, tied=False))
    for weight in loaded.model.parameters():  # Large, so that each part matters; and with biases.
        weight.add_(0.2 * torch.randn_like(weight))
    return HookedModel(loaded.model, loaded.codec, micro_batch=8)


@pytest.fixture
def runs(hooked):
    rows = [hooked.encode(texts) for texts in (["A:12+3=", "A:45+6="], ["A:17+3=", "A:49+6="])]
    return rows, [Trace(hooked, side, ANSWERS, OPERAND) for side in rows]


def plain_scores(hooked, rows):
    scores = []
    for row, answer in zip(rows, ANSWERS, strict=True):
        logits = hooked.model(torch.tensor([row + answer[:-1]])).logits[0, -len(answer) :]
        if (bias := hooked.model.get_output_embeddings().bias) is not None:
            logits = logits - bias
        scores.append((logits - logits.mean(1, keepdim=True))[range(len(answer)), answer].sum())
    return torch.stack(scores)


def close(found, wanted):
    torch.testing.assert_close(found, wanted, atol=2e-4, rtol=1e-4)


def test_patching_the_whole_final_state_reproduces_the_clean_logits(hooked, runs):
    (rows, _), (clean, corrupted) = runs
    final = ("state", len(hooked.blocks))

    def patch(state):
        return torch.cat([clean.at(final)[:, None], state[:, 1:]], 1)

    output = corrupted.resume(final[1], corrupted.last, {final: patch})
    head = hooked.model.get_output_embeddings()
    close(head(output[:, 0]), hooked.model(torch.tensor(rows)).logits[:, -1])
    assert not torch.allclose(output[:, 0], corrupted.output[:, 0], atol=1e-3)


def test_patching_the_operands_embedding_restores_the_whole_answer(hooked, runs):
    rows, (clean, corrupted) = runs
    site = ("state", 0)
    gains = corrupted.patched(
        site, [side.at(site, OPERAND) for side in (clean, corrupted)] * 3, OPERAND
    )
    wanted = plain_scores(hooked, rows[0]) - plain_scores(hooked, rows[1])
    close(gains, torch.stack([wanted, torch.zeros(2)] * 3))


def test_a_components_effects_equal_those_of_a_plain_run(hooked, runs):
    (_, rows), (clean, corrupted) = runs
    found = components._effects(hooked, Batch(clean, corrupted, None, None))
    for place, site, columns in [(1, ("heads", 1), slice(8, 16)), (4, ("mlp", 0), slice(None))]:
        theirs = iter(clean.at(site))

        def swap(values, theirs=theirs, columns=columns):
            values[0, clean.last, columns] = next(theirs)[columns]

        with hooked.with_hooks({site: swap}):
            patched = plain_scores(hooked, rows)
        close(found["total"][site[1], place], patched - plain_scores(hooked, rows))
    # Nothing follows the last MLP, so all its effect is direct. So is that of a parallel head.
    direct = 0 if hooked.model.config.model_type in ("gptj", "gpt_neox") else -1
    close(found["direct"][-1, direct:], found["total"][-1, direct:])


@pytest.mark.parametrize("name", ["plain", "numerologic", "random-whitespace"])
def test_a_pairs_tokens_differ_in_the_first_operand_alone(name, tiny_model):
    loaded = load_model(tiny_model)
    add_markers(loaded.tokenizer, FORMATS[name])
    codec, task = make_codec(loaded.tokenizer, FORMATS[name]), sums("A:{a}+{b}=")
    written = codec.encode_batch([str(question.answer) for question in task.questions])
    pairs = draw_pairs(solved(HookedModel(loaded.model, codec, 8), task, written), 100, seed=0)
    assert len(pairs) == 100
    for clean, corrupted in pairs:
        end = clean.operand + 1
        assert clean.prompt[end:] == corrupted.prompt[end:] and clean.answer != corrupted.answer
        assert codec.decode(corrupted.prompt[:end]) == f"A:{corrupted.question.a}"


def test_answers_are_those_of_greedy_generation(hooked):
    digits = [hooked.codec.encode(digit)[0] for digit in "0123456789"]
    questions = [Question(a, b, 0) for a in (5, 17, 18) for b in (3, 4, 21, 22, 35)]
    task, head = Task("", "A:{a}+{b}=", questions), hooked.model.get_output_embeddings()
    favour = torch.zeros(head.out_features).index_fill(0, torch.tensor(digits), 3)
    with head.register_forward_hook(lambda module, inputs, logits: logits + favour):
        written = behaviour.write(hooked, task, id)
        for row, ids in zip(hooked.encode([*map(task.text, questions)]), written, strict=True):
            whole = hooked.model.generate(torch.tensor([row]), max_new_tokens=5, do_sample=False)
            wanted = [*whole[0, len(row) :].tolist(), None]
            assert ids == wanted[: len(ids)] and wanted[len(ids)] not in digits
    assert max(map(len, written)) > 1
