"""A recipe: the settings of every stage of one experiment."""

from typing import Literal, Self

from pydantic import model_validator

from evaluation.settings import EvaluateSettings
from numerologic.experiments.recipe_file import PACKAGED, Seeds, beside, here, read
from numerologic_core.errors import UsageError
from numerologic_core.settings import Settings
from pipeline.settings import BuildSettings
from pretrain.settings import TrainSettings


class Recipe(Settings):
    model: str
    seeds: Seeds = (0,)
    score_milestones: Literal["none", "heldout", "all"] = "none"
    build: BuildSettings
    train: TrainSettings
    evaluate: EvaluateSettings

    @model_validator(mode="after")
    def _something_to_score(self) -> Self:
        if self.score_milestones == "heldout" and not self.build.validation_docs:
            raise UsageError("score_milestones: `heldout` needs some build.validation_docs.")
        return self

    @property
    def at_milestones(self) -> EvaluateSettings | None:
        """What the adapters kept on the way are scored on, beside the held-out documents."""
        if self.score_milestones == "heldout":
            shared = self.evaluate.model_dump(include={"dtype", "four_bit", "device"})
            return EvaluateSettings(tasks=("none",), **shared)
        return self.evaluate if self.score_milestones == "all" else None


def load_recipe(
    name: str, *, model: str | None = None, source: str | None = None, mmlu: str | None = None
) -> Recipe:
    """A packaged recipe or a YAML file, with the command line's choices on top."""
    sections = ("build", "train", "evaluate")
    path, values = read(name, PACKAGED, sections)
    build, train, evaluate = (values[section] for section in sections)
    if "tokenizer" in build:
        raise UsageError(
            f"{name}: build.tokenizer: A recipe uses its model's tokenizer. Remove the key."
        )
    if "seed" in train:
        raise UsageError(f"{name}: train.seed: List the seeds at the top, as `seeds: [0, 1, 2]`.")

    for holder, key in ((values, "model"), (build, "source"), (evaluate, "mmlu")):
        if key in holder:
            holder[key] = beside(path, holder[key])
    if tasks := evaluate.get("tasks"):
        names = tasks.split(",") if isinstance(tasks, str) else tasks
        evaluate["tasks"] = (
            [beside(path, task) for task in names] if isinstance(names, list) else names
        )
    if model is not None:
        values["model"] = here(model)
    if source is not None:
        build["source"] = here(source)
    if mmlu is not None:
        evaluate["mmlu"] = here(mmlu)
        evaluate.pop("label", None)  # It named the recipe's own questions.
    build["tokenizer"] = str(values.get("model"))
    return Recipe.parse(values, where=name)
