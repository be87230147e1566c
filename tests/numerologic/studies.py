"""Reading what a test's experiment has left."""

import json


def results(out):
    """Return an experiment's report.json, without the path of its folder."""
    return json.loads((out / "report" / "report.json").read_text().replace(str(out), "OUT"))


def record(out, job):
    path = out / "jobs" / f"{job}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def stamps(out):
    """Return when each file of an experiment's datasets, runs and scores was written."""
    files = (file for part in ("dataset*", "runs", "scores") for file in out.glob(f"{part}/**/*"))
    return {file: file.stat().st_mtime_ns for file in files if file.is_file()}


def logged_steps(run):
    lines = (
        (run / "metrics.jsonl").read_text().splitlines() if (run / "metrics.jsonl").exists() else []
    )
    return max(0, len(lines) - 1)
