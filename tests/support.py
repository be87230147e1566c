"""Made-up text, tiny tokenizers and tiny models, for tests that run the real libraries."""

import gc
import json
import random
import re
import socket
import sys
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
COMMAND = str(Path(sys.executable).with_name("numerologic"))
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs real data in ../shared/data")

WORDS = [
    "the",
    "a",
    "of",
    "river",
    "town",
    "price",
    "rose",
    "fell",
    "by",
    "in",
    "year",
    "miles",
    "people",
    "café",
    "naïve",
    "東京",
    "was",
    "and",
]


def documents(count, seed=0, words=60):
    """Distinct documents of varied length, with integers and decimals among their words."""
    return list(_documents(count, seed, words))


@cache
def _documents(count, seed, words):
    rng = random.Random(seed)

    def word():
        if rng.random() < 0.85:
            return rng.choice(WORDS) + rng.choice(["", "", "", ",", ".", "\n"])
        number = str(rng.randrange(10 ** rng.randint(1, 5)))
        return number + rng.choice(["", "", "%", f".{rng.randrange(100)}"])

    return [
        " ".join(word() for _ in range(rng.randint(words // 3, words * 2))) for _ in range(count)
    ]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def drawing_only_svg():
    """Plots are drawn and saved as SVG, but their slower PDF and PNG files hold a placeholder."""
    from matplotlib.figure import Figure

    def savefig(figure, out, *, format, save=Figure.savefig, **options):
        if format == "svg":
            save(figure, out, format=format, **options)
        else:
            out.write(b"Not drawn in this test.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", savefig)
        yield


def freeze_libraries():
    """Import the stages, and keep their modules out of the collection that ends each on a GPU."""
    for module in ("pipeline.job.rounds", "pretrain.session", "evaluation.scoring.lm"):
        import_module(module)
    gc.freeze()
    gc.set_threshold(50_000)


def write_parquet(path, texts, column="content", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({column: texts}), path, **options)
    return path


@cache
def _byte_level_json(split_digits):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    steps = [pre_tokenizers.Digits(individual_digits=True)] if split_digits else []
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [*steps, pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=["<|endoftext|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(documents(200) + ["Answer: A B C D"] * 200, trainer)
    return tokenizer.to_str()


def save_tokenizer(folder, *, split_digits=True):
    """A byte-level BPE of about 400 ids: a token a digit like SmolLM2's, or merged like GPT-2's."""
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer.from_str(_byte_level_json(split_digits))
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|endoftext|>")
    wrapped.save_pretrained(folder)
    return wrapped


def save_sentencepiece_tokenizer(folder):
    """Train a tokenizer of about 400 ids of Llama-2's kind, save it, and return it as loaded.

    It is a BPE with byte fallback, `▁` for a space, a token for each digit, and `<s>` before a
    text. As in Llama-2's own folder, the saved tokenizer.json puts a space after each added token,
    and the tokenizer that `AutoTokenizer` makes of it does not.
    """
    from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
    from tokenizers.processors import TemplateProcessing
    from transformers import AutoTokenizer

    special = ["<unk>", "<s>", "</s>"]
    learner = Tokenizer(models.BPE())
    learner.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    # Only in training, so that no merge holds a digit or crosses a word. Runs of spaces do merge.
    learner.pre_tokenizer = pre_tokenizers.Split(Regex("[0-9]|▁?[A-Za-zéï]+|▁+|."), "isolated")
    trainer = trainers.BpeTrainer(
        vocab_size=400 - len(special) - 256, initial_alphabet=[*"{}<>/=+-"], show_progress=False
    )
    # The vocabulary lacks a line break and these characters, so they fall back to their bytes.
    texts = [re.sub("[\n東京]", " ", text) for text in documents(200)]
    learner.train_from_iterator(texts + ["Answer: A B C D. It is a b m"] * 200, trainer)
    learnt = json.loads(learner.to_str())["model"]

    tokens = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), *learnt["vocab"]]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    merges = [tuple(pair) for pair in learnt["merges"]]
    tokenizer = Tokenizer(
        models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    tokenizer.add_special_tokens(special)
    tokenizer.normalizer = learner.normalizer
    tokenizer.post_processor = TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", left=1),
        ]
    )
    config = dict(zip(("unk_token", "bos_token", "eos_token"), special, strict=True))
    config |= {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}
    Path(folder).mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(Path(folder, "tokenizer.json")))
    Path(folder, "tokenizer_config.json").write_text(json.dumps(config))
    return AutoTokenizer.from_pretrained(folder)


def save_model(
    folder,
    shape="llama",
    *,
    tied=True,
    padding=0,
    context=512,
    split_digits=True,
    sentencepiece=False,
):
    """A random two-layer model with its tokenizer. `shape` is `neox` or a model type."""
    import torch
    import transformers

    if sentencepiece:
        tokenizer = save_sentencepiece_tokenizer(folder)
    else:
        tokenizer = save_tokenizer(folder, split_digits=split_digits)
    grouped = {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 8}
    own = {
        "llama": {"intermediate_size": 64},
        "neox": {"intermediate_size": 64},
        "gptj": {"rotary_dim": 4},
        **dict.fromkeys(("mistral", "qwen2", "qwen3"), grouped),
    }
    config = transformers.AutoConfig.for_model(
        "gpt_neox" if shape == "neox" else shape,
        **own.get(shape, {}),
        vocab_size=len(tokenizer) + padding,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=context,
        tie_word_embeddings=tied,
        bos_token_id=tokenizer.bos_token_id or tokenizer.eos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def save_vision_model(folder):
    """A random Gemma-3 whose vision tower names its projections as the text decoder does."""
    import torch
    import transformers

    tokenizer = save_tokenizer(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    sizes["num_attention_heads"] = 4
    text = {"vocab_size": len(tokenizer), "head_dim": 8, "attention_dropout": 0.1}
    config = transformers.Gemma3Config(
        text_config=sizes | text,
        vision_config=sizes | {"image_size": 28, "patch_size": 14},
        mm_tokens_per_image=4,
    )
    torch.manual_seed(0)
    transformers.Gemma3ForConditionalGeneration(config).save_pretrained(folder)
    return folder
