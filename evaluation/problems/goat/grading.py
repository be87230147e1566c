"""Goat's metrics for one answer, and the first wrong step of a wrong one."""

import re
from typing import Any

from numerologic_core.problems.goat.checker import digit_match, final_answer, first_fault, source_of
from numerologic_core.problems.goat.solver import result
from numerologic_core.problems.problem import Problem


def grade(test: Problem, text: str, ended: bool, *, taught: bool = True) -> dict[str, Any]:
    """Return an answer's final number, whether it is right, and its first wrong step.

    A base model runs on, so an answer also ends at a blank line. `taught` says that the model has
    been shown the chain, and so can be held to it.
    """
    text = re.split(r"\n\s*\n", text.strip())[0]
    source = source_of(test.target)
    if source:
        final, right = final_answer(text), result(source[0])
    else:
        final, right = text.partition("\n")[0].strip(), test.target.strip()
    wrong = final != right
    fault = first_fault(source[0], text, source[1]) if source and taught and wrong else None
    return {
        "final": final,
        "correct": not wrong,
        "digit_match": digit_match(final, right),
        "fault": fault.kind if fault else "",
        "fault_step": fault.step if fault else 0,
    }
