"""What a number loss adds to the time of a training step, and how fast digits are found.

    python benchmarks/train_losses.py DATASET [--model NAME] [--arm numerologic]

The losses take turns on one model and the same rows. The times are this process's CPU time, so
that other work on the machine counts for less.
"""

import argparse
import statistics
import time

from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.console import print_table
from numerologic_core.formats import get_format
from numerologic_core.modeling.devices import choose_placement
from numerologic_core.processes import ProcessGroup
from numerologic_core.tokenization.tokenizer import make_codec
from pretrain.loop import fit
from pretrain.losses import CROSS_ENTROPY, LOSSES
from pretrain.losses.term import NumberTerm
from pretrain.model.kernels import reusing_memory
from pretrain.model.preparing import prepare_model
from pretrain.objective import Objective
from pretrain.plan import check_model, dataset_tokenizer
from pretrain.schedule import make_schedule
from pretrain.settings import TrainSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--arm", default="numerologic")
    parser.add_argument("--batch-tokens", type=int, default=512)
    parser.add_argument("--steps", type=int, default=7, help="the first is a warm-up, not timed")
    options = parser.parse_args()
    settings, group = TrainSettings(batch_tokens=options.batch_tokens), ProcessGroup()
    schedule = make_schedule(Dataset(options.dataset), options.arm, settings)
    tokenizer, placement = dataset_tokenizer(schedule), choose_placement("cpu")
    codec = make_codec(tokenizer, get_format(schedule.arm))
    info = check_model(options.model, settings, schedule.seq_len)
    model, optimizer = prepare_model(info, codec, tokenizer, settings, placement, group)
    terms = {name: NumberTerm(loss, None, codec, tokenizer) for name, loss in LOSSES.items()}
    runs = {
        name: fit(Objective(model, placement, term), optimizer, schedule, group, 2048)
        for name, term in {CROSS_ENTROPY: None, **terms}.items()
    }
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    with reusing_memory(placement.device):
        for _ in range(options.steps):
            for name, steps in runs.items():
                began = time.process_time()
                next(steps)
                seconds[name].append(time.process_time() - began)
    rows = []
    for name, times in seconds.items():
        ratios = [a / b for a, b in zip(times[1:], seconds[CROSS_ENTROPY][1:], strict=True)]
        spread = f"{statistics.median(ratios):.3f} ({min(ratios):.2f} to {max(ratios):.2f})"
        rows.append([name, f"{statistics.median(times[1:]):.2f}", spread])

    finder = NumberTerm(LOSSES["ntl"], None, codec, tokenizer).finder
    ids = next(iter(schedule.dataset.chunks(schedule.arm))).input_ids
    began = time.process_time()
    finder.find(ids)
    rate = ids.size / (time.process_time() - began)
    title = f"{options.model}, {schedule.arm}. Digits are found in {rate:,.0f} new tokens/s"
    print_table(title, ["Loss", "Seconds per step", "Against cross-entropy"], rows)


if __name__ == "__main__":
    main()
