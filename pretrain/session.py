"""A training run from its latest checkpoint to its end: what is logged and saved, and when.

Any model and optimiser will do, so a model trained from scratch needs no other loop.
"""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NoReturn

import torch

from numerologic_core.artifacts.run import MILESTONES, RunManifest
from numerologic_core.console import Progress, no_progress, progress
from numerologic_core.errors import RunError, StoppedError, UsageError
from numerologic_core.modeling import heldout
from numerologic_core.modeling.devices import without_cudnn_attention
from numerologic_core.modeling.grammar import has_grammar
from numerologic_core.options import option
from numerologic_core.processes import ProcessGroup
from numerologic_core.tokenization.codec import Codec
from pretrain.checkpoints import Saver
from pretrain.log import Record, open_log
from pretrain.loop import Step, fit
from pretrain.model.kernels import reusing_memory
from pretrain.objective import Objective
from pretrain.repair import SPARE, RunRepair
from pretrain.schedule import Schedule
from pretrain.settings import TrainSettings


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turn SIGTERM and Ctrl-C into an event. A second Ctrl-C interrupts at once."""
    asked = threading.Event()

    def handle(number: int, _: object) -> None:
        if number == signal.SIGINT and asked.is_set():
            raise KeyboardInterrupt
        asked.set()

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                stack.callback(signal.signal, number, signal.signal(number, handle))
        yield asked


def _are_finite(*values: float) -> bool:
    return all(map(math.isfinite, values))


@dataclass
class Session:
    """Trains one run. `manifest` describes the run before its first step, and then follows it."""

    saver: Saver
    objective: Objective
    optimizer: torch.optim.Optimizer
    codec: Codec
    schedule: Schedule
    settings: TrainSettings
    group: ProcessGroup
    manifest: RunManifest

    def __post_init__(self) -> None:
        self.run, self.placement = self.saver.output.folder.path, self.objective.placement
        texts = self.schedule.dataset.validation_texts()[: self.settings.heldout_docs]
        # One window of each, so that a long document cannot hold up the run.
        self._heldout_texts = [next(heldout.windows(text), "") for text in texts]
        self._log: Callable[[Record], None] = lambda record: None
        self._advance: Progress = no_progress
        self._saved_at = time.monotonic()

    def train(self) -> None:
        """Train to the end, or raise `RunError` with a checkpoint left to continue from.

        The repair of a run trains only as far as the last step whose weights were lost.
        """
        self._resume()
        repair = self.saver.output.repair
        if not isinstance(repair, RunRepair):
            self._train_until(self.schedule.steps, self.settings.report_to)
            return
        if self.manifest.steps < repair.steps:
            self._train_until(repair.steps, report_to=())
        if self.group.is_main_process and not self.manifest.final:
            self.saver.keep(SPARE, self.manifest)

    def _train_until(self, steps: int, report_to: Sequence[str]) -> None:
        done = self.manifest.steps
        with ExitStack() as stack:
            stop = stack.enter_context(_stop_requests())
            self.group.wait()
            if self.group.is_main_process:
                self.saver.discard_after(done)
                self._log = stack.enter_context(open_log(self.run, done, report_to))
                label = f"Training {self.schedule.arm}, {steps:,} steps"
                self._advance = stack.enter_context(progress(label, steps, done=done))
            if not done:
                self._record({"step": 0, "tokens": 0, **self._heldout()})
            stack.enter_context(reusing_memory(self.placement.device))
            size = self.settings.micro_batch_tokens
            for step in fit(self.objective, self.optimizer, self.schedule, self.group, size, done):
                if not self._after(step, stop) or step.number == steps:
                    break
            self.group.wait()
        if self.manifest.steps < steps:
            raise StoppedError(
                f"Stopped on request after step {self.manifest.steps:,} of {steps:,}, which is "
                "saved. Repeat the command to continue."
            )

    def _resume(self) -> None:
        saved = self.saver.resume(self.optimizer)
        if saved is None:
            return
        # The plan cannot hold what `auto` comes to, or a finished run would be tied to a machine.
        if (begun := saved.training["dtype"]) != self.placement.dtype_name:
            raise UsageError(
                f"{self.run} was trained in {begun} so far, and would now go on in "
                f"{self.placement.dtype_name}. Give {option('dtype', begun)}, or give "
                f"{option('out')} a new folder."
            )
        self.group.note(f"Continuing {self.run} after step {saved.steps:,}.")
        if saved.provenance:
            saved.provenance = saved.provenance.on("train", self.placement.hardware())
        self.manifest = saved

    def _heldout(self) -> Record:
        model = self.objective.model.eval()
        with self.placement.autocast(), without_cudnn_attention():
            scores = heldout.score_documents(model, self.codec, self._heldout_texts)
        means = heldout.summarise(scores)
        if scores and has_grammar(self.codec):
            means |= heldout.summarise_normalized(scores)
        return {f"heldout_{name}": value for name, value in means.items()}

    def _record(self, record: Record) -> None:
        self._log(record)
        self.manifest.metrics.update(record)

    def _after(self, step: Step, stop: threading.Event) -> bool:
        """Log a step, save what is due, and say whether to go on."""
        if not _are_finite(step.loss, step.number_loss or 0, step.grad_norm):
            self._diverged(step)
        manifest = self.manifest
        manifest.steps, manifest.tokens = step.number, manifest.tokens + step.tokens
        manifest.final = step.number == self.schedule.steps
        milestone = self.schedule.milestones.get(step.number)
        scores = self._heldout() if milestone or manifest.final else {}
        stopping = self.group.any_rank(stop.is_set())
        unsaved_seconds = time.monotonic() - self._saved_at
        due = self.group.any_rank(unsaved_seconds >= self.settings.checkpoint_seconds)
        saving = bool(milestone) or manifest.final or stopping or due
        if saving and not (self.saver.weights_are_finite() and _are_finite(*scores.values())):
            self._diverged(step)
        metrics = {"loss": step.loss, "grad_norm": step.grad_norm, "lr": step.lr}
        if step.number_loss is not None:
            metrics["number_loss"] = step.number_loss
        metrics["tokens_per_second"] = round(step.tokens / step.seconds, 1)
        self._record({"step": step.number, "tokens": manifest.tokens, **metrics, **scores})
        if saving:
            if self.group.is_main_process:
                self._save(milestone)
            self._saved_at = time.monotonic()
        self._advance(step.number, f"loss {step.loss:.3f}")
        return not stopping

    def _save(self, milestone: int | None) -> None:
        # The milestone comes first: a run that resumes from this step will not reach it again.
        if milestone:
            self.saver.milestone(milestone, self.manifest)
        if self.manifest.final:
            parts = [f"{MILESTONES}/{tokens}" for tokens in self.schedule.milestones.values()]
            self.saver.finish(self.manifest, parts=parts)
        else:
            self.saver.checkpoint(self.manifest, self.optimizer)

    def _diverged(self, step: Step) -> NoReturn:
        kept = self.saver.checkpoints()
        good = f"The last good checkpoint is {kept[-1]}" if kept else "No checkpoint was due yet"
        remedy = f"a lower {option('lr')} or {option('marker_lr')}"
        if self.objective.term:
            remedy += f" or {option('loss_weight')}"
        if self.placement.dtype == torch.float16:
            remedy += f", or with {option('dtype', 'float32')}, since float16 overflows sooner"
        raise RunError(
            f"The loss is no longer finite at step {step.number:,}. {good}. "
            f"Train again in a new folder, with {remedy}."
        )
