"""A recipe's arms and sweep, as they are read."""

import pytest
import yaml

from numerologic.experiments.loader import load_recipe
from numerologic_core.errors import UsageError
from tests.numerologic.conftest import FORMAT

RECIPE = """\
model: some/model
build: {tokens: 1M}
train: {rank: 4}
arms:
  plain: {}
  random-whitespace: {}
  ntl: {format: plain, train: {loss: ntl, lr: 5e-4}}
  mine: {format: "mine.py:Mine", train: {lora_targets: [v_proj, q_proj]}}
  padded: {control_for: mine}
  rival: {model: other/model}
sweep: {train.lr: [2e-4, 1e-3]}
compare: ["mine:padded", "rival:base"]
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "mine.py").write_text(FORMAT)

    def load(text, **options):
        (tmp_path / "recipe.yaml").write_text(text)
        return load_recipe(tmp_path / "recipe.yaml", **options)

    return load


def test_a_sweep_crosses_the_arms_that_have_no_value_of_their_own(load):
    recipe = load(RECIPE)
    variants = {variant.name: variant for variant in recipe.variants}
    swept = ("plain", "random-whitespace", "mine", "padded")
    assert variants.keys() == {"ntl", *(f"{a}-lr-{lr}" for a in swept for lr in (0.0002, 0.001))}
    assert (variants["ntl"].settings.lr, variants["ntl"].settings.loss) == (5e-4, "ntl")
    assert {variant.settings.rank for variant in recipe.variants} == {4}
    assert recipe.arm_formats == ("plain", "random-whitespace", "mine", "control-for-mine")
    assert recipe.outside_models == {"rival": "other/model"}


def test_invariant_7_a_control_is_trained_as_its_arm_is(load):
    variants = {variant.name: variant for variant in load(RECIPE).variants}
    assert variants["padded-lr-0.001"].settings == variants["mine-lr-0.001"].settings
    assert variants["padded-lr-0.001"].settings.lora_targets == ("q_proj", "v_proj")


def test_a_swept_value_that_means_nothing_to_an_arm_trains_it_once(load):
    text = "model: a\nbuild: {tokens: 1M}\nsweep: {train.rank: [4, 8]}\n"
    recipe = load(text + "arms: {plain: {}, full: {format: plain, train: {full_finetune: yes}}}")
    assert [variant.name for variant in recipe.variants] == ["plain-rank-4", "plain-rank-8", "full"]
    recipe = load(text.replace("train.rank: [4, 8]", "train.marker_lr: [1, 2], train.lr: [3]"))
    assert [variant.name for variant in recipe.variants] == [
        *("plain-lr-3.0", "numerologic-lr-3.0-marker-lr-1.0", "numerologic-lr-3.0-marker-lr-2.0")
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("  plain: {}", "  Plain:"),
        ("random-whitespace", "random_whitespace"),
        ("{train.lr: [2e-4, 1e-3]}", "\n  train:\n    lr: 0.0002, 0.001"),
        ('["mine:padded", "rival:base"]', "\n  - mine: padded\n  - rival:base"),
        ('"mine:padded"', '"Mine:Padded"'),
        ("[v_proj, q_proj]", "'q_proj, v_proj'"),
    ],
)
def test_arms_read_the_same_however_they_are_typed(load, old, new):
    clean, typed = load(RECIPE), load(RECIPE.replace(old, new))
    assert (typed.variants, typed.compare) == (clean.variants, clean.compare)


def test_the_kept_recipe_gives_the_same_variants(load):
    recipe = load(RECIPE + "power: {gain: 1}")
    kept = load(yaml.safe_dump(recipe.resolved(), sort_keys=False))
    assert [(each.name, each.format, each.settings.model_dump()) for each in kept.variants] == [
        (each.name, each.format, each.settings.model_dump()) for each in recipe.variants
    ]
    assert kept.power.model_fields_set == {"gain"}


def test_files_and_models_of_arms_count_from_the_recipe(load, tmp_path):
    text = RECIPE.replace("other/model", "./rival").replace("loss: ntl", "loss: 'a.py:A'")
    recipe = load(text.replace("train.lr: [2e-4, 1e-3]", "train.loss: [del, 'b.py:B']"))
    assert recipe.outside_models == {"rival": f"{tmp_path}/rival"}
    losses = {variant.name: variant.settings.loss for variant in recipe.variants}
    assert losses["ntl"] == f"{tmp_path}/a.py:A" and losses["plain-loss-b"] == f"{tmp_path}/b.py:B"


def test_formats_beside_the_recipe_replace_its_arms(load):
    recipe = load(RECIPE.partition("compare")[0], formats="plain,braces")
    assert recipe.arm_formats == ("plain", "braces") and not recipe.outside_models


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  plain: {}", "  plane: {}", "arms.plane: No number format .* Did you mean 'plain'"),
        ("  plain: {}", "  plain: {format: braces}", "the name of another format"),
        ("  plain: {}", "  base: {format: plain}", "'base' cannot name an arm"),
        ("  plain: {}", "  a/b: {format: plain}", "cannot name an arm"),
        ("format: plain", "fromat: plain", "arms.ntl: Unknown key 'fromat'. Did you mean 'format'"),
        ("loss: ntl", "los: ntl", "arms.ntl.train: Unknown key 'los'. Did you mean 'loss'"),
        ("loss: ntl", "loss: nlt", "arms.ntl.train: loss: Unknown loss 'nlt'"),
        ("loss: ntl", "seed: 1", "arms.ntl.train.seed: List the seeds at the top"),
        ("control_for: mine", "control_for: mien", "Unknown arm 'mien'. Did you mean 'mine'"),
        ("control_for: mine", "control_for: padded", "padded is no trained treatment"),
        ("control_for: mine", "control_for: mine, format: plain", "only one of"),
        ("model: other/model", "model: a, train: {lr: 1}", "scored as it is"),
        ("train.lr", "lr", "Unknown setting to sweep 'lr'"),
        ("train.lr", "build.tokens", "Unknown setting to sweep 'build.tokens'"),
        ("1e-3]", "fast]", "with the sweep: lr: .*'fast'"),
        ("[2e-4, 1e-3]", "[]", "at least one value"),
        ("1e-3]", f"1e-3], train.rank: {[*range(1, 99)]}", "980 variants, and the limit is 256"),
        ("train.lr", "train.embedding_lr", "train.embedding_lr would change no arm"),
        ("rival:base", "untouched:base", "compares a model with itself"),
        ("rival: {", "plain-seed0: {", "cannot name an arm"),
        ("control_for: mine", "control_for: 'mine.py:Mine'", "the name of that format's arm"),
        ("rival:base", "rivel:base", "compare: Unknown arm 'rivel'. Did you mean 'rival'"),
        ("{tokens: 1M}", "{tokens: 1M, formats: plain}", "`arms` or `build.formats`"),
        ("sweep: {train.lr: [2e-4, 1e-3]}", "select: best", "needs a `sweep`"),
    ],
)
def test_a_mistake_in_the_arms_is_named(load, old, new, message):
    with pytest.raises(UsageError, match=message):
        load(RECIPE.replace(old, new))
