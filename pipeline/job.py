"""The Beam job: `Create(tasks) → ParDo(build)`.

It is one straight chain, and neither text nor tokens pass through Beam: on Dask, side inputs can
give wrong results and only the last branch runs.
"""

from collections.abc import Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from pipeline.worker import Job, Task, run_task


class BuildShards(beam.DoFn):
    def __init__(self, job: str):
        self._job = job

    def process(self, task: str) -> None:
        run_task(Job.model_validate_json(self._job), Task.model_validate_json(task))


def submit(job: Job, tasks: Sequence[Task], runner: Any, options: PipelineOptions) -> Any:
    """Start the job and give its `PipelineResult`."""
    pipeline = beam.Pipeline(runner=runner, options=options)
    # `Create` reshuffles, which is what lets a runner spread the tasks over its workers.
    created = pipeline | "Tasks" >> beam.Create([task.model_dump_json() for task in tasks])
    _ = created | "Build shards" >> beam.ParDo(BuildShards(job.model_dump_json()))
    return pipeline.run()
