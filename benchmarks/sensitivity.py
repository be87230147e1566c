"""How sharply each measure tells two models apart: its paired z, and the n for 80% power.

    python -m benchmarks.sensitivity REPORT...

Each report folder compares the same two models. docs/measures.md gives the commands that make them.
"""

import argparse
import json
import math
from collections.abc import Iterator
from pathlib import Path
from statistics import NormalDist

from evaluation.measures import MEASURES
from evaluation.statistics import ALPHA, POWER

_Z_OF_INTERVAL = NormalDist().inv_cdf(1 - ALPHA / 2)
_Z_NEEDED = _Z_OF_INTERVAL + NormalDist().inv_cdf(POWER)


def rows(report: Path) -> Iterator[list[str]]:
    """Yield a table's cells for each measure of a report. A z above 0 favours the second model."""
    results = json.loads((report / "report.json").read_text("utf-8"))
    is_cloze = bool(results["questions"]) and results["questions"]["style"] == "cloze"
    for measure in MEASURES.values():
        row = (results.get(measure.table) or {}).get(measure.row)
        # A base model has no grammar, and with cloze alone the letters' keys repeat the cloze ones.
        if not row or measure.normalized or (is_cloze and measure.source == "questions"):
            continue
        compared = row["differences"][0]
        error = (compared["high"] - compared["low"]) / (2 * _Z_OF_INTERVAL)
        z = compared["difference"] / error * (1 if measure.higher_is_better else -1)
        needed = f"{math.ceil(compared['n'] * (_Z_NEEDED / z) ** 2):,}" if z > 0 else "never"
        scores = [f"{row['scores'][compared[side]]:.3f}" for side in ("baseline", "model")]
        yield [f"`{measure.key}`", f"{compared['n']:,}", *scores, f"{z:.1f}", needed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path)
    print("| Measure | n | Baseline | Model | Paired z | n for 80% power |")
    print("|---|--:|--:|--:|--:|--:|")
    for report in parser.parse_args().reports:
        for cells in rows(report):
            print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
