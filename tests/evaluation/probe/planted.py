"""A GPT-2 whose weights are written out, so that its helix and its circuit are known.

A number's embedding is a helix, and larger noise that nothing reads. For `{a}+{b}=`, heads 1.0 and
1.2 fetch the operands' helices, MLP 2 multiplies them into the sum's, and head 3.1 copies that to
where the output layer looks.
"""

import math

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

PROMPT = "{a}+{b}="
WIDTH, HEAD = 72, 18
# Where things lie in the state. A helix is the number over 100, and seven waves.
NUMBER, A, B, SUM, OUT = (slice(8 * n, 8 * n + 8) for n in range(5))
ONE, POSITION, NOISE = 40, 41, slice(46, 71)
WAVES = {2: (1, None), 5: (2, 3), 10: (4, 5), 100: (6, 7)}


def helix(n):
    row = torch.zeros(8)
    row[0] = n / 100
    for period, (cos, sin) in WAVES.items():
        row[cos] = math.cos(2 * math.pi * n / period)
        if sin:
            row[sin] = math.sin(2 * math.pi * n / period)
    return row


def save_tokenizer(folder):
    """Each of 0 to 359 is one token."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        special_tokens=["<|endoftext|>"], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(map(str, range(360)), trainer)
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|endoftext|>")
    wrapped.save_pretrained(folder)
    return wrapped


def new_model(tokenizer, **options):
    torch.manual_seed(0)
    shape = {"n_embd": WIDTH, "n_head": 4, "n_layer": 4, "n_positions": 32} | options
    config = GPT2Config(
        vocab_size=len(tokenizer),
        tie_word_embeddings=False,
        bos_token_id=0,
        eos_token_id=0,
        **shape,
    )
    return GPT2LMHeadModel(config)


def _fetch(block, basis, head, position, source, target):
    """Attend to one position, and copy a helix from there."""
    weight, first = block.attn.c_attn.weight, head * HEAD
    weight[:, first] = 200 * basis[ONE]
    weight[:, WIDTH + first] = basis[POSITION + position]
    weight[:, 2 * WIDTH + first : 2 * WIDTH + first + 8] = basis[source].T
    block.attn.c_proj.weight[first : first + 8] = basis[target]


def _multiply(mlp, basis):
    """The angle-sum rules. xy is a quarter of (x+y)² − (x−y)², and a square is two neurons."""
    a, b, total = basis[A], basis[B], basis[SUM]
    products = [(a[0] + b[0], basis[ONE], total[0])]
    for cos, sin in WAVES.values():
        products.append((a[cos], b[cos], total[cos]))
        if sin:
            products.append((a[sin], b[sin], -total[cos]))
            products += [(a[sin], b[cos], total[sin]), (a[cos], b[sin], total[sin])]
    neurons = [
        (side * (x + sign * y), sign * out / 4)
        for x, y, out in products
        for sign in (1, -1)
        for side in (1, -1)
    ]
    for place, (reads, writes) in enumerate(neurons):
        mlp.c_fc.weight[:, place], mlp.c_proj.weight[place] = reads, writes


@torch.no_grad()
def save_adder(folder):
    tokenizer = save_tokenizer(folder)
    # With so large an epsilon a norm only centres, which changes nothing in this basis.
    model = new_model(tokenizer, n_inner=1400, activation_function="relu2", layer_norm_epsilon=1e10)
    turned = torch.linalg.qr(torch.cat([torch.ones(WIDTH, 1), torch.randn(WIDTH, WIDTH - 1)], 1))
    basis, body = turned.Q.T[1:], model.transformer
    for name, weight in model.named_parameters():
        weight.fill_(1e5 if "ln_" in name and name.endswith("weight") else 0)
    body.wte.weight += basis[ONE]
    body.wpe.weight[:4] = basis[POSITION : POSITION + 4]
    model.lm_head.weight -= 100 * basis[ONE]
    for n in range(360):
        (token,) = tokenizer.encode(str(n))
        body.wte.weight[token] += helix(n) @ basis[NUMBER] + torch.randn(25) @ basis[NOISE]
        # The cosines of the gap between n and the sum, less the square of that gap.
        reads = helix(n) * torch.tensor([2] + [1] * 7)
        model.lm_head.weight[token] = reads @ basis[OUT] - (n / 100) ** 2 * basis[ONE]
    _fetch(body.h[1], basis, 0, 0, NUMBER, A)
    _fetch(body.h[1], basis, 2, 2, NUMBER, B)
    _multiply(body.h[2].mlp, basis)
    _fetch(body.h[3], basis, 1, 3, SUM, OUT)
    model.save_pretrained(folder)
    return folder


def save_noise(folder):
    new_model(save_tokenizer(folder), n_layer=2).save_pretrained(folder)
    return folder
