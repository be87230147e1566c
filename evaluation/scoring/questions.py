"""The MMLU questions that an evaluation puts, and the record by which scores know them."""

import hashlib
import json
from dataclasses import astuple, dataclass, replace

from evaluation.scores import QuestionSet
from evaluation.settings import EvaluateSettings, Style
from numerologic_core.errors import UsageError
from numerologic_core.mmlu.files import Subjects, fetch, read_split
from numerologic_core.options import option


@dataclass(frozen=True)
class Questions:
    """The questions to put, already cut to the limit, and the solved ones that go before them."""

    test: Subjects
    dev: Subjects
    record: QuestionSet

    def in_style(self, style: Style) -> "Questions":
        """Return the same questions, to be put in the given style."""
        return replace(self, record=self.record.model_copy(update={"style": style}))


def load_questions(settings: EvaluateSettings) -> Questions | None:
    """Read the questions that the settings ask for, in their first style, and check each row."""
    if settings.questions is None:
        return None
    shots = settings.shots or 0
    path, revision = fetch(settings.questions, ["test", "dev"] if shots else ["test"])
    test = {name: rows[: settings.limit] for name, rows in read_split(path, "test").items()}
    if not test:
        raise UsageError(
            f"{settings.questions} holds no questions. Give {option('mmlu')} a folder with "
            "test/<subject>_test.csv or <subject>/test-*.parquet."
        )
    examples = read_split(path, "dev") if shots else {}
    dev = {name: examples.get(name, [])[:shots] for name in test}
    for name, rows in dev.items():
        if len(rows) < shots:
            raise UsageError(
                f"{option('shots', shots)} needs as many solved examples per subject, and the dev "
                f"split of {settings.questions} has {len(rows)} for {name}. "
                f"Lower {option('shots')}, or add some."
            )
    content = {name: [astuple(row) for row in dev[name] + rows] for name, rows in test.items()}
    record = QuestionSet(
        label=settings.label,
        style=settings.styles[0],
        shots=shots,
        limit=settings.limit,
        n=sum(map(len, test.values())),
        sha256=hashlib.sha256(json.dumps(content).encode()).hexdigest(),
        revision=revision,
    )
    return Questions(test, dev, record)
