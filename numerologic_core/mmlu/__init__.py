"""MMLU's files, which `evaluate` scores and `build` keeps out of a dataset."""

HUB_MMLU = "cais/mmlu"
LETTERS = "ABCD"  # Of a question's four choices.
