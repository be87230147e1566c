"""Damaged checkpoints, the repair of a run, a full disk, and the permissions of weights."""

import os
import shutil
import signal

import pytest

import numerologic
from numerologic_core.artifacts.folders import MANIFEST
from numerologic_core.errors import RunError
from numerologic_core.modeling.models import describe
from pipeline.verify import verify
from tests.damage.harm import QUESTIONS, contents, files_in, flip, room_for, stamps
from tests.pretrain.helpers import assert_same_training, before_logging, flags, log, quick_train

WEIGHTS = "adapter_model.safetensors"


@pytest.fixture
def train(tiny_dataset, tiny_model, monkeypatch):
    """Train four steps with a milestone after the second, and return the steps that it took."""

    def train(out, stop_after=None):
        def watch(_, step):
            taken.append(step.number)
            if step.number == stop_after:
                signal.raise_signal(signal.SIGTERM)

        taken = []
        with monkeypatch.context() as patch:
            before_logging(patch, watch)
            quick_train(tiny_dataset, tiny_model, out, milestone_tokens=1024, checkpoint_seconds=0)
        return taken

    return train


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, tiny_dataset, tiny_model):
    out = tmp_path_factory.mktemp("unbroken") / "run"
    return quick_train(tiny_dataset, tiny_model, out, milestone_tokens=1024)


@pytest.fixture
def run(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "run")


@pytest.fixture
def stopped(train, tmp_path):
    with pytest.raises(RunError, match="after step 3"):
        train(tmp_path / "stopped", stop_after=3)
    assert sorted(os.listdir(tmp_path / "stopped/checkpoints")) == ["2", "3"]
    return tmp_path / "stopped"


def test_invariant_11_a_damaged_checkpoint_falls_back_to_the_one_before(
    train, stopped, unbroken, tmp_path, capsys
):
    def cut(file):
        os.truncate(file, file.stat().st_size // 2)

    latest = stopped / "checkpoints/3"
    for number, file in enumerate([*files_in(latest), stopped / "metrics.jsonl"]):
        is_read = file.parent == latest and file.name in ("resume.pt", "metrics.jsonl", MANIFEST)
        for harm in (flip, cut, os.remove) if is_read else (flip,):
            run = shutil.copytree(stopped, tmp_path / f"{number}-{harm.__name__}")
            harm(damaged := run / file.relative_to(stopped))
            assert train(run) == ([3, 4] if is_read else [4]), damaged
            assert (f"{damaged} is " in capsys.readouterr().err) == is_read
            assert_same_training(run, unbroken, exact=True)
            assert [record["step"] for record in log(run)] == [0, 1, 2, 3, 4]


def test_a_run_with_no_sound_checkpoint_starts_over(train, stopped, unbroken, capsys):
    for step in (2, 3):
        flip(stopped / f"checkpoints/{step}/resume.pt")
    with pytest.raises(RunError, match=r"(?s)unfinished.*2/resume\.pt is damaged.*3/resume\.pt"):
        verify(stopped)
    with pytest.raises(RunError, match="after step 1"):
        train(stopped, stop_after=1)
    assert "Going back to the start" in capsys.readouterr().err
    assert os.listdir(stopped / "checkpoints") == ["1"]
    assert train(stopped) == [2, 3, 4]
    assert_same_training(stopped, unbroken, exact=True)


def test_a_milestone_that_was_damaged_before_a_run_went_on_is_repaired(train, stopped, unbroken):
    flip(stopped / "milestones/1024" / WEIGHTS)
    assert train(stopped) == [4, 1, 2]
    assert verify(stopped).startswith("OK")
    assert (
        describe(stopped / "milestones/1024").identity
        == describe(unbroken / "milestones/1024").identity
    )


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        (["tokenizer.json", "milestones/1024/tokenizer.json", "tokenizer_config.json"], []),
        ([f"milestones/1024/{WEIGHTS}", "tokenizer.json"], [1, 2]),
        ([WEIGHTS], [1, 2, 3, 4]),
    ],
)
def test_invariant_11_a_run_is_trained_again_only_as_far_as_it_must(train, run, names, steps):
    expected, sound = contents(run), stamps(run)
    for name in names:
        flip(run / name)
        del sound[run / name]
    assert train(run) == steps
    assert contents(run) == expected and sound.items() <= stamps(run).items()


def test_a_changed_config_or_log_is_replaced_and_the_weights_stay(train, run, unbroken):
    config, weights = run / "adapter_config.json", stamps(run)[run / WEIGHTS]
    config.write_text(config.read_text().replace('"lora_alpha": 16', '"lora_alpha": 17'))
    with pytest.raises(numerologic.UsageError, match=f"{config} is damaged"):
        describe(run)
    assert train(run) == [] and '"lora_alpha": 16' in config.read_text()
    (run / "metrics.jsonl").unlink()
    assert train(run) == [1, 2, 3, 4]
    assert_same_training(run, unbroken, exact=True)
    assert stamps(run)[run / WEIGHTS] == weights and verify(run).startswith("OK")


def test_weights_that_lost_their_manifest_are_never_overwritten(train, run, unbroken):
    flip(run / WEIGHTS)  # As if a GPU had trained them, which would not give the same again.
    other = (run / WEIGHTS).read_bytes()
    (run / MANIFEST).unlink()
    train(run)
    assert (run / "replaced/1" / WEIGHTS).read_bytes() == other
    assert describe(run).identity == describe(unbroken).identity


def test_a_stopped_repair_goes_on_and_the_run_stays_usable(train, run, unbroken):
    shutil.rmtree(run / "milestones/1024")
    with pytest.raises(RunError, match="after step 1 of 2"):
        train(run, stop_after=1)
    assert describe(run).identity == describe(unbroken).identity
    assert train(run) == [2] and verify(run) == verify(unbroken)
    assert sorted(os.listdir(run)) == sorted(os.listdir(unbroken))


def test_milestones_that_were_all_deleted_stay_so_until_they_are_asked_for(train, run, capsys):
    shutil.rmtree(run / "milestones")
    assert train(run) == [] and "make an empty folder" in capsys.readouterr().err
    assert verify(run).startswith("OK")
    (run / "milestones").mkdir()
    assert train(run) == [1, 2]


def test_a_full_disk_gives_one_message_whichever_library_meets_it(
    cli, stopped, unbroken, tiny_dataset, tiny_model, tmp_path
):
    sizes = {file.name: file.stat().st_size for file in files_in(stopped / "checkpoints/3")}
    options = flags(milestone_tokens=1024, checkpoint_seconds=0)
    train = ["train", tiny_dataset, "--arm=numerologic", "--model", tiny_model, *options]
    # Python's own files, then safetensors, tokenizers and torch.
    trials = [(train, sizes[name] - 1) for name in (WEIGHTS, "tokenizer.json", "resume.pt")]
    trials += [(train, 100), (["export", unbroken], 10_000)]
    trials += [(["evaluate", unbroken, "--mmlu", QUESTIONS, "--limit=1"], 2000)]
    for number, (command, size) in enumerate(trials):
        with room_for(size):
            said = cli(*command, "--out", tmp_path / str(number), code=1).err
        assert said.splitlines()[-1] == (
            f"Error: Cannot write to {tmp_path / str(number)}: File too large. Make room, and the "
            "same command goes on from what is saved."
        )
        cli(*command, "--out", tmp_path / str(number))
        assert verify(tmp_path / str(number)).startswith("OK")


@pytest.mark.parametrize(("umask", "mode"), [(0o002, 0o664), (0o027, 0o640)])
def test_weights_get_the_users_umask(train, unbroken, tmp_path, umask, mode):
    usual = os.umask(umask)
    try:
        with pytest.raises(RunError):
            train(tmp_path / "stopped", stop_after=2)
        numerologic.export(unbroken, out=tmp_path / "export")
    finally:
        os.umask(usual)
    assert len(list(tmp_path.rglob("*.safetensors"))) == 4
    assert {file.stat().st_mode & 0o777 for file in files_in(tmp_path)} == {mode}
