"""Building with a user's own format, and what happens once it has been edited."""

import json
import runpy

import pytest

from numerologic_core import formats
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.errors import RunError, UsageError
from numerologic_core.problems.problem import Problem
from pipeline import build
from pipeline.inspect import inspect
from pipeline.job import inputs
from pipeline.tokenization.encoder import Encoder
from pipeline.tokenization.prepared import prepare
from pipeline.verify import codecs_of, verify
from pipeline.writing.problem_lines import write_lines
from pipeline.writing.problems import Layout, build_problems
from tests import support
from tests.core.test_control import Scientific
from tests.pipeline.reading import checksums, entries, texts

CODE = """
from numerologic_core.formats import Format, Marker

class Tagged(Format):
    markers = (Marker("<n>", like="#"),)

    def write(self, number):
        return [self.markers[0], "SIGN" + number]

    def decode(self, text):
        return text.replace("<n>SIGN", "")
"""
EDITED = "The format tagged has been edited"
PROBLEMS = [Problem("t", f"{a}+1=", str(a + 1)) for a in range(20)]


@pytest.fixture
def tagged(tmp_path, monkeypatch):
    """Write the format's file with a sign of the test's choice, and return `file.py:Class`."""
    monkeypatch.setattr(formats, "_given", {})

    def write(sign="#"):
        (tmp_path / "mine.py").write_text(CODE.replace("SIGN", sign))
        return f"{tmp_path}/mine.py:Tagged"

    return write


@pytest.fixture
def interrupt(make, monkeypatch):
    """Build every shard, and fail before the manifest."""

    def fail(*arguments, **keywords):
        raise RunError("Interrupted.")

    def interrupt(**options):
        with monkeypatch.context() as patch, pytest.raises(RunError, match="Interrupted"):
            patch.setattr(build, "finalize", fail)
            make(**options)

    return interrupt


def test_a_file_and_an_instance_build_the_same_dataset(make, tagged, tmp_path):
    out = make(formats=["plain", tagged()], match="documents")
    assert texts(out, "tagged") == texts(out) and verify(out).startswith("OK")
    codec = codecs_of(Dataset(out))["tagged"]
    for entry in entries(out, "tagged")[:20]:
        assert entry["ids"] == codec.encode_document(entry["text"])
    assert "<n>#" in "".join(codec.text_form(entry["ids"]) for entry in entries(out, "tagged"))

    instance = runpy.run_path(str(tmp_path / "mine.py"))["Tagged"]()
    assert checksums(make("again", formats=["plain", instance], match="documents")) == checksums(
        out
    )
    stored = Dataset(out).manifest.format_fingerprints
    assert stored["tagged"] == formats.fingerprint(instance) != stored["plain"]
    assert json.loads((out / "plan.json").read_text())["settings"]["format_fingerprints"] == stored


def test_an_edited_format_is_refused_and_not_called_damage(make, tagged):
    before = checksums(out := make(formats=tagged()))
    formats.format_name(tagged("@"))
    for command in (verify, inspect, lambda out: make(formats="tagged")):
        with pytest.raises(UsageError, match=EDITED):
            command(out)
    assert checksums(out) == before
    assert verify(make(formats=tagged())).startswith("OK")


def test_an_edited_format_does_not_resume_and_gets_no_stale_cache(make, tagged, interrupt):
    interrupt(formats=tagged())
    with pytest.raises(UsageError, match=EDITED):
        make(formats=tagged("@"))
    new = make("new", formats="tagged")
    codec = codecs_of(Dataset(new))["tagged"]
    written = "".join(codec.text_form(entry["ids"]) for entry in entries(new, "tagged"))
    assert "<n>@" in written and "<n>#" not in written
    assert checksums(make(formats=tagged())) == checksums(make("whole", formats="tagged"))


def test_a_worker_whose_copy_of_a_format_differs_refuses_it(tagged, tiny_model):
    prepared = prepare(str(tiny_model), (formats.format_name(tagged()),))
    formats.format_name(tagged("@"))
    with pytest.raises(UsageError, match=EDITED):
        Encoder.read(prepared)


def test_a_folder_never_loads_the_code_of_its_format(make, tagged, monkeypatch):
    out = make(formats=tagged())
    monkeypatch.setattr(formats, "_given", {})  # As in a new process.
    with pytest.raises(UsageError, match="neither built in nor installed"):
        verify(out)


@pytest.mark.parametrize("runner", ["dask", "dataflow"])
def test_remote_runners_refuse_an_unpackaged_format_before_any_work(make, tagged, tmp_path, runner):
    with pytest.raises(UsageError, match=f"runner='{runner}' cannot load the format tagged"):
        make("out", {"runner": runner}, formats=tagged(), source="never-listed")
    assert not (tmp_path / "out").exists()


def test_a_build_that_was_begun_without_fingerprints_resumes(make, interrupt, tmp_path):
    with pytest.MonkeyPatch.context() as release:
        release.setattr(inputs, "planned_formats", lambda names, folder: {})
        interrupt()
    stamps = {file: file.stat().st_mtime_ns for file in tmp_path.glob("out/*/train/*.arrow")}
    assert Dataset(make()).manifest == Dataset(make("whole")).manifest
    kept = {file: file.stat().st_mtime_ns for file in tmp_path.glob("out/*/train/*.arrow")}
    assert kept and kept.items() <= stamps.items()
    assert verify(make()).startswith("OK")


def test_generated_problems_take_an_own_format_and_refuse_it_once_edited(tagged, tmp_path):
    def draw():
        return PROBLEMS[1:], PROBLEMS[:1]

    def rows():
        layout = Layout("characters", ("plain", "tagged"), context=64)
        return build_problems(draw, {"seed": 0}, layout, tmp_path / "rows")

    def lines():
        return write_lines(draw, {"seed": 0}, "tagged", tmp_path / "lines")

    formats.format_name(tagged())
    assert rows().format_fingerprints.keys() == {"plain", "tagged"} and lines().lines
    codec = codecs_of(Dataset(tmp_path / "rows"))["tagged"]
    assert "<n>#1+<n>#1=<n>#2" in codec.text_form(entries(tmp_path / "rows", "tagged")[0]["ids"])
    assert json.loads((tmp_path / "lines/test.jsonl").read_text())["completion"] == "<n>#1"
    formats.format_name(tagged("@"))
    for write in (rows, lines):
        with pytest.raises(UsageError, match=EDITED):
            write()


@pytest.mark.parametrize("origin", ["tagged", "braces"])
def test_invariant_3_a_control_is_built_with_the_ids_of_its_codec(make, tagged, origin, capsys):
    control = f"control-for-{origin}"
    out = make(formats=["plain", control, tagged(), "braces"], match="documents", tokens=3000)
    codec = codecs_of(Dataset(out))[control]
    for own, other in zip(entries(out, control), entries(out, origin), strict=True):
        assert own["ids"] == codec.encode_document(other["text"])
        assert len(own["ids"]) == len(other["ids"])
    assert verify(out).startswith("OK")
    assert control not in capsys.readouterr().err


def test_a_build_says_where_a_control_may_differ_from_its_format(make, tmp_path, capsys):
    source = support.write_parquet(tmp_path / "a.parquet", [f"{n} 1000000" for n in range(1, 10)])
    arms = [Scientific(), "control-for-scientific", "control-for-braces"]
    options = {"tokenizer": "characters", "validation_docs": 0, "seq_len": 8}
    out = make(source=source, formats=arms, **options)
    for said in (capsys.readouterr().err, (out / "README.md").read_text()):
        assert "control-for-scientific differs from scientific by +36 tokens" in said
        assert "braces is not an arm, so control-for-braces was not checked" in said


def test_a_control_has_as_many_ids_where_a_token_spans_the_end_of_a_prompt(tmp_path):
    layout = Layout("openai-community/gpt2", ("braces", "control-for-braces"), 64)
    build_problems(lambda: (PROBLEMS, PROBLEMS[:2]), {"seed": 0}, layout, tmp_path / "out")
    lengths = [[len(e["ids"]) for e in entries(tmp_path / "out", arm)] for arm in layout.formats]
    assert lengths[0] == lengths[1]
