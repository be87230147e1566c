"""`python -m numerologic`, by which an experiment starts its jobs in the same Python."""

from numerologic.cli.main import main

main()
