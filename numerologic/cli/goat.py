"""`goat` and its subcommands."""

from typing import Annotated

import typer

from numerologic.cli.options import (
    TAKES_TEXT,
    Device,
    DeviceOrAll,
    Formats,
    Model,
    Out,
    OutOrUrl,
    RecipeFormats,
    RecipeSeeds,
    argument,
    flag,
    given,
    option,
)

app = typer.Typer(
    help="Tune on arithmetic with chains of thought, after Goat.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
_EXPRESSION = argument("EXPRESSION", "Such as '397 * 4429', in quotes.")
ChainName = Annotated[
    str,
    option("full|no-split|no-expansion|no-adding|no-middle|none", "The chain of thought's steps."),
]
_TEST_ON_HELP = "Shapes such as mul-4x8, `grid`, or BIG-bench files."
_TESTS_HELP = "Tests of each shape."
Seed = Annotated[int, option("N", "Draws the problems.")]


@app.command(context_settings=TAKES_TEXT)
def solve(expression: Annotated[list[str], _EXPRESSION], chain: ChainName = "full") -> None:
    """Print the training target of an expression."""
    from numerologic_core.problems.goat import solver
    from numerologic_core.problems.goat.expression import Expression

    print(solver.solve(Expression.read(" ".join(expression)), solver.chain_named(chain)))


@app.command(context_settings=TAKES_TEXT)
def check(
    expression: Annotated[str, _EXPRESSION],
    solution: Annotated[str, argument("SOLUTION", "What a model wrote for it.")],
    chain: ChainName = "full",
) -> None:
    """Name the first wrong step of a solution. Exits 1 if there is one."""
    from numerologic_core.console import printable
    from numerologic_core.problems.goat.checker import first_fault
    from numerologic_core.problems.goat.expression import Expression
    from numerologic_core.problems.goat.solver import chain_named

    fault = first_fault(Expression.read(expression), solution, chain_named(chain))
    print(printable(str(fault)) if fault else "Every step is right.")
    raise typer.Exit(bool(fault))


@app.command()
def data(
    out: OutOrUrl,
    tokenizer: Annotated[
        str | None, option("NAME|DIR", "Write a dataset folder with this model's tokenizer.")
    ] = None,
    jsonl: Annotated[bool, flag("--jsonl", "Write JSON Lines for other trainers.")] = False,
    examples: Annotated[str, option("N", "Training examples.")] = "1M",
    task: Annotated[
        str, option("mix|SHAPE", "The paper's mix, or one shape such as mul-4x8.")
    ] = "mix",
    formats: Formats = "plain",
    chain: ChainName = "full",
    simplified: Annotated[
        bool, flag("--simplified", "The bare expression is the whole instruction.")
    ] = False,
    test_on: Annotated[
        str | None, option("A,B", _TEST_ON_HELP, "grid, or the task's shape")
    ] = None,
    tests: Annotated[str, option("N", _TESTS_HELP)] = "200",
    seed: Seed = 0,
) -> None:
    """Generate training examples, and tests that they avoid."""
    from numerologic.experiments.goat_data import DataSettings, write_data

    values = given(
        tokenizer=tokenizer,
        jsonl=jsonl,
        examples=examples,
        task=task,
        formats=formats,
        chain=chain,
        simplified=simplified,
        test_on=test_on,
        tests=tests,
        seed=seed,
    )
    write_data(DataSettings.parse(values), out)


@app.command()
def run(
    recipe: Annotated[
        str,
        argument(
            "RECIPE|FILE",
            "`goat`, `learnability`, `ablations`, `extrapolation` or `tokenizers`, each also with "
            "`-small`; or a YAML file.",
        ),
    ],
    out: Out,
    model: Annotated[
        str | None, option("NAME|DIR", "Models in place of the recipe's, with commas between.")
    ] = None,
    formats: RecipeFormats = None,
    seeds: RecipeSeeds = None,
    device: Device = None,
) -> None:
    """Train, score and report as a recipe says."""
    from numerologic.experiments.goat import run_goat
    from numerologic.experiments.goat_recipe import load_goat_recipe

    run_goat(load_goat_recipe(recipe, model=model, formats=formats, seeds=seeds), out, device)


@app.command()
def score(
    model: Model,
    out: Out,
    dataset: Annotated[
        str | None, option("DATASET", "Ask the tests that this dataset of `goat data` keeps out.")
    ] = None,
    test_on: Annotated[str | None, option("A,B", _TEST_ON_HELP, "grid")] = None,
    tests: Annotated[str | None, option("N", _TESTS_HELP, 200)] = None,
    shots: Annotated[
        int, typer.Option(metavar="N", min=0, max=3, help="Solved examples before each problem.")
    ] = 0,
    chain: ChainName = "full",
    seed: Seed = 0,
    device: DeviceOrAll = None,
) -> None:
    """Score a model on the paper's grid, other shapes or BIG-bench."""
    from numerologic.experiments.goat import score_goat
    from numerologic.experiments.goat_data import problems_to_score

    problems, maybe_seen = problems_to_score(model, dataset, test_on, tests, chain, seed)
    score_goat(model, problems, shots, out, maybe_seen=maybe_seen, device=device or "auto")


@app.command()
def tokenizers(
    names: Annotated[list[str], argument("NAME|DIR", "The models whose tokenizers to show.")],
) -> None:
    """Show how each tokenizer cuts numbers, and how consistently."""
    from evaluation.problems.goat.cuts import cut_tables
    from evaluation.rendering.terminal import show_table

    for table in cut_tables(names):
        show_table(table)
