"""The `numerologic` command: its subcommands, and how failures become messages and exit codes."""

import io
import logging
import os
import sys
import traceback
from importlib import metadata
from typing import Annotated, NoReturn

import typer

from numerologic.cli import (
    arithmetic,
    dataset,
    doctor,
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
from numerologic.cli.options import TAKES_TEXT, flag
from numerologic_core.errors import RunError, UsageError
from numerologic_core.options import Naming, naming

app = typer.Typer(
    help="Does writing numbers differently make a language model better?",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"numerologic {metadata.version('numerologic')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    verbose: Annotated[
        bool, flag("--verbose", "Show the libraries' logs, and an error's whole traceback.")
    ] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    level = "info" if verbose else "error"
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", level)
    os.environ.setdefault("HF_HUB_VERBOSITY", level)
    if verbose:
        from huggingface_hub.utils import logging as hub_logging

        from numerologic_core.hub import hide_signatures_in_log

        logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
        logging.getLogger().setLevel(logging.INFO)
        hub_logging.get_logger().handlers.clear()  # Its records reach the root's handler too.
        for handler in logging.getLogger().handlers:
            handler.addFilter(hide_signatures_in_log)
    else:
        # peft imports bitsandbytes, which on some CPUs warns of a kernel that no run needs.
        logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)


for command in (text.encode, text.decode):
    app.command(context_settings=TAKES_TEXT)(command)
app.command()(text.formats)
app.command()(doctor.doctor)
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


def _fail(error: Exception, code: int) -> NoReturn:
    from numerologic_core.console import is_verbose, note

    if is_verbose():
        note("".join(traceback.format_exception(error)))
    note(f"Error: {error}")
    sys.exit(code)


def main() -> None:
    # `pipeline` and `evaluation` are common names: no child may find a user's own in its folder.
    os.environ["PYTHONSAFEPATH"] = "1"
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with naming(Naming("flag")):
            app(prog_name="numerologic")
    except UsageError as error:
        _fail(error, 2)
    except (RunError, OSError) as error:
        _fail(error, 1)
