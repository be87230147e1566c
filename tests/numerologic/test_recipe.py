import re

import pytest

from numerologic.experiments.loader import KINDS, load_recipe
from numerologic.experiments.recipe_file import kind_of_packaged, packaged
from numerologic_core.errors import UsageError

CLEAN = """\
model: some/model
seeds: [0, 10]
build:
  tokens: 22M
  seq_len: 512
  formats: [plain, braces]
train:
  lr: 0.0001
  gradient_checkpointing: true
"""
# Each list holds the one before it 40 times.
MULTIPLYING = "&a0 x, " + ", ".join(f"&a{n + 1} [{f'*a{n}, ' * 40}]" for n in range(6))


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **overrides):
        (tmp_path / "recipe.yaml").write_bytes(text.encode(encoding))
        return load_recipe(str(tmp_path / "recipe.yaml"), **overrides)

    return load


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("model:", "\ufeff---\n# mine\nModel:"),
        ("\n", " \r\n\r\n"),
        ("  ", "\t"),
        ("  seq_len", "\tseq_len"),
        (": ", ":\t"),
        (" ", "\u00a0"),
        ("\n", "\t# it's a note\n"),
        ("seq_len", "seq-len"),
        ("22M", "22,000,000"),
        ("22M", "'2.2e7'"),
        ("0.0001", "1e-4"),
        ("true", "Yes"),
        ("[0, 10]", "0, 010"),
        ("[plain, braces]", "plain, braces"),
        ("[plain, braces]", "\n    - plain\n    - braces"),
        ("train:", "evaluate:\ntrain:"),
    ],
)
def test_a_recipe_reads_the_same_however_it_is_typed(load, old, new):
    clean = load(CLEAN)
    assert (clean.seeds, clean.build.tokens, clean.train.lr) == ((0, 10), 22_000_000, 1e-4)
    assert load(CLEAN.replace(old, new)) == load(CLEAN, "utf-16") == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seq_len", "seqlen", "build: Unknown key 'seqlen'. Did you mean 'seq_len'"),
        ("model:", "modle:", "Did you mean 'model'"),
        ("  tokens: 22M\n", "", "build.tokens: A value is required"),
        (" 512", "", "line 5: seq_len has no value"),
        ("braces", "brackets", "Unknown number format 'brackets'"),
        ("0.0001", "0,0001", "train.lr: .*'0,0001'"),
        ("  seq_len: 512\n", "  seq_len: 512\n  seq-len: 64\n", "line 6: seq_len is set twice"),
        ("  seq_len", "   seq_len", "line 5: not valid YAML"),
        ("  lr:", "  seed: 3\n  lr:", "List the seeds at the top"),
        ("[0, 10]", "[1, 1]", "each only once"),
        ("some/model", "“some/model”", "straight quotes"),
        ("seeds: [0, 10]", "seeds: &a [*a]", "nested this deeply"),
        ("some/model", "[" * 30_000, "line 1: no setting is nested this deeply"),
        ("some/model", f"[{MULTIPLYING}]", "once its aliases are written out"),
        ("model:", f"? [{MULTIPLYING}]\n:", "once its aliases are written out"),
        ("model:", "[a]:", "line 1: a key must be a name"),
        (CLEAN, "just words", "not a recipe"),
        ("train:", "#" * 70_000 + "\ntrain:", "limit is 64 KiB"),
    ],
    ids=lambda value: value[:16],
)
def test_a_mistake_is_named(load, old, new, message):
    with pytest.raises(UsageError, match=message):
        load(CLEAN.replace(old, new))


@pytest.mark.parametrize("quote", ["'", '"'])
def test_a_quoted_value_is_kept_as_it_is(load, quote):
    label = "“my\u00a0own\tquiz”"
    text = CLEAN + f"evaluate:\n\tlabel:\t&name\t{quote}{label}{quote}\t# mine\n"
    assert load(text).evaluate.label == label


def test_a_recipe_may_name_several_text_columns_and_use_an_alias(load):
    text = CLEAN.replace("seq_len: 512", "seq_len: &n 512\n  text_column: [question, answer]")
    recipe = load(text + "  batch_tokens: *n\n")
    assert (recipe.build.text_column, recipe.train.batch_tokens) == (("question", "answer"), 512)


def test_paths_count_from_the_recipe_and_the_command_line_wins(load, tmp_path):
    (tmp_path / "texts").mkdir()
    text = CLEAN.replace(
        "build:", "evaluate: {mmlu: ./quiz, label: my quiz}\nbuild:\n  source: texts"
    )
    recipe = load(text)
    assert (recipe.build.source, recipe.evaluate.mmlu) == (f"{tmp_path}/texts", f"{tmp_path}/quiz")
    recipe = load(text, source="other", mmlu="real", model="a/b")
    assert (recipe.build.source, recipe.build.tokenizer, recipe.evaluate.label) == (
        "other",
        "a/b",
        "MMLU",
    )


def test_the_packaged_recipes():
    paper = load_recipe("paper")
    assert (paper.build.tokens, len(paper.seeds), paper.evaluate.limit) == (22_000_000, 7, None)
    assert (paper.train.embeddings, paper.train.rank) == ("full", 8)
    assert "refinedweb" in load_recipe("laptop").build.source
    assert "MMLU" not in load_recipe("demo").evaluate.label
    with pytest.raises(UsageError, match="Did you mean 'laptop'"):
        load_recipe("labtop")


@pytest.mark.parametrize(("name", "path"), packaged().items())
def test_a_printed_recipe_is_known_by_its_content_and_loads_alike(name, path, cli, tmp_path):
    (tmp_path / "copy.yaml").write_text(cli("recipes", name).out)
    copy = load_recipe(tmp_path / "copy.yaml")
    assert type(copy) is KINDS[kind_of_packaged(path)]
    assert copy == load_recipe(name) == load_recipe(path.stem, kind_of_packaged(path))


def test_recipes_lists_every_one_with_a_description(cli):
    listed = dict(re.findall(r"^  (\S+) +(.*)", cli("recipes").out, re.M))
    assert listed.keys() == packaged().keys() >= {"demo", "addition", "goat", "probe/paper"}
    assert listed["laptop"].startswith("Real RefinedWeb")
    assert "Did you mean 'demo'" in cli("recipes", "dmeo", code=2).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["addition", "--source", "x"], "kind arithmetic, which takes no --source."),
        (["goat", "--skip-bad"], "takes no --skip-bad."),
        (["demo", "--seeds", "1,1"], "--seeds: Give at least one seed"),
        (["demo", "--formats", "plane"], "--formats: Unknown number format 'plane'"),
    ],
)
def test_an_option_beside_a_recipe_is_named_as_a_flag(arguments, message, cli, tmp_path):
    assert message in cli("run", *arguments, "--out", tmp_path / "out", code=2).err


def test_a_format_in_a_file_counts_from_the_recipe(load, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from numerologic_core.formats import Plain\nclass Same(Plain):\n    name = 'same'\n"
    )
    recipe = load(CLEAN.replace("braces", "'mine.py:Same'"))
    assert recipe.build.formats == ("plain", "same")
