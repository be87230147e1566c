"""The `numerologic` command: its subcommands, and how failures become messages and exit codes."""

import io
import logging
import os
import sys

import typer

from experiment.commands import (
    arithmetic,
    dataset,
    evaluate,
    export,
    generate,
    goat,
    probe,
    report,
    run,
    text,
    train,
)
from experiment.commands.options import TAKES_TEXT
from numerologic.errors import RunError, UsageError, first_line

app = typer.Typer(
    help="Does writing numbers differently make a language model better?",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

for command in (text.encode, text.decode):
    app.command(context_settings=TAKES_TEXT)(command)
app.command()(text.formats)
app.command()(run.run)
app.command()(dataset.build)
app.command()(dataset.verify)
app.command()(dataset.inspect)
app.command()(train.train)
app.command()(export.export)
app.command()(generate.generate)
app.command()(evaluate.evaluate)
app.command()(report.report)
app.command()(arithmetic.arithmetic)
app.add_typer(goat.app, name="goat")
app.command()(probe.probe)


def _fail(error: object, code: int) -> None:
    from numerologic.console import note

    note(f"Error: {error}")
    sys.exit(code)


def main() -> None:
    # `pipeline` and `evaluation` are common names: no child may find a user's own in its folder.
    os.environ["PYTHONSAFEPATH"] = "1"
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    # peft imports bitsandbytes, which on some CPUs warns of a 4-bit kernel, whatever the run uses.
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="numerologic")
    except UsageError as error:
        _fail(error, 2)
    except (RunError, OSError) as error:
        _fail(error, 1)
    except RuntimeError as error:
        if type(error).__name__ != "OutOfMemoryError":  # torch's, which is slow to import.
            raise
        _fail(f"{first_line(error)} A 16-bit --dtype halves the weights of a float32 model.", 1)
