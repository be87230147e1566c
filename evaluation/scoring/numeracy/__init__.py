"""The numeracy suite as lm-eval tasks. `tasks/` holds their files, and `suite.py` their code."""

from pathlib import Path

NUMERACY_TASKS = Path(__file__).with_name("tasks")  # What lm-eval's --include_path takes.
