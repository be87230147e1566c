"""The docs' example of a user's format, found through real package metadata."""

import json
import re
import sys
import tomllib

import pytest

import numerologic
from numerologic_core.formats import get_format, own
from numerologic_core.modeling.reading import readable_pieces
from numerologic_core.tokenization.tokenizer import add_markers, load_tokenizer
from tests.support import ROOT

PAGE = (ROOT / "docs" / "formats.md").read_text()
(CODE,) = re.findall(r"```python\n(# magnitude.py.*?)```", PAGE, re.S)
(PROJECT,) = re.findall(r"```toml\n(.*?)```", PAGE, re.S)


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
    with pytest.raises(numerologic.UsageError, match="already has a token #"):
        add_markers(load_tokenizer("characters"), get_format("magnitude"))


def test_a_format_that_writes_spaces_streams_as_ordinary_text(install):
    install("<times>", " times ")
    format = get_format("magnitude")
    assert "".join(readable_pieces(format, format.encode("a 42 b"))) == "a 42 b"
