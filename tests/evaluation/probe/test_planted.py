import pytest
import torch

from evaluation.probe.measuring import operand
from evaluation.probe.measuring.hooked_model import HookedModel
from evaluation.probe.measuring.prompts import Question, Task
from evaluation.probe.measuring.representation import peaks
from evaluation.probe.presenting.report import document
from evaluation.probe.probe import probe
from evaluation.probe.settings import ProbeSettings
from numerologic_core.modeling.loading import load_model
from tests.evaluation.openings import check_opening, printed
from tests.evaluation.pdflatex import compile_report
from tests.evaluation.probe import made_up, planted

SETTINGS = ProbeSettings(prompt=[planted.PROMPT])


@pytest.fixture(scope="module")
def adder(tmp_path_factory):
    return planted.save_adder(tmp_path_factory.mktemp("adder"))


@pytest.fixture(scope="module")
def found(adder, tmp_path_factory):
    return probe(adder, tmp_path_factory.mktemp("probe"), SETTINGS)


def best(curves):
    return {name: item.score.value for name, item in curves.best.items()}


def test_the_planted_helix_is_recovered(found):
    assert found.behaviour.prompts[0].right == 10_000 and found.behaviour.one_token
    assert sorted(found.periods) == [2, 5, 10, 90]  # The nearest that 360 numbers come to 100.
    held_out = found.representation.held_out_r2
    assert held_out["helix"][1] > 0 > max(held_out["shuffled"][1], held_out["polynomial"][1])


def test_the_helix_restores_the_answer_and_its_baselines_do_not(found):
    scores = best(found.causes.operand)
    for name in ("helix", "held_out"):
        assert scores[name] == pytest.approx(scores["state"], rel=0.03)
    assert max(scores["pca"], scores["polynomial"], scores["shuffled"]) < 0.6 * scores["helix"]
    # The operand is read in block 1, and no later state of it matters.
    assert abs(found.causes.operand.by_layer["state"][2].value) < 1e-3
    lost = best(found.causes.ablation)
    assert lost["helix"] > 0.6 * lost["state"] and lost["shuffled"] < 0.5 * lost["helix"]


def test_the_sums_helix_appears_after_the_mlp_that_builds_it(found):
    curves = {
        name: [mean.value for mean in means]
        for name, means in found.causes.last_token.by_layer.items()
    }
    whole = curves["state"][-1]
    assert curves["state"] == pytest.approx([0, 0, whole, whole, whole], abs=1e-2)
    assert curves["helix(a, b)"][2] == pytest.approx(whole, rel=0.01)
    assert curves["helix(a+b)"][2] < 0.5 * whole
    assert curves["helix(a+b)"][4] == pytest.approx(whole, rel=0.01)


def test_the_planted_circuit_is_recovered(found):
    components, whole = found.causes.components, best(found.causes.last_token)["state"]
    active = {
        (part.block, part.head): (part.total.value, part.direct.value)
        for part in components.heads + components.mlps
        if abs(part.total.value) > 0.01
    }
    assert active == {
        (1, 0): pytest.approx((whole, 0), abs=0.01),
        (2, None): pytest.approx((whole, 0), abs=0.01),
        (3, 1): pytest.approx((whole, whole), abs=0.01),
    }
    classes = {
        (head.block, head.head): head.kind for head in components.heads if head.total.value > 0.01
    }
    assert classes == {(1, 0): "operand", (3, 1): "sum"}


def test_the_planted_neurons_are_recovered(found):
    neurons = found.causes.neurons
    active = [neuron for neuron in neurons.top if neuron.attribution > 1e-4]
    assert len(active) > 45 and all(neuron.block == 2 and neuron.index < 56 for neuron in active)
    assert min(neuron.r2 for neuron in active) > 0.999
    # Neurons 24 to 39 multiply the waves of period 10.
    assert {n.term.partition(", ")[2] for n in active if 24 <= n.index < 40} == {"period 10"}
    (kept,) = [row for row in neurons.kept if row.share == 0.01]
    assert kept.top.low > 0.2 > kept.random.high


def test_another_task_is_patched_only_where_the_model_solves_it(found, adder):
    # In `x-{a}=0, x=` it adds the operand to the x, which has no helix, and so is right.
    assert [task.name for task in found.causes.tasks if task.patching] == ["x-a=0"]
    loaded = load_model(adder)
    task = Task("a+23", "{a}+23=", [Question(a, 0, a + 23) for a in range(100)])
    with torch.no_grad():
        other = operand.other_task(HookedModel(loaded.model, loaded.codec, 64), task, 20, 0, id)
    assert other.accuracy.right == 100 and other.patching.n == 20
    assert other.patching.best["pca"].difference.high < 0


@pytest.mark.usefixtures("svg_only")
def test_the_report_opens_with_the_helix_against_its_control(found, adder):
    report = document(found)
    check_opening(report, [adder.name])
    helix, control = report.opening[0].rows
    gained = found.causes.operand.best["shuffled"].difference.value
    assert helix[1] == "100.0" and f"\n{gained:+.2f} ± " in control[3]
    first, page = report.sections[0], (report.folder / "probe.html").read_text()
    assert first.key == "findings" and len(first.blocks) == 6
    assert all(paragraph.text in page for paragraph in first.blocks)


def test_the_report_fits_a_two_column_paper(found):
    assert compile_report(document(found).folder)


@pytest.mark.usefixtures("svg_only")
def test_every_analysis_of_another_format_takes_70_lines_and_no_figure_of_the_paper(
    found, capsys, monkeypatch
):
    models = {"model": made_up.trained("numerologic"), "baseline": made_up.trained("plain")}
    places = made_up.places({"numerologic": 0.8, "plain": 0.6}, commonest=0.9)
    report = document(found.model_copy(update=models | {"places": places}))
    check_opening(report, ["plain", "numerologic"])
    assert len(printed(report, capsys, monkeypatch).splitlines()) <= 70
    for each, quoted in ((document(found), True), (report, False)):
        (operand,) = (file for file in each.csv_files if file.name == "operand")
        assert ("Paper" in operand.columns) == quoted


@pytest.mark.usefixtures("svg_only")
def test_nothing_is_found_in_noise(tmp_path):
    found = probe(planted.save_noise(tmp_path / "noise"), tmp_path / "out", SETTINGS)
    assert found.periods == [] and not found.behaviour.can_add and found.causes is None
    assert max(found.representation.held_out_r2["helix"]) < 0
    assert "The causal analyses were skipped" in (tmp_path / "out" / "probe.html").read_text()
    # Nor does the picture draw a circle that is not there.
    places = torch.tensor(found.representation.picture)
    wanted = torch.stack([planted.helix(n) for n in range(100)])
    assert torch.corrcoef(torch.stack([places[:, 4], wanted[:, 4]]))[0, 1] < 0.3


def test_noise_of_few_dimensions_seldom_has_a_peak():
    torch.manual_seed(0)
    assert sum(bool(peaks(torch.randn(360, 2))) for _ in range(40)) <= 4
