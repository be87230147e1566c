import random

import numpy as np
import pytest
import torch
import transformers

from evaluation.scoring import likelihood
from evaluation.scoring.likelihood import TREE_MODELS, Span, in_groups, score_spans, takes_trees
from numerologic_core.modeling import kernels


def tiny(kind, **options):
    sizes = {"vocab_size": 11, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
    if kind not in ("gpt2", "bloom"):
        sizes |= {"intermediate_size": 32, "num_key_value_heads": 2, "head_dim": 4}
    if kind == "mistral":
        options = {"sliding_window": None} | options
    # Large weights, so that a wrong mask or position moves the scores by far more than rounding.
    config = transformers.AutoConfig.for_model(
        kind, initializer_range=0.5, bos_token_id=0, eos_token_id=0, **sizes, **options
    )
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def branching_spans(count=40):
    """Sequences that extend, repeat and branch off each other."""
    rng = random.Random(0)
    rows = [[1, 2]]
    for _ in range(count):
        stem = rng.choice(rows)
        row = stem[: rng.randint(0, len(stem))] + rng.choices(range(11), k=rng.randint(0, 12))
        rows.append(row if len(row) > 1 else stem)
    return [Span(np.array(row, np.int32), rng.randint(1, min(3, len(row) - 1))) for row in rows]


def alone(model, span):
    ids = torch.tensor(span.ids.tolist())
    with torch.no_grad():
        logits = model(input_ids=ids[None, :-1]).logits[0, -span.scored :]
    targets = ids[-span.scored :]
    total = -torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item()
    logprob = pytest.approx(total, abs=1e-3)
    return logprob, bool((logits.argmax(-1) == targets).all()), logprob


@pytest.mark.parametrize(
    ("kind", "options", "as_tree"),
    [
        *((kind, {}, True) for kind in TREE_MODELS),
        ("llama", {"attn_implementation": "eager"}, True),
        ("mistral", {"sliding_window": 4}, False),
        ("bloom", {}, False),
    ],
)
def test_scores_equal_those_of_each_sequence_alone(monkeypatch, kind, options, as_tree):
    model, spans = tiny(kind, **options), branching_spans()
    expected = [alone(model, span) for span in spans]
    usual = "eager" if kind == "bloom" else "sdpa"
    assert takes_trees(model) == as_tree
    assert {greedy for _, greedy, _ in expected} == {True, False}
    ((order, _),) = in_groups(spans, 10**6)
    monkeypatch.setattr(kernels, "BLOCK", 5)
    for size in (7, 1000):
        monkeypatch.setitem(likelihood.MICRO_BATCH_TOKENS, "cpu", size)
        assert score_spans(model, [spans[i] for i in order]) == [expected[i] for i in order]
    assert score_spans(model, spans) == expected
    assert kernels.attention_name(model) == options.get("attn_implementation", usual)


def operators_of(compute):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = compute()
    return result, [event.name for event in profile.events()]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_packed_weights_are_used_and_give_the_same_products(dtype):
    if not kernels.can_prepack(dtype):
        wide = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        assert not (wide and dtype == torch.float32)
        pytest.skip(f"This CPU has no fast {dtype} products.")
    model = tiny("llama").to(dtype).requires_grad_(False)
    layer, inputs = model.model.layers[0].mlp.up_proj, torch.randn(1, 100, 16).to(dtype)
    expected = layer(inputs)
    kernels.prepack(model)
    product, operators = operators_of(lambda: layer(inputs))
    assert "mkldnn::_linear_pointwise" in operators
    torch.testing.assert_close(product, expected)


@pytest.mark.skipif(not kernels.can_prepack(torch.float32), reason="This CPU cannot pack.")
def test_every_layer_of_a_packed_model_is_used_and_the_scores_stay():
    model, spans = tiny("llama"), branching_spans()
    expected = [alone(model, span) for span in spans]
    kernels.prepack(model)
    scores, operators = operators_of(lambda: score_spans(model, spans))
    assert scores == expected and operators.count("mkldnn::_linear_pointwise") >= 2 * 7


def test_each_prefix_goes_through_the_model_once_and_only_scored_positions_get_logits(monkeypatch):
    monkeypatch.setitem(likelihood.MICRO_BATCH_TOKENS, "cpu", 16)
    model, spans = tiny("llama"), branching_spans()
    read, predicted = [], []
    model.get_input_embeddings().register_forward_hook(lambda *io: read.append(io[2].shape[1]))
    model.lm_head.register_forward_hook(lambda *io: predicted.append(io[2].shape[1]))
    ((order, nodes),) = in_groups(spans, 10**6)
    score_spans(model, [spans[place] for place in order])

    rows = [(tuple(span.ids), span.scored) for span in spans]
    assert sum(read) == nodes == len({row[:end] for row, _ in rows for end in range(1, len(row))})
    assert max(read) <= 16
    assert sum(predicted) == len({row[:-back] for row, n in rows for back in range(1, n + 1)})


def test_groups_hold_every_span_once():
    spans = branching_spans()
    groups = [group for group, _ in in_groups(spans, 20)]
    assert len(groups) > 3
    assert sorted(place for group in groups for place in group) == list(range(len(spans)))
