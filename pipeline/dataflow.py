"""The Dataflow runner, and the checks that come before a job is submitted."""

import hashlib
import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from apache_beam.options.pipeline_options import GoogleCloudOptions, WorkerOptions

from numerologic import console
from numerologic.errors import RunError, UsageError, first_line
from numerologic.storage import Folder, is_url
from pipeline.job import submit
from pipeline.runners import beam_options
from pipeline.settings import Execution
from pipeline.worker import WORK, Job, Task

_IMAGE = re.compile(
    r"(?P<host>[\w-]+(?:\.[\w-]+)+(?::\d+)?|localhost(?::\d+)?)?/?(?P<name>[a-z0-9][a-z0-9._/-]*)"
    r"(?::(?P<tag>\w[\w.-]*))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?"
)
_REQUIRED = {
    "project": (re.compile(r"[a-z][a-z0-9.:-]*[a-z0-9]|[a-z]"), "my-project"),
    "region": (re.compile(r"[a-z]+-[a-z]+\d+"), "us-central1"),
    "sdk_container_image": (_IMAGE, "us-central1-docker.pkg.dev/my-project/images/worker:1"),
}
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.v2+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json"
)


class Dataflow:
    def __init__(self, execution: Execution, folder: Folder, source: str):
        try:
            import google.cloud.dataflow  # noqa: F401
        except ImportError as error:
            raise UsageError(
                "--runner dataflow needs the `gcp` extra: pip install '.[gcp]'."
            ) from error
        self._execution = execution
        self._defaults = [
            # Dataflow refuses a second active job of one name: the lock that a bucket lacks.
            f"--job_name=numerologic-{hashlib.sha256(folder.location.encode()).hexdigest()[:12]}",
            f"--temp_location={folder}/{WORK}/beam",
            "--sdk_location=container",
            # The default is 12 threads a core, for work that waits; each would hold a tokenizer.
            "--number_of_worker_harness_threads=2",
            "--experiments=disable_logging_submission_environment",
            *([f"--max_num_workers={execution.workers}"] if execution.workers else []),
        ]
        options = beam_options(execution, *self._defaults)
        cloud = options.view_as(GoogleCloudOptions)
        given = options.get_all_options()
        for name, (pattern, example) in _REQUIRED.items():
            if not pattern.fullmatch(given[name] or ""):
                problem = f"cannot use --{name}={given[name]}" if given[name] else f"needs --{name}"
                raise UsageError(
                    f"Dataflow {problem}. After `--`, write for example --{name}={example}."
                )
        # A service on this machine stands in for Dataflow, and can read this machine's files.
        if urlsplit(cloud.dataflow_endpoint or "").hostname != "localhost":
            check_locations(folder.location, source)
        for location in {cloud.temp_location, cloud.staging_location} - {None}:
            Folder.at(location).check_reachable()
        _check_image(
            options.view_as(WorkerOptions).sdk_container_image, signed_in=not cloud.no_auth
        )
        self._result: Any = None

    def run(self, job: Job, tasks: Sequence[Task]) -> None:
        from apache_beam.runners.dataflow.dataflow_runner import (
            DataflowRunner,
            DataflowRuntimeException,
        )

        # The runner writes into its options, so each wave gets new ones.
        options = beam_options(self._execution, *self._defaults)
        cloud = options.view_as(GoogleCloudOptions)
        staging = cloud.staging_location or cloud.temp_location
        if not is_url(staging):  # Beam would retry for many minutes, and never make the folder.
            os.makedirs(staging, exist_ok=True)
        try:
            self._result = submit(job, tasks, DataflowRunner(), options)
        except Exception as error:  # The service's refusals come as many types.
            if type(error).__name__ == "DataflowJobAlreadyExistsError":
                raise UsageError(
                    f"The Dataflow job {cloud.job_name} is still building {job.folder}. Wait for "
                    "it or cancel it, then repeat the command."
                ) from error
            raise UsageError(
                f"Dataflow did not take the job {cloud.job_name} in {cloud.project}, "
                f"{cloud.region}: {first_line(error)}"
            ) from error
        console.note(
            "Dataflow job: https://console.cloud.google.com/dataflow/jobs/"
            f"{cloud.region}/{self._result.job_id()}?project={cloud.project}"
        )
        logging.getLogger("apache_beam.runners.dataflow").setLevel(logging.WARNING)
        with suppress(DataflowRuntimeException):  # The runner has logged the workers' errors.
            self._result.wait_until_finish()
        state = self._result.state
        if state != "DONE":
            raise RunError(
                f"The Dataflow job ended as {state}. The same command goes on from there."
            )

    def cancel(self) -> None:
        if self._result is not None and not self._result.is_in_terminal_state():
            self._result.cancel()


def check_locations(out: str, source: str) -> None:
    if not out.startswith("gs://"):
        raise UsageError(f"Dataflow's workers cannot write to {out}. Give --out a gs:// URL.")
    if not is_url(source):
        raise UsageError(f"Dataflow's workers cannot read {source}. Copy it to a bucket.")


def _check_image(image: str, *, signed_in: bool) -> None:
    """Refuse an image that its registry does not have: the workers would wait an hour for it."""
    import requests

    match = _IMAGE.fullmatch(image)
    host = match["host"] if match else None
    if match and host and host.partition(":")[0] == "localhost":
        scheme, session = "http", requests.Session()
    elif match and host and signed_in and re.search(r"(^|\.)(pkg\.dev|gcr\.io)$", host):
        scheme, session = "https", _google_session()
    else:
        console.note(f"Not checking that {image} exists: only Google's registries are asked.")
        return
    url = f"{scheme}://{host}/v2/{match['name']}/manifests/"
    url += match["digest"] or match["tag"] or "latest"
    try:
        status = session.head(url, headers={"Accept": _MANIFEST_TYPES}, timeout=30).status_code
    except requests.RequestException as error:
        raise UsageError(f"Cannot reach the registry of {image}: {first_line(error)}") from error
    if status == 404:
        raise UsageError(
            f"There is no image {image}. Build and push docker/worker.Dockerfile first."
        )
    if status != 200:
        console.note(f"Could not check that {image} exists: its registry answered {status}.")


def _google_session() -> Any:
    import google.auth
    from google.auth.transport.requests import AuthorizedSession

    try:
        credentials, _ = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
    except google.auth.exceptions.GoogleAuthError as error:
        raise UsageError(
            "Found no Google credentials. Run `gcloud auth application-default login`."
        ) from error
    return AuthorizedSession(credentials)
