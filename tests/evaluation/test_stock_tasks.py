"""lm-eval's own task files, on made-up rows, through `evaluate` and through stock lm-eval."""

import json
from itertools import pairwise
from pathlib import Path

import lm_eval
import pytest
import torch
import transformers

import numerologic
from tests import support
from tests.evaluation import material

STOCK = Path(lm_eval.__file__).parent / "tasks"
ROWS = material.questions(5)
TEXTS = support.documents(3, words=120)  # Longer than the window.
GSM8K = [{"question": row["question"], "answer": f"7 + 2\n#### {row['answer']}"} for row in ROWS]
ARC = [
    {
        "question": row["question"],
        "choices": {"text": row["choices"], "label": list("ABCD")},
        "answerKey": "ABCD"[row["answer"]],
    }
    for row in ROWS
]
HELLASWAG = [
    {"activity_label": "town", "ctx_a": text, "ctx_b": "a", "endings": row["choices"], "label": "1"}
    for text, row in zip(TEXTS, ROWS, strict=False)
]
WINOGRANDE = [
    {"sentence": f"{row['question']} _ fell.", "option1": "the town", "option2": "7", "answer": "1"}
    for row in ROWS
]
TRIVIA = [{"question": row["question"], "answer": {"aliases": row["choices"]}} for row in ROWS]
BLIMP = [{"sentence_good": row["question"], "sentence_bad": row["choices"][0]} for row in ROWS]


def writing(**options):
    return {"generation_kwargs": {"until": ["<|im_end|>"], "max_gen_toks": 12} | options}


# For each task: lm-eval's file, the rows, and what is changed beside where the rows come from.
TASKS = {
    "gsm8k": ("gsm8k/gsm8k.yaml", GSM8K * 2, writing(until=["Question:", "</s>", "<|im_end|>"])),
    "triviaqa": ("triviaqa/default.yaml", TRIVIA, writing(until=["\n", ".", ","])),
    "beams": ("triviaqa/default.yaml", TRIVIA[:2], writing(num_beams=3)),
    "penalty": ("triviaqa/default.yaml", TRIVIA, writing(repetition_penalty=0.2)),
    "own_ends": ("triviaqa/default.yaml", TRIVIA, writing(eos_token_id=[*range(40, 140)])),
    "top_1": ("triviaqa/default.yaml", TRIVIA, writing(do_sample=True, temperature=0.7, top_k=1)),
    "arc_easy": ("arc/arc_easy.yaml", ARC, {"num_fewshot": 2}),
    "mutual": ("arc/arc_easy.yaml", ARC, {"metric_list": [{"metric": "acc_mutual_info"}]}),
    "hellaswag": ("hellaswag/hellaswag.yaml", HELLASWAG, {}),
    "winogrande": ("winogrande/default.yaml", WINOGRANDE, {"num_fewshot": 1}),
    "blimp": ("blimp/wh_island.yaml", BLIMP, {}),
    "lambada": ("lambada/lambada_openai.yaml", [{"text": text} for text in TEXTS], {}),
    "wikitext": ("wikitext/wikitext.yaml", [{"page": text} for text in [*TEXTS, "a"]], {}),
}


def stock_task(folder, name, file, rows, changes):
    splits = {f"{split}_split": "test" for split in ("training", "validation", "fewshot")}
    own = {"include": str(STOCK / file), "dataset_name": None, "tag": [], **splits}
    return str(material.write_task(folder, name, rows, **own | changes))


def save_chat_model(folder, sentencepiece):
    """A model with a chat's special tokens, whose large weights make every token of a prompt tell.

    The SentencePiece tokenizer adds its BOS. The other has one that it never adds.
    """
    support.save_model(folder, tied=False, context=96, sentencepiece=sentencepiece, padding=4)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    if not sentencepiece:
        tokenizer.bos_token = "<|im_start|>"
    tokenizer.save_pretrained(folder)
    config = transformers.AutoConfig.from_pretrained(folder, initializer_range=0.3)
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config), tokenizer


def both_logs(model, files, out):
    """Return our results and stock lm-eval's, each with its sample logs."""
    numerologic.evaluate(model, tasks=files, out=out)
    ours = json.loads((out / "lm-eval-results.json").read_text())
    ours["samples"] = {
        log.stem: list(map(json.loads, log.read_text().splitlines()))
        for log in out.glob("tasks/*.jsonl")
    }
    # In a larger batch, stock lm-eval lets an answer run on until all the others have ended.
    return ours, material.stock_results(material.stock_lm(model, batch_size=1), files)


@pytest.fixture(scope="module", params=["byte-level", "sentencepiece"])
def compared(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    model, _ = save_chat_model(folder / "model", request.param == "sentencepiece")
    if request.param == "byte-level":  # Published models bring such settings along.
        model.generation_config.update(do_sample=True, top_p=0.8, repetition_penalty=0.5)
    model.save_pretrained(folder / "model")
    files = [stock_task(folder, name, *task) for name, task in TASKS.items()]
    return both_logs(folder / "model", files, folder / "out")


@pytest.mark.parametrize("name", TASKS)
def test_a_stock_task_scores_as_in_stock_lm_eval(compared, name):
    ours, stock = compared
    for mine, theirs in zip(ours["samples"][name], stock["samples"][name], strict=True):
        assert mine["prompt_hash"] == theirs["prompt_hash"]
        for (found,), (expected,) in zip(mine["resps"], theirs["resps"], strict=True):
            if not isinstance(expected, str):
                expected = pytest.approx(expected, rel=1e-5)
            assert found == expected
    for metric, value in stock["results"][name].items():
        if "," in metric and "stderr" not in metric:
            assert ours["results"][name][metric] == pytest.approx(value, rel=1e-3)


def write_only(model, ids):
    """Set the weights so that the model writes `ids`, which all differ, after any other token."""
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_("norm" in name)
        table, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
        table[:, 0] = head[ids[0], 0] = 1
        for step, (token, following) in enumerate(pairwise(ids), 1):
            table[token] = torch.eye(table.shape[1])[step]
            head[following, step] = 1


@pytest.mark.parametrize(
    ("sentencepiece", "tokens", "until", "answer"),
    [
        (False, "7 <|im_end|> 9", "<|im_end|>", "7"),
        (True, "7 <|im_end|> 9", "<|im_end|>", "7"),
        (False, "7 <|im_end|> 9", "<|", "7"),
        (False, "7 <|im_end|> . 9", "<|im_end|>.", "7."),
        (False, "7 <|im_start|> 9", "<|im_end|>", "79"),
        (False, "<|im_start|> Ġ 7", "x", " 7"),
        (True, "▁▁ 7", "x", " 7"),
        (True, "7 <unk> 9", "x", "79"),
        (True, "7 < / s > 9", "x", "7"),
    ],
)
def test_an_answer_ends_and_reads_as_in_stock_lm_eval(
    tmp_path, sentencepiece, tokens, until, answer
):
    model, tokenizer = save_chat_model(tmp_path / "model", sentencepiece)
    write_only(model, [*tokenizer.convert_tokens_to_ids(tokens.split()), tokenizer.eos_token_id])
    model.save_pretrained(tmp_path / "model")
    changes = writing(until=[until]) | {"num_fewshot": 0}
    file = stock_task(tmp_path, "gsm8k", "gsm8k/gsm8k.yaml", GSM8K[:1], changes)
    for results in both_logs(tmp_path / "model", [file], tmp_path / "out"):
        assert results["samples"]["gsm8k"][0]["resps"] == [[answer]]
