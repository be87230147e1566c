"""Answers with chosen accuracies, in place of those of trained models."""

import zlib

import numpy as np
import pyarrow as pa

from evaluation.problems.answers import Answers
from evaluation.problems.arithmetic.analysis import Run
from evaluation.scores import Scored
from numerologic_core.problems.goat.examples import CUE

FAULTS = ("copy", "split", "product", "sum", "subtraction", "quotient", "unfinished", "surplus")


def runs(shares, *, seeds=(0, 1), n=400, seen=(), shots=None, format="plain", curve=False):
    """A run for each seed that gets about `shares[task]` right. With `shots`, they are Goat's.

    A task is equally hard for every arm, so an arm with a higher share loses no problem.
    """

    def answers(seed, steps):
        rows = []
        for task, share in shares.items():
            size = n[task] if isinstance(n, dict) else n
            noise = np.random.default_rng([zlib.crc32(task.encode()), seed or 0]).random(size)
            for index in range(size):
                correct = bool((index + 4 * noise[index]) / (size + 4) < share * steps / 10)
                row = {"task": task, "length": "", "seen": task in seen, "extra": False}
                row |= {"correct": correct, "counted": 0, "wrong_counts": 0}
                if shots is None:
                    row["length"] = f"{1 + index % 2} and 3"
                else:
                    row["prompt"] = f"1 + 1{CUE}" * (shots + 1)
                    row["digit_match"] = 0.5 + correct / 2
                    row["fault"] = "" if correct else FAULTS[index % len(FAULTS)]
                rows.append(row)
        model = Scored(name="m", base_model="m", format=format, trained=seed is not None, seed=seed)
        model.steps, model.tokens = steps, 1000 * steps
        return Answers(model, pa.Table.from_pylist(rows), f"{shares} {seed} {steps}")

    return [Run(answers(seed, 10), [answers(seed, 5)] if curve else []) for seed in seeds]
