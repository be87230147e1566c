"""The analyses in their order, each saved as it finishes, so that a probe resumes."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from evaluation.probe import results as stored
from evaluation.probe.measuring import behaviour, clock, operand, places
from evaluation.probe.measuring.components import measure_components
from evaluation.probe.measuring.hooked_model import SHAPES, HookedModel, Progress
from evaluation.probe.measuring.neurons import measure_neurons
from evaluation.probe.measuring.pairs import draw_pairs, solved
from evaluation.probe.measuring.prompts import Task, other_tasks, sums
from evaluation.probe.measuring.representation import represent
from evaluation.probe.settings import ProbeSettings
from evaluation.scoring.work import Journal, Unit, digest
from numerologic_core.modeling.devices import Placement
from numerologic_core.modeling.kernels import prepack
from numerologic_core.modeling.loading import Loaded, load_model
from numerologic_core.modeling.models import ModelInfo
from numerologic_core.options import option


class Analyses:
    """Runs the analyses of one model, and gathers what they find in `results`."""

    def __init__(self, loaded: Loaded, settings: ProbeSettings, journal: Journal):
        self._settings, self._journal = settings, journal
        self._hooked = HookedModel(loaded.model, loaded.codec, settings.micro_batch_rows)
        self._info = loaded.info
        self.results = stored.Results(model=loaded.info)

    def _saved(self, label: str, compute: Callable[..., Any], *given: Any) -> Any:
        """Return an analysis of the model as JSON data, which an earlier attempt may have saved."""

        def work(on_progress: Progress) -> Any:
            return to_jsonable_python(
                compute(self._hooked, *given, on_progress), inf_nan_mode="constants"
            )

        return self._journal.run(label, [Unit(digest(json.dumps(label).encode()), 1, work)])[0]

    def of_sums(self, prompts: Sequence[str]) -> None:
        """Run the analyses of addition. Behaviour comes first, and chooses the rest's prompt."""
        results, asked = self.results, self._settings.analyses
        task, written = self._behaviour(prompts) if "behaviour" in asked else (sums(prompts[0]), [])
        results.prompt = task.prompt if asked else None
        if "representation" in asked:
            part = stored.Representation(
                **self._saved("Fitting the helix", represent, task.preamble)
            )
            results.representation, results.periods = part, part.peaks
        if "causes" in asked:
            results.causes = self._causes(task, written)

    def _behaviour(self, prompts: Sequence[str]) -> tuple[Task, behaviour.Written]:
        codec, tasks = self._hooked.codec, [*map(sums, prompts)]
        written = [self._saved(f"Asking {task.prompt!r}", behaviour.write, task) for task in tasks]
        scores = [behaviour.accuracy_of(codec, *item) for item in zip(tasks, written, strict=True)]
        best = max(range(len(tasks)), key=lambda index: scores[index].right)
        can_add = scores[best].right >= behaviour.ENOUGH * scores[best].n
        self.results.behaviour = stored.Behaviour(
            prompts=scores, one_token=behaviour.is_one_token(codec), can_add=can_add
        )
        chosen = best if can_add else 0  # Among failures, the best is a matter of luck.
        return tasks[chosen], written[chosen]

    def _skip(self, reason: str) -> None:
        self.results.notes.append(f"The causal analyses were skipped: {reason}.")

    def _causes(self, task: Task, written: behaviour.Written) -> stored.Causes | None:
        hooked, count, seed = self._hooked, self._settings.pairs, self._settings.seed
        if not (self.results.behaviour and self.results.behaviour.can_add):
            self._skip(
                f"they need a model that gets {behaviour.ENOUGH:.0%} of the sums right. If it "
                f"knows another wording, give that as {option('prompt')}"
            )
            return None
        if not hooked.known:
            kind = hooked.model.config.model_type
            self._skip(f"they know the shapes {', '.join(SHAPES)}, and this one is {kind}")
            return None
        pool = solved(hooked, task, written)
        pairs, part = draw_pairs(pool, count, seed), self._saved
        if len(pairs) < 2:
            self._skip("no two prompts' tokens differ in the first operand alone")
            return None
        return stored.Causes(
            operand=part("Patching the operand", operand.patch, task, pairs),
            ablation=part("Ablating the helix", operand.ablate, task, pairs),
            last_token=part("Patching the last token", clock.patch, task, pairs, seed),
            components=part("Patching MLPs and heads", measure_components, task, pairs, seed),
            neurons=part("Ranking neurons", measure_neurons, task, pairs, pool, seed),
            tasks=[
                part(f"Trying {other.name}", operand.other_task, other, count, seed)
                for other in other_tasks(task.preamble)
            ],
        )

    def of_places(
        self, numbers: Sequence[places.Number], baseline: ModelInfo | None, placement: Placement
    ) -> None:
        """Read place values from the model, and from the baseline if there is one."""

        def compute(hooked: HookedModel, on_progress: Progress) -> stored.Places:
            share, names = 0.5 if baseline else 1, _names(self._info, baseline)
            probed = places.digit_states(
                hooked, numbers, self._info.context, lambda done: on_progress(share * done)
            )
            states = {names[0]: probed}
            if baseline:
                hooked.model.cpu()  # Nothing needs it again, and a GPU may not hold both.
                loaded = load_model(baseline.name, placement)
                prepack(loaded.model)
                other = HookedModel(loaded.model, loaded.codec, hooked.micro_batch)
                states[names[1]] = places.digit_states(
                    other, numbers, baseline.context, lambda done: on_progress(share * (1 + done))
                )
            return places.read_places(numbers, states)

        self.results.places = stored.Places(**self._saved("Reading place values", compute))
        self.results.baseline = baseline


def _names(model: ModelInfo, baseline: ModelInfo | None) -> list[str]:
    """Name the model and its baseline in the first way that tells them apart."""
    both = [model, baseline] if baseline else [model]
    ways = [[info.format for info in both], [Path(info.name).name for info in both]]
    return next((way for way in ways if len(set(way)) == len(both)), ["model", "baseline"])
