"""Liger's kernels, run by Triton's interpreter on the CPU, and loss scaling in float16."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch
import transformers

from pretrain.model import kernels
from pretrain.model.targets import target_modules
from tests.pretrain.helpers import log, losses, quick_train

SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 50}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}


def new_model(kind):
    return transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(kind, **SMALL)
    )


def compare_with_liger(kind):
    import triton.language as tl
    from liger_kernel.ops import rms_norm
    from triton.runtime import interpreter

    def as_compiled(value, convert=interpreter._implicit_cvt):
        if not isinstance(value, float):
            return convert(value)
        return tl.tensor(interpreter.TensorHandle(np.float32([value]), tl.float32), tl.float32)

    # The interpreter lacks CUDA's rsqrt, and leaves a kernel's float arguments as Python's.
    rms_norm.rsqrt, interpreter._implicit_cvt = lambda x: tl.rsqrt(x), as_compiled
    model, ids = new_model(kind), torch.arange(8)[None]
    weights = list(model.parameters())
    for weight in weights:
        weight.data += 0.1 * torch.randn_like(weight)

    def loss_and_gradients():
        loss = model(input_ids=ids, labels=ids).loss
        return loss, torch.autograd.grad(loss, weights)

    def ligers(model):
        return sum(type(layer).__name__.startswith("Liger") for layer in model.modules())

    expected, cross_entropy = loss_and_gradients(), torch.nn.functional.cross_entropy
    targets = target_modules(model, "all")
    kernels.use_liger(model)
    assert target_modules(model, "all") == targets
    torch.testing.assert_close(loss_and_gradients(), expected, rtol=1e-3, atol=1e-5)
    # As under LoRA, with the norms frozen, for which Liger has another path.
    pairs = [
        (weight, grad) for weight, grad in zip(weights, expected[1], strict=True) if grad.ndim > 1
    ]
    model.requires_grad_(False)
    weights[:] = [weight.requires_grad_() for weight, _ in pairs]
    frozen_norms = loss_and_gradients()[1]
    torch.testing.assert_close(frozen_norms, [grad for _, grad in pairs], rtol=1e-3, atol=1e-5)
    assert torch.nn.functional.cross_entropy is cross_entropy
    return ligers(model.train()), ligers(new_model(kind))


def test_liger_gives_the_same_gradients_and_changes_no_other_model(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")  # Triton reads it on import.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        counts = list(process.map(compare_with_liger, kernels.LIGER_MODELS))
    assert counts == [(2 * 3 + 1, 0)] * len(kernels.LIGER_MODELS)


@pytest.mark.parametrize(
    ("capability", "kind", "reason"), [((7, 0), "llama", "Ampere"), ((9, 0), "granite", "granite")]
)
def test_liger_is_left_out_where_it_cannot_run(capability, kind, reason, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(kernels, "find_spec", lambda name: True)
    monkeypatch.setattr(kernels.shutil, "which", lambda name: True)
    assert reason in kernels.use_fast_kernels(new_model(kind), torch.device("cuda"), liger=True)


def test_a_step_that_overflows_in_float16_is_taken_again_and_never_skipped(
    quick_run, tiny_dataset, tiny_model, tmp_path, monkeypatch
):
    scalers = []

    def far_too_high(*arguments, scaler=torch.GradScaler, **options):
        scalers.append(scaler(*arguments, init_scale=2.0**26, **options))
        return scalers[-1]

    monkeypatch.setattr(torch, "GradScaler", far_too_high)
    run = quick_train(tiny_dataset, tiny_model, tmp_path, dtype="float16")
    assert 1 < scalers[0].get_scale() < 2**24
    assert losses(run) == pytest.approx(losses(quick_run), abs=0.005)
    norms = [[record["grad_norm"] for record in log(each)[1:]] for each in (run, quick_run)]
    assert norms[0] == pytest.approx(norms[1], rel=0.02)
