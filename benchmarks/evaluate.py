"""`evaluate` beside stock lm-eval at its best batch size, on the same MMLU questions.

    python benchmarks/evaluate.py --mmlu PATH [--model NAME] [--every 8] [--limit 12] [--shots 0]

Each side loads the model, builds lm-eval's `mmlu` task and scores it, in float32; imports are
outside the clock. Exits 1 if the ratio is under 1.3 or a log-likelihood differs by over 1e-3.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from lm_eval.models.huggingface import HFLM

from evaluation.scores import QUESTIONS
from evaluation.scoring import harness, mmlu
from evaluation.scoring.evaluate import evaluate
from evaluation.scoring.questions import load_questions
from evaluation.settings import EvaluateSettings
from numerologic_core.modeling.devices import choose_placement
from numerologic_core.modeling.loading import load_model

TARGET, TOLERANCE = 1.3, 1e-3
Scores = dict[tuple[str, int], list[float]]


def write_sample(settings: EvaluateSettings, every: int, folder: Path) -> None:
    """Every few subjects with many questions each, as a whole run shares its subject lines."""
    questions = load_questions(settings)
    assert questions
    for subject in list(questions.test)[::every]:
        (folder / subject).mkdir(parents=True)
        for split, rows in (("test", questions.test), ("dev", questions.dev)):
            if rows[subject]:
                table = pa.Table.from_pylist([asdict(row) for row in rows[subject]])
                pq.write_table(table, folder / subject / f"{split}-00000-of-00001.parquet")


def ours(model: str, settings: EvaluateSettings) -> Scores:
    with tempfile.TemporaryDirectory() as out:
        evaluate(model, out, settings)
        rows = pq.read_table(Path(out, QUESTIONS)).to_pylist()
    return {(row["subject"], row["index"]): row["logprobs"] for row in rows}


def stock(model: str, settings: EvaluateSettings, batch_size: int) -> Scores:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    lm = HFLM(model, dtype="float32", device=device, batch_size=batch_size)
    lm.loglikelihood = partial(lm.loglikelihood, disable_tqdm=True)
    questions = load_questions(settings)
    assert questions
    # The stock side, too, is spared indexing all of lm-eval's tasks and describing the machine.
    samples = harness.run(lm, mmlu.load_tasks(questions), None)["samples"]
    return {
        (sample["doc"]["subject"], sample["doc_id"]): [row[0] for row in sample["filtered_resps"]]
        for subject in samples.values()
        for sample in subject
    }


def timed(name: str, work: Callable[[], Scores]) -> tuple[float, Scores]:
    began = time.perf_counter()
    scores = work()
    seconds = time.perf_counter() - began
    print(f"{name:<26}{seconds:7.1f} s{len(scores) / seconds:8.2f} questions/s", flush=True)
    return seconds, scores


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mmlu", required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--every", type=int, default=8, help="take every Nth subject")
    parser.add_argument("--limit", type=int, default=12, help="questions a subject")
    parser.add_argument("--shots", type=int, default=0)
    parser.add_argument("--style", default="letters")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 2, 4, 8, 16])
    args = parser.parse_args()
    common = {"limit": args.limit, "shots": args.shots, "style": args.style, "dtype": "float32"}
    with tempfile.TemporaryDirectory() as sample:
        write_sample(EvaluateSettings(mmlu=args.mmlu, **common), args.every, Path(sample))
        settings = EvaluateSettings(mmlu=sample, label="a sample of MMLU", **common)
        # Neither side should pay for the download, lazy imports or a cold page cache.
        warm = load_model(args.model, choose_placement(dtype="float32")).model
        warm(torch.zeros((1, 64), dtype=torch.long, device=warm.device))
        del warm
        mmlu.load_tasks(load_questions(settings))

        our_seconds, our_scores = timed("numerologic evaluate", partial(ours, args.model, settings))
        peers = [
            timed(f"lm-eval, batch size {size}", partial(stock, args.model, settings, size))
            for size in args.batch_sizes
        ]
    best_seconds, peer_scores = min(peers, key=lambda peer: peer[0])
    ratio = best_seconds / our_seconds
    difference = max(
        abs(mine - theirs)
        for key, logprobs in peer_scores.items()
        for mine, theirs in zip(our_scores[key], logprobs, strict=True)
    )
    print(
        f"{len(our_scores)} questions: {ratio:.2f}× lm-eval's best (target {TARGET}×); "
        f"log-likelihoods differ by at most {difference:.1e} (limit {TOLERANCE:.0e})"
    )
    return int(ratio < TARGET or difference > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
