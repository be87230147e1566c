"""A machine whose NVIDIA card torch cannot use."""

import pytest
import torch

from numerologic_core.errors import UsageError
from numerologic_core.modeling import devices


@pytest.fixture
def card(tmp_path, monkeypatch):
    """Put an NVIDIA card on a made-up PCI bus, with the given driver or with none."""

    def plug_in(driver=None, cuda=None, kind="0x030200"):
        (tmp_path / "bus" / "0").mkdir(parents=True)
        (tmp_path / "bus" / "0" / "vendor").write_text("0x10de\n")
        (tmp_path / "bus" / "0" / "class").write_text(f"{kind}\n")
        (tmp_path / "nvidia-smi").write_text(
            f"#!/bin/sh\n{f'echo {driver}' if driver else 'exit 9'}"
        )
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setattr(devices, "PCI_DEVICES", tmp_path / "bus")
        monkeypatch.setattr(devices, "gpus", list)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")

    return plug_in


@pytest.mark.parametrize(
    ("driver", "cuda", "remedy"),
    [
        (None, "13.0", "no working driver"),
        ("550.54", None, "built for CPUs alone.*backend cu126"),
        ("550.54", "13.0", "with driver 550.54.*needs driver 580.*backend cu126"),
    ],
)
def test_invariant_12_an_unusable_card_is_an_error_with_its_remedy(driver, cuda, remedy, card):
    card(driver, cuda)
    for name in (None, "cuda"):
        with pytest.raises(UsageError, match=f"{remedy}.*device='cpu'"):
            devices.choose_placement(name)
    assert str(devices.choose_placement("cpu")) == "cpu in float32"


def test_hidden_cards_and_nvidias_other_chips_leave_the_cpu(card, monkeypatch):
    card(kind="0x040300")
    assert devices.choose_placement().device.type == "cpu"
    monkeypatch.setattr(devices, "nvidia_driver", lambda: "550.54")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.choose_placement().device.type == "cpu"


def test_invariant_12_no_command_falls_back_to_the_cpu(
    card, cli, tiny_dataset, tiny_model, tmp_path
):
    card("550.54")
    out = ["--out", tmp_path / "out"]
    for command in (
        ["train", tiny_dataset, "--arm=plain", "--model", tiny_model, *out],
        ["evaluate", tiny_model, "--tasks=none", "--dataset", tiny_dataset, *out],
        ["generate", tiny_model, "In"],
        ["probe", tiny_model, *out],
        ["run", "demo", "--model", tiny_model, *out],
        ["arithmetic", "addition", *out],
        ["goat", "run", "goat-small", "--model", tiny_model, *out],
    ):
        assert "--device cpu" in cli(*command, code=2).err
        assert not (tmp_path / "out").exists()
    assert "on cpu" in cli("generate", tiny_model, "In", "--device=cpu").err
    found = cli("doctor", "--model", tmp_path / "nowhere", code=1).out
    assert "FAILED devices" in found and "backend cu126" in found and "FAILED model" in found
