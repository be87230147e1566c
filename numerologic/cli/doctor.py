"""`doctor`."""

import sys

import click

from numerologic.cli.options import command


@command()
@click.option(
    "--model", metavar="NAME|DIR", help="Also check access to this model. Only this goes online."
)
def doctor(model: str | None) -> None:
    """Check that this machine can build, train and score. Exits 1 with a remedy if it cannot."""
    from numerologic.doctor import examine
    from numerologic_core.console import printable

    healthy = True
    for finding in examine(model):
        verdict = "ok" if finding.ok else "FAILED"
        print(printable(f"{verdict:<7}{finding.subject:<11} {finding.text}"), flush=True)
        healthy &= finding.ok
    print("Everything works." if healthy else "Fix what failed, and run `doctor` again.")
    sys.exit(0 if healthy else 1)
