"""The Dataflow runner: it submits a job or attaches to one, and follows it to its end."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from functools import partial

from apache_beam.options.pipeline_options import GoogleCloudOptions
from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner
from google.cloud.dataflow import JobMessageImportance, JobState

from numerologic_core import console
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import RunError, UsageError, first_line
from pipeline.job.beam import Runner, beam_options, failure_cause, submit
from pipeline.job.dataflow import checks, worker_image
from pipeline.job.dataflow.service import SERVICE_ERRORS, DataflowService, google_credentials
from pipeline.job.worker import Job
from pipeline.settings import Execution
from pipeline.writing.finalize import WORK

POLL_SECONDS = 10.0
_ENDED = {
    JobState.JOB_STATE_DONE,
    JobState.JOB_STATE_FAILED,
    JobState.JOB_STATE_CANCELLED,
    JobState.JOB_STATE_UPDATED,
    JobState.JOB_STATE_DRAINED,
}


class Dataflow(Runner):
    """Runs the job on Google Cloud, where it outlives the launcher."""

    def __init__(self, execution: Execution, folder: Folder, sources: Sequence[str]):
        defaults = [
            # Dataflow refuses a second active job of one name: the lock that a bucket lacks.
            f"--job_name=numerologic-{hashlib.sha256(folder.location.encode()).hexdigest()[:12]}",
            f"--temp_location={folder}/{WORK}/beam",
            "--sdk_location=container",
            "--experiments=disable_logging_submission_environment",
        ]
        if execution.workers:
            defaults.append(f"--max_num_workers={execution.workers}")
        # Beam's runner writes into its options, so each job gets new ones.
        self._new_options = partial(beam_options, execution, *defaults)
        options = self._new_options()
        self._cloud = options.view_as(GoogleCloudOptions)

        checks.check_options(options)
        checks.check_locations(self._cloud, folder)
        for source in sources:
            checks.check_source(source)
        credentials = google_credentials(self._cloud)
        worker_image.check_image(options.get_all_options()["sdk_container_image"], credentials)

        self._service = DataflowService(self._cloud, credentials)
        self._job_id: str | None = None  # The job that is being followed.
        self._cancelled = threading.Event()

    def attach(self) -> Callable[[], None] | None:
        try:
            active = self._service.find_active(self._cloud.job_name)
        except SERVICE_ERRORS as error:
            raise UsageError(
                f"Cannot list the Dataflow jobs of {self._cloud.project} in {self._cloud.region}: "
                f"{first_line(error)}"
            ) from error
        if active is None:
            return None
        console.note(f"Attaching to the Dataflow job that is still running: {self._url(active.id)}")
        # After Ctrl-C a job takes minutes to stop, and its end is then no reason to give up.
        if active.current_state == JobState.JOB_STATE_CANCELLING:
            return partial(self._follow, active.id, JobState.JOB_STATE_CANCELLED)
        return partial(self._follow, active.id)

    def run(self, job: Job, task_ids: Sequence[str]) -> None:
        try:
            job_id = submit(job, task_ids, DataflowRunner(), self._new_options()).job_id()
        except Exception as error:  # The service's refusals come as many types.
            raise UsageError(
                f"Dataflow did not take the job {self._cloud.job_name} in {self._cloud.project}, "
                f"{self._cloud.region}: {first_line(error).partition('. If you want')[0]}. If a "
                "job of that name is running, repeat the command to attach to it."
            ) from error
        console.note(f"Dataflow job: {self._url(job_id)}")
        self._follow(job_id)

    def cancel(self) -> None:
        self._cancelled.set()
        job_id = self._job_id
        if job_id is None:
            return
        try:
            self._service.cancel(job_id)
        except SERVICE_ERRORS as error:
            console.note(
                f"Could not cancel the Dataflow job: {first_line(error)}. It may still be "
                f"running. Cancel it at {self._url(job_id)}"
            )

    def _follow(self, job_id: str, expected_end: int = JobState.JOB_STATE_DONE) -> None:
        """Wait for a job to end, and pass on its warnings and errors as they come."""
        self._job_id = job_id
        if self._cancelled.is_set():  # Ctrl-C came while the job was being submitted.
            self.cancel()
            return
        errors = []
        while True:
            state = self._state(job_id)
            for message in self._service.new_warnings(job_id):
                console.note(f"Dataflow: {failure_cause(message.message_text)}")
                if message.message_importance == JobMessageImportance.JOB_MESSAGE_ERROR:
                    errors.append(message.message_text)
            if state in _ENDED:
                break
            if self._cancelled.wait(POLL_SECONDS):
                return
        self._job_id = None
        if state not in (JobState.JOB_STATE_DONE, expected_end):
            raise self._failure(job_id, state, errors)

    def _state(self, job_id: str) -> JobState:
        try:
            return self._service.state(job_id)
        except SERVICE_ERRORS as error:
            raise RunError(
                f"Lost contact with Dataflow: {first_line(error)}. The job goes on, and the same "
                f"command attaches to it again. See {self._url(job_id)}"
            ) from error

    def _failure(self, job_id: str, state: JobState, errors: list[str]) -> RunError:
        # A worker's traceback says more than the service's own "Workflow failed", which follows it.
        reports = [text for text in errors if "Traceback" in text] or errors
        cause = f": {failure_cause(reports[-1])}" if reports else ""
        failure = RunError(
            f"The Dataflow job ended as {state.name.removeprefix('JOB_STATE_')}{cause}. The same "
            f"command goes on from there. The logs are at {self._url(job_id)}"
        )
        if reports:
            failure.add_note(f"Dataflow reported:\n{reports[-1]}")
        return failure

    def _url(self, job_id: str) -> str:
        return (
            "https://console.cloud.google.com/dataflow/jobs/"
            f"{self._cloud.region}/{job_id}?project={self._cloud.project}"
        )
