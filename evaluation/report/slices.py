"""The groups of questions on which a report compares models."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evaluation.scores import has_uneven_numbers
from numerologic_core.errors import unknown
from numerologic_core.formats import NUMBER
from numerologic_core.options import option

Mask = NDArray[np.bool_]

CATEGORIES = {
    "stem": "STEM",
    "humanities": "Humanities",
    "social_sciences": "Social sciences",
    "other": "Other",
}
_SUBJECTS = {
    "stem": """abstract_algebra anatomy astronomy college_biology college_chemistry
        college_computer_science college_mathematics college_physics computer_security
        conceptual_physics electrical_engineering elementary_mathematics high_school_biology
        high_school_chemistry high_school_computer_science high_school_mathematics
        high_school_physics high_school_statistics machine_learning""",
    "humanities": """formal_logic high_school_european_history high_school_us_history
        high_school_world_history international_law jurisprudence logical_fallacies moral_disputes
        moral_scenarios philosophy prehistory professional_law world_religions""",
    "social_sciences": """econometrics high_school_geography high_school_government_and_politics
        high_school_macroeconomics high_school_microeconomics high_school_psychology
        human_sexuality professional_psychology public_relations security_studies sociology
        us_foreign_policy""",
    "other": """business_ethics clinical_knowledge college_medicine global_facts human_aging
        management marketing medical_genetics miscellaneous nutrition professional_accounting
        professional_medicine virology""",
}
# lm-eval's grouping, kept here because importing lm-eval takes seconds. A test holds them equal.
CATEGORY_OF = {subject: key for key, names in _SUBJECTS.items() for subject in names.split()}
GROUPINGS = {"lm-eval": CATEGORY_OF, "hendrycks": {**CATEGORY_OF, "anatomy": "other"}}

# The overall row and the paper's Tables 3 and 4.
HEADLINE = ("all", *CATEGORIES, "with_numbers", "without_numbers")
_LONGEST = 5

# The parts of held-out text, each with the prefixes of the columns that add up to it.
HELDOUT_PARTS = {
    "all": ("All text", ("number", "other")),
    "numbers": ("Numbers", ("number",)),
    "other": ("Other text", ("other",)),
}


@dataclass(frozen=True)
class Slice:
    """Some of the questions or documents, with the label and group of their row in a table."""

    label: str
    group: str
    mask: Mask | None  # None where the input does not say which questions belong.


def grouping(name: str) -> dict[str, str]:
    """Return each subject's category in the grouping of that name."""
    if name not in GROUPINGS:
        raise unknown(option("categories"), name, GROUPINGS)
    return GROUPINGS[name]


def by_subject(subjects: NDArray[np.str_], categories: str) -> dict[str, Slice]:
    """Return the slices that need only each question's subject."""
    category_of = grouping(categories)
    category = np.array([category_of.get(subject, "other") for subject in subjects.tolist()])
    return {
        "all": Slice("All", "overall", np.ones(len(subjects), dtype=bool)),
        **{key: Slice(label, "category", category == key) for key, label in CATEGORIES.items()},
        "with_numbers": Slice("With numbers", "numbers", None),
        "without_numbers": Slice("Without numbers", "numbers", None),
    }


def longest_number(*texts: str) -> int:
    """Count the digits in the longest number of any of the texts, or return 0 if none has one."""
    numbers = (number for text in texts for number in NUMBER.findall(text))
    return max((len(number) - ("." in number) for number in numbers), default=0)


def by_question(questions: pa.Table, categories: str, *, cloze: bool) -> dict[str, Slice]:
    """Return every slice, judged on the original text of each question and its choices."""
    subjects = np.array(questions["subject"].to_pylist())
    texts, choices = questions["question"].to_pylist(), questions["choices"].to_pylist()
    digits = np.array([longest_number(t, *four) for t, four in zip(texts, choices, strict=True)])
    sides = {"with_numbers": digits > 0, "without_numbers": digits == 0}

    slices = by_subject(subjects, categories)
    for key, mask in sides.items():
        slices[key] = Slice(slices[key].label, "numbers", mask)
    # Nearly all of this subject has digits only in a label and in a stock preamble.
    if (moral := subjects == "moral_scenarios").any():
        for key, mask in sides.items():
            label = f"{slices[key].label}, no moral scenarios"
            slices[f"{key}_no_moral_scenarios"] = Slice(label, "no_moral_scenarios", mask & ~moral)
    for category, name in CATEGORIES.items():
        for key, mask in sides.items():
            label, both = f"{name}, {slices[key].label.lower()}", mask & slices[category].mask
            slices[f"{category}_{key}"] = Slice(label, "category_by_numbers", both)
    numeric = np.array([all(map(NUMBER.search, four)) for four in choices])
    slices["numeric_choices"] = Slice("Numbers in all four choices", "choices", numeric)
    for length in range(1, _LONGEST + 1):
        size = {1: "1 digit", _LONGEST: f"{_LONGEST}+ digits"}.get(length, f"{length} digits")
        mask = np.minimum(digits, _LONGEST) == length
        slices[f"longest_{length}"] = Slice(f"Longest number: {size}", "longest_number", mask)
    if cloze:
        uneven = np.array([has_uneven_numbers(four) for four in choices])
        slices["cloze_flagged"] = Slice("Choices differ in their count of numbers", "cloze", uneven)
        slices["cloze_unflagged"] = Slice(
            "Choices agree in their count of numbers", "cloze", ~uneven
        )
    return slices
