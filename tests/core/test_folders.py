import json

import pytest

from numerologic_core.artifacts import folders
from numerologic_core.artifacts.dataset import DatasetManifest
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import UsageError
from numerologic_core.options import Naming, naming
from numerologic_core.settings import parse_count


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("22M", 22_000_000),
        ("500k", 500_000),
        ("1_000", 1000),
        ("1,000", 1000),
        ("1.5b", 15 * 10**8),
        (2e6, 2 * 10**6),
    ],
)
def test_counts(text, count):
    assert parse_count(text) == count


@pytest.mark.parametrize("text", ["", "-1", "1.5", "1,5M", "22MB", "nan", True, None])
def test_what_is_no_count(text):
    with pytest.raises(UsageError, match="not a count"):
        parse_count(text)


def test_other_settings_are_refused_by_name(tmp_path):
    folder = Folder.at(tmp_path)
    with folders.claim(folder, "run", {"seed": 0, "lora": {"rank": 8}}) as finished:
        assert not finished
    with pytest.raises(UsageError) as refusal, naming(Naming("flag")):
        folders.check(folder, "run", {"seed": 1, "lora": {"rank": 4}})
    assert str(refusal.value) == (
        f"{folder} was trained with seed=0, but you asked for seed=1; and with lora.rank=8, but "
        "you asked for lora.rank=4. For other settings, give --out a new folder."
    )
    with pytest.raises(UsageError, match="is a run folder"):
        folders.check(folder, "dataset", {})


def test_a_folder_of_another_kind_is_named(tmp_path):
    folders.write_plan(folder := Folder.at(tmp_path), "experiment", {})
    with pytest.raises(UsageError, match=r"Expected a dataset folder, .* is an experiment folder"):
        DatasetManifest.read(folder)
    with pytest.raises(UsageError, match="is an experiment folder"):
        folders.check(folder, "run", {})


def test_somebody_elses_plan_is_not_ours(tmp_path):
    (tmp_path / "plan.json").write_text('{"holiday": true}')
    with pytest.raises(UsageError, match="holds something else"):
        folders.check(Folder.at(tmp_path), "run", {})


def test_a_later_format_version_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"kind": "dataset", "format_version": 2}))
    with pytest.raises(UsageError, match="Upgrade"):
        DatasetManifest.read(Folder.at(tmp_path))


@pytest.mark.parametrize("where", ["tmp_path", "gcs", "s3"])
def test_a_failed_write_leaves_no_file(where, request):
    folder = Folder.at(request.getfixturevalue(where)) / "atomic"
    with pytest.raises(ZeroDivisionError), folder.create("half") as stream:
        stream.write(b"abc")
        stream.write(1 / 0)
    del stream
    folder.write("a/whole", "abc")
    assert folder.sizes() == {"a/whole": 3}
