"""The methods paragraph and table say what was done, and nothing that the scores do not record."""

import json
import shlex
import shutil
import socket
from types import SimpleNamespace

import pytest

import numerologic
from evaluation.report.analysis import analyse
from evaluation.report.presenting import methods
from evaluation.report.reading import inputs
from evaluation.report.study import assign_roles
from numerologic.experiments.recipe_file import PACKAGED
from numerologic_core import formats
from numerologic_core.artifacts.folders import MANIFEST, read_record, write_record
from numerologic_core.artifacts.provenance import Hardware, Provenance
from numerologic_core.artifacts.storage import Folder
from pipeline.curation.ngrams import WORDS
from tests.evaluation.report import made_up
from tests.numerologic.conftest import FORMAT
from tests.support import ROOT, drawing_only_svg

ROWS = made_up.questions(12)


def blocks_of(paragraph, table):
    return SimpleNamespace(text=paragraph.text, rows=dict(table.rows))


def methods_of(*paths, **choices):
    study = assign_roles(inputs.read_all(paths), **choices)
    return blocks_of(*methods.section(study, analyse(study, "lm-eval"), "the command").blocks)


def methods_in(report):
    (section,) = (each for each in report.documents[0].sections if each.key == "methods")
    return blocks_of(*section.blocks)


@pytest.fixture(scope="module")
def experiment(tmp_path_factory, tiny_model):
    """A real experiment on a filtered, decontaminated mixture, with a user's format."""
    root = tmp_path_factory.mktemp("methods")
    (root / "web").mkdir()
    lines = [f"Line {n} holds {n * 37} and {n * 91}." if n % 2 else "No digit." for n in range(400)]
    lines = [f"{line} {'abcdefgh'[n % 8] * (1 + n // 8)}" for n, line in enumerate(lines)]
    (root / "web" / "a.txt").write_text("\n".join(lines))
    (root / "sums").mkdir()
    (root / "sums" / "a.txt").write_text("\n".join(f"{n} + 7 = {n + 7}" for n in range(400)))
    (root / "my format.py").write_text(FORMAT)
    sources = [
        {"path": "web", "weight": 0.75, "min_numbers_per_kb": 15},
        {"path": "sums", "weight": 0.25},
    ]
    recipe = {
        "model": str(tiny_model),
        "build": {"sources": sources, "tokens": 1024, "seq_len": 64, "validation_docs": 8},
        "train": {"batch_tokens": 256, "heldout_docs": 0, "epochs": 2, "rank": 4},
        "evaluate": {"limit": 1, "mmlu": str(PACKAGED / "sample/questions"), "label": "sample"},
        "arms": {
            "plain": {},
            "mine": {"format": "my format.py:Mine"},
            "ntl": {"format": "plain", "train": {"loss": "ntl", "full_finetune": True}},
        },
    }
    recipe["build"]["decontaminate"] = ["mmlu"]
    (root / "recipe.yaml").write_text(json.dumps(recipe))
    with pytest.MonkeyPatch.context() as patch, drawing_only_svg():
        patch.setattr(formats, "_given", {})
        report = numerologic.run(root / "recipe.yaml", out=root / "out")
    return SimpleNamespace(root=root, out=root / "out", **vars(methods_in(report)))


def test_an_experiment_is_described_from_its_sources_to_its_tests(experiment):
    dataset = read_record(Folder.at(experiment.out / "dataset"), MANIFEST)
    web, sums = (source["counts"] for source in dataset["sources"])
    share = web["tokens"] / (web["tokens"] + sums["tokens"])
    hardware = inputs.read_all([experiment.out / "scores/plain-seed0"])[0].provenance.hardware
    assert 0 < web["filtered"] < web["read"] and hardware["train"] == hardware["evaluate"]
    for fact in (
        "We trained 3 arms (plain, mine and ntl)",
        f"web ({share:.1%} of the tokens) and sums ({1 - share:.1%} of the tokens)",
        f"of web with fewer than 15 numbers per 1,000 bytes ({web['filtered']} of {web['read']} ",
        f"shared {WORDS} consecutive words with a question of mmlu",
        "mine (1234 became <len>4</len>1234)",
        "LoRA (rank 4, alpha 16, dropout 0) on the attention projections for plain and mine, and "
        "full fine-tuning for ntl",
        "cross-entropy plus the number loss ntl (weight 0.3) for ntl",
        "2,048 tokens in 8 steps (2 epochs)",
        "AdamW (betas 0.9 and 0.99, weight decay 0, gradient norm clipped at 1)",
        "a peak learning rate of 0.0002 for plain and mine, and 2e-05 for ntl",
        "added tokens' embeddings was 0.003 for mine.",
        f"on {hardware['train'][0].name}",
        "8 held-out documents",
        "the exact McNemar test",
        "Holm's method, separately, across the 2 primary comparisons",
        f"numerologic {numerologic.__version__}",
    ):
        assert fact in experiment.text
    assert experiment.rows["Peak learning rate"] == "plain and mine: 0.0002; ntl: 2e-05"
    assert "apache-beam" in experiment.rows["Data software"]
    assert "not recorded" not in f"{experiment.text} {experiment.rows}".lower()


def test_neither_the_record_nor_the_methods_name_a_local_path_or_the_host(experiment, tiny_model):
    texts = [experiment.text, *experiment.rows.values()]
    for folder in ("runs/mine-seed0", "scores/mine-seed0", "scores/untouched"):
        record = read_record(Folder.at(experiment.out / folder), MANIFEST)
        texts.append(json.dumps(record["provenance"]))
        assert "provenance" not in json.dumps(record["plan"])
    for private in (str(experiment.root), str(tiny_model.parent), f'"{socket.gethostname()}"'):
        assert private not in " ".join(texts)


@pytest.mark.usefixtures("svg_only")
def test_a_recipes_command_repeats_it_in_a_new_folder(experiment, cli, monkeypatch):
    monkeypatch.chdir(experiment.out)
    program, *words = shlex.split(experiment.rows["Command"])
    assert (program, words[0], words[-1]) == ("numerologic", "run", "../my format.py:Mine")
    cli(*words)
    first, second = (
        json.loads((experiment.root / name / "report/report.json").read_text())["heldout"]
        for name in ("out", "repeated")
    )
    assert first == second


def test_the_record_does_not_change_a_checksum(experiment, tmp_path):
    folder = Folder.at(shutil.copytree(experiment.out / "scores/mine-seed0", tmp_path / "scores"))
    before = inputs.read_all([folder.path])[0].checksum()
    manifest = read_record(folder, MANIFEST)
    del manifest["provenance"]
    write_record(folder, MANIFEST, manifest)
    assert inputs.read_all([folder.path])[0].checksum() == before


@pytest.mark.usefixtures("svg_only")
def test_a_reports_command_repeats_it_from_anywhere_and_rewrites_nothing(
    cli, tmp_path, monkeypatch
):
    names = {"plain": "it's plain", "numerologic": "-n"}
    for seed, (format, name) in enumerate(names.items()):
        made_up.write(tmp_path / name, ROWS, made_up.outcomes(len(ROWS), seed), format=format)
    scores, out = [tmp_path / name for name in names.values()], tmp_path / "report"
    options = {"compare": ["plain:numerologic"], "categories": "hendrycks", "replace": True}
    command = methods_in(numerologic.report(scores, out=out, **options)).rows["Command"]
    assert shlex.split(command) == [
        *("numerologic", "report", "it's plain", "./-n", "--out", "report"),
        *("--categories", "hendrycks", "--compare", "plain:numerologic"),
    ]
    written = (out / "report.html").stat().st_mtime_ns
    monkeypatch.chdir(tmp_path)
    cli(*shlex.split(command)[1:])
    scores[0].rename(tmp_path / "moved")
    cli("report", "moved", *shlex.split(command)[3:])
    assert (out / "report.html").stat().st_mtime_ns == written


def test_scores_of_version_1_say_what_they_lack():
    found = methods_of(*(ROOT / "tests/stored/v1" / name for name in ("scores", "untouched")))
    for label in ("Sources", "Filters", "Decontamination", "Optimiser", "Training hardware"):
        assert found.rows[label] == "not recorded"
        assert label.lower() in found.text.partition("[Not recorded:")[2]
    assert "LoRA (rank 2, alpha 16, dropout 0)" in found.text and "lm-eval 0.4.13" in found.text
    assert "AdamW" not in found.text and "/data" not in f"{found.text} {found.rows}"
    assert "The main result" in found.text and "primary" not in found.text


def test_lm_evals_results_give_only_what_they_state(tmp_path):
    for name, right in (("a", 0.5), ("b", 0.6)):
        content = {
            "results": {"mmlu_anatomy": {"acc,none": right}},
            "n-shot": {"mmlu_anatomy": 5},
            "n-samples": {"mmlu_anatomy": {"effective": 100}},
            "model_name": f"lab/{name}",
        }
        if name == "a":
            content["config"] = {"model_sha": "abc123", "model_dtype": "torch.bfloat16"}
            content["lm_eval_version"] = "0.4.9"
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    found = methods_of(tmp_path / "a.json", tmp_path / "b.json")
    assert found.text.startswith(
        "We evaluated lab/a (revision abc123) and lab/b (revision not recorded) on MMLU "
        "(100 questions in 1 subject; 5-shot;"
    )
    assert "Newcombe" in found.text and "McNemar" not in found.text
    assert "item by item" not in found.text and "We trained" not in found.text
    assert found.rows["Scoring precision"] == "a: bfloat16; b: not recorded"
    assert found.rows["Scoring software"] == "a: lm-eval 0.4.9; b: not recorded"
    assert found.rows["Training"] == "not recorded for a and b"


def test_a_sweep_and_the_choice_of_its_best_are_described(tmp_path):
    paths = made_up.sweep(tmp_path, ROWS, arms=("plain", "numerologic"))
    equal, best = methods_of(*paths), methods_of(*paths, select="best")
    assert "We swept lr (0.0002 and 0.001)" in equal.text and "at equal settings" in equal.text
    assert equal.rows["Peak learning rate"] == "0.0002 or 0.001"
    assert "We made 2 runs (seeds 0 and 1) for each configuration." in equal.text
    assert "on the first 12 of the 24 held-out documents" in best.text
    assert "12 held-out documents" in best.rows["Benchmarks"]
    unequal = methods_of(*paths, compare=["numerologic lr=0.001:plain lr=0.0002"])
    assert "at equal settings" not in unequal.text


def test_runs_of_one_arm_that_differ_in_hardware_or_record_are_all_told(tmp_path):
    gpus = Provenance().on("train", Hardware(name="H100 {0}", count=8))
    records = [gpus, gpus.on("train", Hardware(name="A100")), None]
    paths = [made_up.run(tmp_path, ROWS, "plain", n, provenance=r) for n, r in enumerate(records)]
    found = methods_of(*paths, made_up.run(tmp_path, ROWS, "numerologic"))
    assert found.rows["Training hardware"] == (
        "plain: 8 × H100 {0} or 8 × H100 {0} and then A100 (not recorded for some runs); "
        "numerologic: not recorded"
    )
    assert "[Not recorded for numerologic: training hardware.]" in found.text
    assert found.rows["Seeds"] == "plain: 3 runs (seeds 0, 1 and 2); numerologic: 1 run (seed 0)"


@pytest.mark.parametrize(
    ("seeds", "named", "unnamed"),
    [
        ((0,), ["McNemar", "left out variation"], ["Satterthwaite", "Welch"]),
        ((0, 1), ["Tango", "Satterthwaite"], ["McNemar", "Welch", "left out"]),
        ((0, 1, 2), ["Satterthwaite", "Welch"], ["McNemar", "left out"]),
    ],
)
def test_only_the_tests_that_were_made_are_named(tmp_path, seeds, named, unnamed):
    found = methods_of(*made_up.with_everything(tmp_path, ROWS, seeds=seeds))
    for name in (*named, "jackknife", "clustered by document", "Holm's method", "across the rows"):
        assert name in found.text
    assert not any(name in found.text for name in (*unnamed, "Newcombe"))
    assert "Checkpoints at 2,000,000 tokens were scored too." in found.text
    assert "answer's letter and by the log-likelihood of each answer's text" in found.text
    assert "sums (80 questions; 0-shot)" in found.text


def test_one_model_alone_has_no_tests(tmp_path):
    found = methods_of(made_up.write(tmp_path / "a", ROWS, made_up.outcomes(len(ROWS), 0)))
    assert found.text.startswith("We evaluated tiny (revision not recorded) on MMLU")
    assert "Holm" not in found.text and not found.rows.keys() & {"Tests", "Primary result"}
