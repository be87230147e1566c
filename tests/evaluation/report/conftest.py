import json
from types import SimpleNamespace

import pytest

from evaluation.report.analysis import analyse
from evaluation.report.checks import check_comparable
from evaluation.report.presenting import narrative
from evaluation.report.reading import inputs
from evaluation.report.study import assign_roles


@pytest.fixture
def findings():
    """What a report on these paths finds, without the seconds that drawing it takes."""

    def find(*paths, categories="lm-eval", primary=None, **choices):
        study = assign_roles(inputs.read_all(paths), **choices)
        check_comparable(study)
        results = analyse(study, categories, primary)
        narrative.describe(results, study)
        return results

    return find


@pytest.fixture
def run_report(cli, tmp_path):
    """Run the command. Gives its output, its folder and its report.json."""

    def run(*args):
        out = tmp_path / "report"
        printed = cli("report", *args, "--out", out).out
        data = json.loads((out / "report.json").read_text(encoding="utf-8"))
        return SimpleNamespace(printed=printed, prose=" ".join(printed.split()), out=out, data=data)

    return run
