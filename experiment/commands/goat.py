"""`goat` and its subcommands."""

from typing import Annotated

from typer import Argument, Option, Typer

app = Typer(
    help="Arithmetic instruction tuning with chains of thought, after Goat.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
# An expression such as "-3 + 4" gets our message, and is not taken for an option.
_TEXT = {"ignore_unknown_options": True}

ChainName = Annotated[
    str, Option(help="`full`, `no-split`, `no-expansion`, `no-adding`, `no-middle` or `none`.")
]
TestOn = Annotated[
    str | None,
    Option(help="Shapes such as mul-4x8, `grid`, or BIG-bench files, with commas between."),
]
Tests = Annotated[str, Option(metavar="N", help="Tests of each shape.")]
Seed = Annotated[int, Option(help="Draws the problems.")]


@app.command(context_settings=_TEXT)
def solve(
    expression: Annotated[list[str], Argument(help="Such as '397 * 4429', in quotes.")],
    chain: ChainName = "full",
) -> None:
    """Print the training target of an expression."""
    from numerologic.goat import solver
    from numerologic.goat.expression import Expression

    print(solver.solve(Expression.read(" ".join(expression)), solver.chain_named(chain)))


@app.command(context_settings=_TEXT)
def check(
    expression: Annotated[str, Argument(help="Such as '397 * 4429'.")],
    solution: Annotated[str, Argument(help="What a model wrote for it.")],
    chain: ChainName = "full",
) -> None:
    """Name the first wrong step of a solution. Exits 1 if there is one."""
    from typer import Exit

    from numerologic.console import printable
    from numerologic.goat.checker import first_fault
    from numerologic.goat.expression import Expression
    from numerologic.goat.solver import chain_named

    fault = first_fault(Expression.read(expression), solution, chain_named(chain))
    print(printable(str(fault)) if fault else "Every step is right.")
    raise Exit(bool(fault))


@app.command()
def data(
    out: Annotated[str, Option(help="A folder, or a gs:// or s3:// URL.")],
    tokenizer: Annotated[str | None, Option(help="Write a dataset folder for this model.")] = None,
    jsonl: Annotated[bool, Option("--jsonl", help="Write JSON Lines for other trainers.")] = False,
    examples: Annotated[str, Option(metavar="N", help="Training examples.")] = "1M",
    task: Annotated[str, Option(help="The paper's `mix`, or one shape.")] = "mix",
    formats: Annotated[str, Option(help="The arms, with commas between.")] = "plain",
    chain: ChainName = "full",
    simplified: Annotated[
        bool, Option("--simplified", help="The bare expression is the whole instruction.")
    ] = False,
    test_on: TestOn = None,
    tests: Tests = "200",
    seed: Seed = 0,
) -> None:
    """Generate training examples, and tests that they avoid."""
    from experiment.goat_data import DataSettings, write_data

    names = ("tokenizer", "jsonl", "examples", "task", "formats", "chain", "simplified", "test_on")
    given = {name: value for name, value in locals().items() if name in (*names, "tests", "seed")}
    write_data(DataSettings.parse({k: v for k, v in given.items() if v is not None}), out)


@app.command()
def run(
    recipe: Annotated[
        str,
        Argument(
            help="`goat`, `learnability`, `ablations`, `extrapolation` or `tokenizers`, each also "
            "with `-small`; or a YAML file."
        ),
    ],
    out: Annotated[str, Option(help="The folder for the datasets, runs, answers and report.")],
    model: Annotated[str | None, Option(help="Models in place of the recipe's.")] = None,
    formats: Annotated[str | None, Option(help="Formats in place of the recipe's.")] = None,
    seeds: Annotated[str | None, Option(help="Seeds in place of the recipe's, as 0,1,2.")] = None,
) -> None:
    """Train and score as a recipe says, and report with a table and a plot."""
    from experiment.goat import run_goat
    from experiment.goat_recipe import load_goat_recipe

    run_goat(load_goat_recipe(recipe, model=model, formats=formats, seeds=seeds), out)


@app.command()
def score(
    model: Annotated[str, Argument(help="A run, a milestone, an export or an untouched model.")],
    out: Annotated[str, Option(help="The folder for the answers and the report.")],
    dataset: Annotated[
        str | None, Option(help="Ask the tests that this dataset of `goat data` keeps out.")
    ] = None,
    test_on: TestOn = None,
    tests: Annotated[str | None, Option(metavar="N", help="Of each shape. [default: 200]")] = None,
    shots: Annotated[int, Option(min=0, max=3, help="Worked examples before each problem.")] = 0,
    chain: ChainName = "full",
    seed: Seed = 0,
) -> None:
    """Score a model on the paper's grid, on other shapes, or on BIG-bench's files."""
    from experiment.goat import score_goat
    from experiment.goat_data import problems_to_score

    problems = problems_to_score(model, dataset, test_on, tests, chain, seed)
    score_goat(model, problems, shots, out)


@app.command()
def tokenizers(names: Annotated[list[str], Argument(help="Hub names or folders.")]) -> None:
    """Show how each tokenizer cuts numbers, and how consistently."""
    from evaluation.goat.cuts import cut_tables
    from evaluation.report.terminal import show_table

    for table in cut_tables(names):
        show_table(table)
