"""The docs' example of a user's format: as an instance, in a file, and in a package."""

import json
import re
import shutil
import sys
import tomllib
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest

import numerologic
from numerologic import UsageError
from numerologic_core.formats import Plain, fingerprint, format_name, get_format, is_unpackaged, own
from numerologic_core.modeling.reading import readable_pieces
from numerologic_core.tokenization.tokenizer import add_markers, load_tokenizer
from pretrain.estimate import estimate
from pretrain.export import export
from pretrain.settings import TrainSettings
from tests.pretrain.helpers import quick_build, quick_train
from tests.support import ROOT

PAGE = (ROOT / "docs" / "own-format.md").read_text()
(CODE,) = re.findall(r"```python\n(# magnitude.py.*?)```", PAGE, re.S)
(PROJECT,) = re.findall(r"```toml\n(.*?)```", PAGE, re.S)
# An edit that keeps the markers, and so the tokenizer: it counts digits in place of the power.
EDIT = ("[0]) - 1)", "[0]))")


def from_a_cell(old="", new=""):
    """Run the example as a notebook's cell, with some of its text replaced."""
    names = {"__name__": "__main__"}
    exec(CODE.replace(old, new), names)
    return names["Magnitude"]()


def from_a_file(old="", new=""):
    """Save the example in the working directory, with some of its text replaced."""
    Path("magnitude.py").write_text(CODE.replace(old, new))
    return "magnitude.py:Magnitude"


@pytest.fixture(autouse=True)
def new_session(given_formats, tmp_path, monkeypatch):
    """Start in an empty folder, with no format given."""
    monkeypatch.chdir(tmp_path)
    given_formats.clear()


@pytest.fixture(scope="module")
def stored(tmp_path_factory, tiny_source, tiny_model):
    """A folder with a `dataset`, a `run` and an `export` in the example's format."""
    folder, format = tmp_path_factory.mktemp("magnitude"), from_a_cell()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("numerologic_core.formats._given", {})
        quick_build(tiny_source, tiny_model, folder / "dataset", formats=[format], tokens=1024)
        quick_train(folder / "dataset", tiny_model, folder / "run", arm=format, tokens=512)
        export(folder / "run", folder / "export")
    return folder


@pytest.fixture
def readers(stored, tiny_model):
    """Each way of reading the stored folders, which is given only the format's name."""
    return [
        lambda: quick_train(stored / "dataset", tiny_model, "out", arm="magnitude", tokens=512),
        lambda: estimate(stored / "dataset", "magnitude", tiny_model, TrainSettings()),
        lambda: export(stored / "run", "out"),
        lambda: numerologic.load(stored / "run"),
        lambda: numerologic.load(stored / "export"),
    ]


@pytest.mark.parametrize("give", [from_a_cell, from_a_file])
def test_a_format_is_trained_and_exported_without_packaging(give, stored, tiny_model):
    quick_train(stored / "dataset", tiny_model, "run", arm=give(), tokens=512)
    export("run", "export")
    assert is_unpackaged("magnitude") and not is_unpackaged("plain")
    assert Path("run/manifest.json").read_text().count('"format": "magnitude"') == 1
    for name in ("run/adapter_model.safetensors", "export/model.safetensors"):
        assert Path(name).read_bytes() == (stored / name).read_bytes()
    model = numerologic.load("export")
    assert model.tokenizer.decode(model.encode("1200")) == "<pow>3<times>1200"
    assert 'own_format="file.py:Class"' in Path("export/README.md").read_text()


@pytest.mark.parametrize("give", [from_a_cell, from_a_file])
def test_a_format_that_was_edited_under_its_name_is_refused_until_restored(give, stored, readers):
    format_name(give())
    assert numerologic.encode("1200", give(*EDIT)) == "<pow>4<times>1200"
    for read in readers:
        with pytest.raises(UsageError, match="The format magnitude has been edited") as refusal:
            read()
        assert str(stored) in str(refusal.value) and not Path("out").exists()
    format_name(give("The power of ten first.", "Another summary."))
    assert numerologic.load(stored / "run").format == "magnitude"


def test_a_folder_asks_for_the_code_of_its_format(readers):
    from_a_file()  # It lies at hand, but nobody has asked for it to be run.
    for read in readers:
        with pytest.raises(UsageError, match=r"format 'magnitude'.*own_format='file.py:Class'"):
            read()
    format_name(from_a_cell("    summary =", '    name = "power"\n    summary ='))
    with pytest.raises(UsageError, match="The formats that you gave are called: power"):
        readers[0]()


@pytest.mark.parametrize("name", ["mine.py:Mine", "mine:Mine", "mine"])
def test_code_is_not_run_because_a_folder_names_it(name, stored, cli, monkeypatch):
    Path("mine.py").write_text("open('was-run', 'w').close()")
    monkeypatch.syspath_prepend(Path.cwd())
    for kind in ("dataset", "run", "export"):
        for file in shutil.copytree(stored / kind, Path(kind)).glob("*.json"):
            record = json.loads(file.read_text().replace("magnitude", name))
            if record.pop("record_sha256", None):  # Whoever edits a folder can drop its checksums.
                record["files"] = {}
            file.write_text(json.dumps(record))
    for parent in (Path("dataset"), Path("dataset", "tokenizers")):
        (parent / "magnitude").rename(parent / name)
    commands = ["export run --out out", "generate run 1", "generate export 1"]
    for command in [*commands, "inspect dataset", "verify dataset"]:
        assert f"number format {name!r}" in cli(*command.split(), code=2).err
    assert not Path("was-run").exists()


@pytest.mark.parametrize(
    ("old", "new", "location", "cause"),
    [
        ("", "", "absent.py:Magnitude", "There is no file absent.py"),
        ("", "", "magnitude.py", "a colon and the name of a class"),
        ("", "", "magnitude.py:", "a colon and the name of a class"),
        ("", "", "magnitude.py:magnitud", "has no class magnitud. Did you mean 'Magnitude'"),
        ("", "", "magnitude.py:POWER", "has no class POWER"),
        ("(Format):", "(Format)", None, r"SyntaxError: .* \(magnitude.py, line \d+\)"),
        ("import re", "raise SystemExit(2)", None, "raised SystemExit"),
        ("def decode", "def decoded", None, "abstract method.* '?decode"),
        ("    summary =", '    name = "braces"\n    summary =', None, "cannot be called braces"),
        ("    summary =", '    name = "My Own"\n    summary =', None, "name it with a-z"),
    ],
)
def test_a_file_that_gives_no_format_is_refused_with_the_cause(old, new, location, cause):
    usual = from_a_file(old, new)
    with pytest.raises(UsageError, match=cause):
        format_name(location or usual)
    assert not is_unpackaged("magnitude")


def test_what_a_notebook_may_give_in_place_of_a_usable_instance():
    class Inherits(Plain):
        pass

    class Restless(Plain):
        name, calls = "restless", count()

        def write(self, number):
            return [number, numerologic.Cut()] if next(self.calls) % 7 else [number]

    for given, cause in [
        (Inherits, r"an instance of the format, Inherits\(\)"),
        (Inherits(), "Inherits cannot be called plain"),
        (Restless(), "the same way every time"),
        (42, "no subclass of numerologic.Format"),
    ]:
        with pytest.raises(UsageError, match=cause):
            format_name(given)


def test_a_frozen_dataclass_is_named_after_its_class():
    @dataclass(frozen=True)
    class InAngles(numerologic.Format):
        opening: str = "<"

        def write(self, number):
            return [self.opening, number]

        def decode(self, text):
            return text.replace(self.opening, "")

    assert format_name(InAngles()) == "in-angles"
    assert numerologic.encode("a 7", "in-angles") == "a <7"


def test_the_fingerprint_follows_behaviour_and_not_code():
    usual = fingerprint(from_a_cell())
    assert fingerprint(from_a_cell("TIMES, number]", "TIMES, *number]")) == usual
    for edit in (EDIT, ('like="e"', 'like="E"'), ("TIMES, number]", "TIMES.text, number]")):
        assert fingerprint(from_a_cell(*edit)) != usual


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay the example out as pip does, with some of its text replaced."""

    def forget():
        own.installed.cache_clear()
        own.from_entry_point.cache_clear()
        sys.modules.pop("magnitude", None)

    def run(old="", new=""):
        info = tmp_path / "site" / "magnitude-1.dist-info"
        info.mkdir(parents=True)
        (info.parent / "magnitude.py").write_text(CODE.replace(old, new))
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: magnitude\nVersion: 1\n")
        groups = tomllib.loads(PROJECT.replace(old, new))["project"]["entry-points"]
        lines = [
            f"[{group}]\n{name} = {value}\n"
            for group, points in groups.items()
            for name, value in points.items()
        ]
        (info / "entry_points.txt").write_text("".join(lines))
        monkeypatch.syspath_prepend(info.parent)
        forget()

    yield run
    forget()


def test_the_documented_format_works_in_every_stage(
    install, cli, tmp_path, tiny_source, tiny_model
):
    install()
    assert "magnitude: The power of ten first.\n  <pow>0<times>1," in cli("formats").out
    assert numerologic.encode("1200", "magnitude") == "<pow>3<times>1200"
    data, run = tmp_path / "data", tmp_path / "run"
    options = ["--tokens", "2k", "--seq-len", 64, "--validation-docs", 4, "--out", data]
    formats = ["--formats", "plain,magnitude"]
    cli("build", "--source", tiny_source, "--tokenizer", tiny_model, *formats, *options)
    assert cli("verify", data).out.startswith("OK")
    assert "<times>" in cli("inspect", data).out
    cli("train", data, "--arm", "magnitude", "--model", tiny_model, "--out", run)
    cli("evaluate", run, "--tasks", "none", "--dataset", data, "--out", tmp_path / "scores")
    scored = json.loads((tmp_path / "scores" / "manifest.json").read_text())["model"]
    assert scored["format"] == "magnitude"
    model = numerologic.load(run)
    assert model.decode(model.encode("a 12 b")) == "a 12 b"


@pytest.mark.parametrize(
    ("old", "new", "name", "cause"),
    [
        ("[0-9]+<times>", "[0-9]<times>", "magnitude", "and decodes that as"),
        ("(POWER, TIMES)", "(POWER,)", "magnitude", "not text, a Cut or one of its markers"),
        ("import re", "import absent", "magnitude", "ModuleNotFoundError"),
        ("Magnitude(Format)", "Magnitude", "magnitude", "no subclass of numerologic.Format"),
        ("\nmagnitude =", "\nindex =", "index", "not index, tokenizers or work"),
    ],
)
def test_a_broken_format_is_refused_and_harms_no_other(install, cli, old, new, name, cause):
    install(old, new)
    assert cause in cli("encode", "--format", name, "1", code=2).err
    listed = cli("formats")
    assert cause in listed.err and "reversed: " in listed.out


def test_a_format_cannot_take_one_of_our_names(install, cli):
    install("\nmagnitude =", "\nbraces =")
    assert "the name braces is taken" in cli("formats").err
    assert numerologic.encode("7", "braces") == "{1:7}"


def test_a_marker_that_is_an_ordinary_token_is_refused(install):
    install("<pow>", "#")
    with pytest.raises(UsageError, match="already has a token #"):
        add_markers(load_tokenizer("characters"), get_format("magnitude"))


def test_a_format_that_writes_spaces_streams_as_ordinary_text(install):
    install("<times>", " times ")
    format = get_format("magnitude")
    assert "".join(readable_pieces(format, format.encode("a 42 b"))) == "a 42 b"
