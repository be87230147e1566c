"""What a report has found: the content of report.json, from which all else is rendered."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from evaluation.measures import Definition
from evaluation.report.arms.comparisons import Family
from evaluation.report.arms.models import Role
from evaluation.statistics import Test
from numerologic_core.mmlu import LETTERS

CHANCE = 1 / len(LETTERS)


class Compared(BaseModel):
    """A model minus a baseline. The fields are those of `statistics.Difference`, and a few more."""

    model: str
    baseline: str
    n: int
    difference: float
    low: float | None
    high: float | None
    p: float | None
    p_holm: float | None = None
    test: Test
    detectable: float | None
    gained: float | None
    lost: float | None
    model_runs: int = 1
    baseline_runs: int = 1
    mcnemar_by_seed: dict[str, float] = {}


class Row(BaseModel):
    """One slice of the questions or documents."""

    label: str
    group: str
    n: int | None  # None where results files do not tell.
    tokens: int | None = None  # For a milestone.
    scores: dict[str, float] = {}
    differences: list[Compared] = []
    # For numeracy: the score of guessing, and whether each model's interval lies above it.
    chance: Annotated[float | None, Field(exclude_if=lambda chance: chance is None)] = None
    above_chance: Annotated[dict[str, bool], Field(exclude_if=lambda models: not models)] = {}

    def between(self, pair: "Pair") -> Compared | None:
        """Return this row's result for one comparison, if it has one."""
        names = pair.model, pair.baseline
        return next((d for d in self.differences if (d.model, d.baseline) == names), None)


class Pair(BaseModel):
    """One comparison."""

    model: str
    baseline: str
    primary: bool  # Fixed in advance, and at the final checkpoint.
    p_holm_over_arms: float | None = None  # Where the leading family has several comparisons.
    family: Family | None = "leading"
    p_holm_over_secondary: float | None = None  # Where the secondary family has several.
    differs_in: list[str] = []  # Settings, dataset or precision: all but the format and base.
    paired: bool = True  # False if either side has only totals for the questions.


class Adaptation(BaseModel):
    """Whether a rewritten arm has learnt its format, and the figures that tell."""

    adapted: bool | None  # None where no milestone tells.
    malformed: float | None  # The share of held-out numbers. None without a grammar.
    since_tokens: int | None  # The milestone from which the falls are measured.
    fall: float | None  # The share by which bits on numbers fell, for each doubling of tokens.
    plain_fall: float | None  # The same for the plain arm with its settings.


class ModelSummary(BaseModel):
    """What one model is, and what may make its scores hard to trust."""

    name: str
    arm: str
    role: Role
    format: str | None
    control_for: str | None = None  # A filler control's format.
    swept: dict[str, Any] = {}  # Its values of the settings that vary within its arm.
    # Where each arm is taken at its best: bits per byte on the documents that decide.
    selection_score: float | None = None
    chosen: bool | None = None
    base_model: str | None
    seeds: list[int | None]
    tokens: int
    final: bool
    sources: list[str]
    at_chance: bool | None = None
    answers: list[float] | None = None  # The shares of A, B, C and D among its answers.
    marker_nats: float | None = None
    adaptation: Adaptation | None = None
    # The most in any one run; None for lm-eval logs, which do not count them.
    truncated_prompts: int | None = None
    truncated_by_rewriting: int | None = None
    boundary_numbers: int | None = None
    # Whether it is the treatment that the paper measured. Only the report's own pages need it.
    is_papers_arm: Annotated[bool, Field(exclude=True)] = False

    @property
    def spoken(self) -> str:
        """What a sentence calls this model."""
        return "the base model" if self.is_unnamed_base else self.name

    @property
    def is_unnamed_base(self) -> bool:
        """Whether this is the base model, and `evaluate` was given no name for it."""
        return self.name == self.role == "untouched"

    @property
    def is_constant(self) -> bool:
        """Whether it was not trained here, and so is the same at every milestone."""
        return self.role in ("untouched", "outside") and self.seeds == [None]


class Questions(BaseModel):
    """Which multiple-choice questions were asked, and how."""

    label: str
    style: str
    shots: int | None
    limit: int | None
    n: int


class Results(BaseModel):
    """Everything that report.json holds. Beside the fields are the rows that `add` was given."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, dict[str, Row]] = Field(init=False)

    verdict: str = ""
    findings: list[str] = []
    notes: list[str] = []
    paired: bool
    questions: Questions | None
    categories: str
    models: list[ModelSummary]
    comparisons: list[Pair]
    measures: dict[str, Definition] = {}  # Those that were scored.
    primary_measure: str | None = None  # None where the verdict rests on held-out text unasked.
    primary_named: bool = False  # Whether the user named it.
    slices: dict[str, Row] = {}
    contrasts: dict[str, Row] = {}
    subjects: dict[str, Row] = {}
    seeds: dict[str, Row] = {}
    heldout: dict[str, Row] = {}
    heldout_by_source: dict[str, Row] = {}
    tasks: dict[str, Row] = {}
    milestones: dict[str, list[Row]] = {}
    paper: dict[str, Any] | None = None

    def add(self, key: str, rows: dict[str, Row]) -> None:
        """Keep rows under their key in report.json."""
        setattr(self, key, rows)

    def rows(self, key: str) -> dict[str, Row]:
        """Return the rows under a key of report.json, or none if nothing gave them."""
        return getattr(self, key, {})

    def overall(self, measure: Definition) -> Row:
        """Return the row that sums up a measure that was scored."""
        return self.rows(measure.table)[measure.row]

    @property
    def primary(self) -> Definition | None:
        """The measure that was named, or else accuracy, or else the first task."""
        return self.measures[self.primary_measure] if self.primary_measure else None

    @property
    def deciding(self) -> Definition | None:
        """The primary measure, or held-out text where there is none."""
        return self.primary or self.measures.get("heldout")

    @property
    def added(self) -> list[str]:
        """The keys of the rows that are not among the fields."""
        return list(self.__pydantic_extra__)

    @property
    def leading(self) -> list[Pair]:
        """The primary comparisons, or those that stand in where there are none."""
        return [pair for pair in self.comparisons if pair.family == "leading"]

    @property
    def secondary(self) -> list[Pair]:
        """The other comparisons that get a sentence, such as those with controls."""
        return [pair for pair in self.comparisons if pair.family == "secondary"]

    def like_the_papers(self, pair: Pair) -> bool:
        """Say whether the paper made this comparison: its format against plain or the base."""
        against = self.model(pair.baseline).role in ("plain", "untouched")
        return pair.paired and against and self.model(pair.model).is_papers_arm

    def variants(self, name: str) -> list[ModelSummary]:
        """Return the models of the same arm as the model of that name, which is among them."""
        return [model for model in self.models if model.arm == self.model(name).arm]

    def model(self, name: str) -> ModelSummary:
        """Return the model of that name."""
        return next(model for model in self.models if model.name == name)

    def is_upper_bound(self, name: str) -> bool:
        """Say whether a model also spends probability on forms that no source text has."""
        return self.model(name).format not in (None, "plain")

    def label(self, name: str, *, bits: bool = False) -> str:
        """Return what a table or a plot calls a model; with `bits`, one of held-out bits."""
        if self.model(name).is_unnamed_base:
            return "base model"
        return f"{name} (upper bound)" if bits and self.is_upper_bound(name) else name

    def title(self, pair: Pair, *, bits: bool = False) -> str:
        """Return what a table or a plot calls a comparison."""
        return " minus ".join(self.label(name, bits=bits) for name in (pair.model, pair.baseline))
