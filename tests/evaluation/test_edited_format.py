"""A format that was edited under the same name is refused by every stage that runs a model."""

import pytest

import numerologic
from evaluation.probe.probe import probe
from evaluation.probe.settings import ProbeSettings
from evaluation.problems.answers import answer
from evaluation.scoring.evaluate import evaluate
from evaluation.settings import EvaluateSettings
from numerologic_core import formats
from numerologic_core.artifacts.run import RunManifest
from numerologic_core.artifacts.storage import Folder
from pipeline.build import build
from pipeline.settings import BuildSettings
from pretrain.settings import TrainSettings
from pretrain.train import train


class Tagged(numerologic.Format):
    def __init__(self, tag):
        self.tag = tag

    def write(self, number):
        return [self.tag, number]

    def decode(self, text):
        return text.replace(self.tag, "")


def test_every_stage_refuses_an_edited_format(tmp_path, tiny_source, tiny_model, mmlu, monkeypatch):
    monkeypatch.setattr(formats, "_given", {})
    name = formats.format_name(Tagged("~"))
    data, run, scores, out = (tmp_path / part for part in ("data", "run", "scores", "out"))
    sizes = {"tokens": 256, "seq_len": 64, "validation_docs": 2, "formats": [name]}
    build(BuildSettings(source=str(tiny_source), tokenizer=str(tiny_model), **sizes), data)
    train(data, name, str(tiny_model), run, TrainSettings())
    assert RunManifest.read(Folder.at(run)).format_fingerprint == formats.fingerprint(Tagged("~"))
    settings = EvaluateSettings(mmlu=str(mmlu), limit=1)
    evaluate(run, scores, settings)

    assert formats.format_name(Tagged("^")) == name
    for stage in (
        lambda: evaluate(run, out, settings),
        lambda: evaluate(run, scores, settings),
        lambda: numerologic.load(run),
        lambda: answer(run, [], out),
        lambda: probe(run, out, ProbeSettings()),
        lambda: probe(tiny_model, out, ProbeSettings(), data, baseline=run),
    ):
        with pytest.raises(numerologic.UsageError, match="has been edited"):
            stage()
    assert not out.exists()
