"""Reading what a test's experiment has left."""

import json
import re


def results(out):
    """Return an experiment's report.json, without the path of its folder."""
    return json.loads((out / "report" / "report.json").read_text().replace(str(out), "OUT"))


def methods(out):
    """Return an experiment's methods, without the way from its folder to the format's file."""
    files = sorted((out / "report" / "latex").glob("methods*.tex"))
    assert files
    return [re.sub(r"\S+/mine\.py", "mine.py", file.read_text()) for file in files]


def record(out, job):
    path = out / "jobs" / f"{job}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def states(cli, out):
    return dict(re.findall(r"^([a-z]\S+) +([a-z]+) ", cli("status", out).out, re.M))


def stamps(out):
    """Return when each file of an experiment's datasets, runs and scores was written."""
    files = (file for part in ("dataset*", "runs", "scores") for file in out.glob(f"{part}/**/*"))
    return {file: file.stat().st_mtime_ns for file in files if file.is_file()}


def logged_steps(run):
    lines = (
        (run / "metrics.jsonl").read_text().splitlines() if (run / "metrics.jsonl").exists() else []
    )
    return max(0, len(lines) - 1)
