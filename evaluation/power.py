"""The chance that an experiment finds a given gain, worked out before it is run.

It is the power of the report's own test. docs/statistics.md gives the model of the answers, and
compares this calculation with a simulation of single questions.
"""

import bisect
import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from evaluation.pilot import Pilot, read_pilot
from evaluation.power_settings import PowerSettings
from evaluation.rendering.cells import plural
from evaluation.seed_noise import Array, SeedNoise, Spread, z_value
from evaluation.statistics import ALPHA, POWER, effective_items, mcnemar_power
from numerologic_core.options import option

MOST_SEEDS = 50  # The search for the seeds that a design needs ends here.
_DRAWS = 4000
_TOLERATED_FALSE_ALARMS = 1.2  # As a multiple of the test's level.


@dataclass(frozen=True)
class Forecast:
    """What an experiment can be expected to find.

    Attributes:
        power: The chance that the primary result is a significant gain, from 0 to 1.
        detectable: The gain that is found 80% of the time, in points. None if no gain is.
        seeds_needed: The fewest seeds with 80% power. None if `MOST_SEEDS` are too few.
        assumptions: Sentences that say what was assumed, and what a pilot measured.
        warning: What is wrong with the design and what would help, or None.
    """

    power: float
    detectable: float | None
    seeds_needed: int | None
    assumptions: str
    warning: str | None


@dataclass(frozen=True)
class Design:
    """An experiment's size and noise. Gains and noise are shares: one point is 0.01."""

    questions: int
    seeds: int
    gain: float
    flips: float
    seed_sd: float
    systematic: float = 0.0  # The share of the flips that are the same in every seed.
    trained_arms: int = 2  # With 1, the baseline is the base model, which has a single run.
    alpha: float = ALPHA

    def power(self) -> float:
        """Return the chance of a significant gain. Equal designs give equal figures."""
        design = replace(self, flips=max(self.flips, self.gain))  # Every gain is a flip.
        return design._mcnemar_power() if self.seeds == 1 else design._power_with_seeds()

    def false_alarms(self) -> float:
        """Return the chance of a significant difference, either way, where there is none."""
        return 2 * replace(self, gain=0).power()

    def keeps_its_level(self) -> bool:
        """Say whether false alarms are about as rare as the test claims."""
        return self.seeds > 1 or self.false_alarms() <= _TOLERATED_FALSE_ALARMS * self.alpha

    def detectable(self) -> float | None:
        """Return the gain that is found with POWER, or None if even the largest is not."""

        def shortfall(log_gain: float) -> float:
            return replace(self, gain=math.exp(log_gain)).power() - POWER

        if shortfall(0) < 0:
            return None
        least = math.log(0.1 / (self.questions * self.seeds))
        return math.exp(optimize.brentq(shortfall, least, 0, xtol=1e-3))

    def seeds_needed(self) -> int | None:
        """Return the fewest seeds that reach POWER without extra false alarms."""

        def suffices(seeds: int) -> bool:
            design = replace(self, seeds=seeds)
            return design.power() >= POWER and design.keeps_its_level()

        if suffices(1):  # One seed has a test of its own, which can have more power than two.
            return 1
        seeds = bisect.bisect_left(range(MOST_SEEDS + 1), True, lo=2, key=suffices)
        return seeds if seeds <= MOST_SEEDS else None

    def _mcnemar_power(self) -> float:
        quantiles = (np.arange(_DRAWS) + 0.5) / _DRAWS
        seed_effects = self.seed_sd * math.sqrt(self.trained_arms) * special.ndtri(quantiles)
        share_lost = np.clip((1 - (self.gain + seed_effects) / self.flips) / 2, 0, 1)
        flips = np.random.default_rng(0).binomial(self.questions, self.flips, _DRAWS)
        return float(mcnemar_power(flips, share_lost, self.alpha).mean())

    def _power_with_seeds(self) -> float:
        """Draw experiments' counts of questions and spreads of runs, and test each of them."""
        n, seeds = self.questions, self.seeds
        # A question is the same in both arms, or flips in every seed, or is unsettled: each run
        # then answers it anew. An arm's chance on those is a half, plus or minus half of `lead`.
        by_chance = min(self.flips * (1 - self.systematic), 1 - self.flips)
        lean = self.gain / self.flips  # How far the flips lean towards gains, from 0 to 1.
        lead = lean / (1 + math.sqrt(1 - lean**2))
        always = self.flips - by_chance
        shares = [always * (1 + lean) / 2, always * (1 - lean) / 2, 2 * by_chance / (1 + lead**2)]
        counts = np.random.default_rng(0).multinomial(n, [*shares, max(1 - sum(shares), 0)], _DRAWS)
        gained, lost, unsettled, _ = counts.T / n

        gain = gained - lost + unsettled * lead
        flips = gained + lost + unsettled * (1 + lead**2) / 2
        one_run = unsettled * (1 - lead**2) / 4  # The variance of an answer, over all questions.
        # That of the mean over runs in each trained arm, and of the base model's only run.
        averaged = one_run * (self.trained_arms / seeds + 2 - self.trained_arms)
        effective = effective_items(
            n, seeds, flips - gain**2, gained + lost + unsettled * lead**2 + averaged - gain**2
        )
        noise = self._draw_seed_noise(one_run / (n * seeds))
        needed = noise.widen(lambda alpha: z_value(alpha) * np.sqrt(flips / effective), self.alpha)
        error = np.sqrt(averaged / n + self.trained_arms * self.seed_sd**2 / seeds)
        return float(special.ndtr((gain - needed) / np.maximum(error, 1e-12)).mean())

    def _draw_seed_noise(self, item_by_item: Array) -> SeedNoise:
        """Draw what a report would measure, given an arm's item-by-item variance."""
        variance = item_by_item + self.seed_sd**2 / self.seeds
        totals = np.random.default_rng(1).normal(size=(self.seeds, self.trained_arms, _DRAWS))

        def spread(runs: Array) -> Spread:
            return Spread(variance * runs.var(axis=0, ddof=1), self.seeds - 1)

        arms = [spread(totals[:, arm]) for arm in range(self.trained_arms)]
        paired = spread(totals[:, 0] - totals[:, 1]) if self.trained_arms == 2 else None
        return SeedNoise(self.trained_arms * item_by_item, arms, paired)


def forecast(
    settings: PowerSettings, *, questions: int, seeds: int, arms: int = 2, comparisons: int = 1
) -> Forecast:
    """Work out the chance that the report's primary result finds the gain in `settings`.

    Args:
        settings: The gain to find, and the noise to assume or the pilot that measures it.
        questions: The number of questions that each run answers.
        seeds: The number of runs of each arm.
        arms: The number of trained arms. One is compared with the base model. More than two
            change nothing, since a comparison uses only the runs of its own two arms.
        comparisons: The size of the primary result's Holm family. The others in it are taken to
            have no effect, which is the worst case.
    """
    if min(questions, seeds, arms, comparisons) < 1:
        raise ValueError("A forecast needs at least one question, seed, arm and comparison.")
    design = Design(
        questions=questions,
        seeds=seeds,
        gain=settings.gain / 100,
        flips=settings.flips / 100,
        seed_sd=settings.seed_sd / 100,
        trained_arms=min(arms, 2),
        alpha=ALPHA / comparisons,
    )
    pilot = read_pilot(settings.pilot) if settings.pilot else None
    measured = {}
    if pilot:
        measured = {
            name: value
            for name in ("flips", "systematic", "seed_sd")
            if name not in settings.model_fields_set and (value := getattr(pilot, name)) is not None
        }
        design = replace(design, **measured)
    # With no flip at all, as between two copies of one run, the next question might still flip.
    design = replace(design, flips=design.flips or 1 / questions)
    power, detectable, needed = design.power(), design.detectable(), design.seeds_needed()
    return Forecast(
        power=power,
        detectable=None if detectable is None else 100 * detectable,
        seeds_needed=needed,
        assumptions=_assumptions(design, pilot, set(measured)),
        warning=_warning(design, power, needed),
    )


def _points(share: float) -> str:
    figure = f"{float(f'{100 * share:.3g}'):g}"
    return f"{figure} point" if figure == "1" else f"{figure} points"


def _listed(clauses: list[str]) -> str:
    *first, last = (f"that {clause}" for clause in clauses)
    return f"{', '.join(first)}, and {last}" if first else last


def _assumptions(design: Design, pilot: Pilot | None, measured: set[str]) -> str:
    """Say what was assumed in one sentence, and what the pilot measured in another."""
    clauses = {
        "gain": f"the true gain is {_points(design.gain)}",
        "flips": f"{100 * design.flips:.3g}% of answers flip between two runs",
        "systematic": "no flip recurs in every seed (the best case)",
        "seed_sd": f"seeds add a standard deviation of {_points(design.seed_sd)} to an arm",
    }
    if design.gain > design.flips:
        clauses["flips"] += " (too few for that gain, so as many flip as it needs)"
    assumed = [clause for name, clause in clauses.items() if name not in measured]
    sentence = f"This assumes {_listed(assumed)}."
    if pilot is None:
        return sentence

    if "systematic" in measured:
        clauses["systematic"] = f"{design.systematic:.0%} of the flips recur in every seed"
    if pilot.seed_sd_range:
        low, high = pilot.seed_sd_range
        clauses["seed_sd"] += (
            f" (a rough figure: its 95% interval is {100 * low:.2f} to {100 * high:.2f})"
        )
    arms = " and ".join(f"{plural(runs, 'run')} of {name}" for name, runs in pilot.runs.items())
    sentence += f" The pilot, {arms} on {plural(pilot.questions, 'question')},"
    if measured:
        sentence += f" shows {_listed([clauses[name] for name in clauses if name in measured])}"
    else:
        sentence += " replaces none of those figures"
    if len(pilot.runs) == 1:
        sentence += "; one arm cannot show the further flips between two arms"
    elif pilot.seed_sd is None:
        sentence += "; one seed cannot show how runs vary, nor which flips recur"
    elif min(pilot.runs.values()) == 1:
        sentence += "; an arm with one run cannot show which flips recur"
    return sentence + "."


def _warning(design: Design, power: float, seeds_needed: int | None) -> str | None:
    sentences = []
    if power < POWER:
        # Rounding must not show a design that falls short as one that is enough.
        how_often = f"only {min(power, POWER - 0.01):.0%}" if power >= 0.01 else "less than 1%"
        sentences.append(
            f"With {plural(design.seeds, 'seed')} and {plural(design.questions, 'question')}, "
            f"a true gain of {_points(design.gain)} would be found {how_often} of the time."
        )
    if not design.keeps_its_level():
        sentences.append(
            "One seed leaves seed noise out of the test, so it would call two equally good arms "
            f"different {design.false_alarms():.0%} of the time, and not {100 * design.alpha:.2g}%."
        )
    if not sentences:
        return None
    if seeds_needed is None:
        sentences.append(
            f"Even {MOST_SEEDS} seeds would not reach {POWER:.0%} power. Ask more questions, or "
            f"raise {option('gain', stage='power')} if only a larger gain matters."
        )
    else:
        sentences.append(f"Use {plural(seeds_needed, 'seed')} for {POWER:.0%} power.")
    return " ".join(sentences)
