"""Importing this gives lm-eval the model `numerologic`, which scores a run in its number format.

lm-eval's own command imports no other package, so `python -m numerologic.lm_eval` stands in for it.
`NUMERACY_TASKS` is the folder that its `--include_path` takes for the numeracy suite.
"""

import sys

import lm_eval.models  # noqa: F401  lm-eval registers its own models only while it knows no other.
from lm_eval.__main__ import cli_evaluate
from lm_eval.api.registry import model_registry

from numerologic import _refuse_hidden_packages
from numerologic_core.console import note
from numerologic_core.errors import RunError, UsageError

_refuse_hidden_packages()
from evaluation.scoring.numeracy import NUMERACY_TASKS  # noqa: E402  Only after that check.

if "numerologic" not in model_registry:  # A notebook may load this module again.
    model_registry.register("numerologic", target="evaluation.scoring.registered:RegisteredLM")


def main() -> None:
    """Run lm-eval's command line, with our model as the default in place of `hf`."""
    if len(sys.argv) > 2 and sys.argv[1].startswith("-"):  # lm-eval lets one leave out `run`.
        sys.argv.insert(1, "run")
    if len(sys.argv) > 2 and sys.argv[1] == "run":
        sys.argv[2:2] = ["--model", "numerologic"]
        if any("numeracy" in argument for argument in sys.argv[2:]):
            sys.argv[2:2] = ["--include_path", str(NUMERACY_TASKS)]  # The user's own comes later.
    try:
        cli_evaluate()
    except (UsageError, RunError) as error:
        note(f"Error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)


if __name__ == "__main__":
    main()
