"""Asking Dataflow about a job, through Google's client.

Beam's own polling gives up on a 429, and cannot follow a job that another process submitted.
"""

import logging

import google.auth
import requests
from apache_beam.options.pipeline_options import GoogleCloudOptions
from google.api_core import exceptions
from google.api_core.retry import Retry, if_exception_type
from google.auth import impersonated_credentials
from google.auth.credentials import AnonymousCredentials, Credentials
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud import dataflow

from numerologic_core import console
from numerologic_core.errors import UsageError, first_line

SERVICE_ERRORS = (exceptions.GoogleAPIError, GoogleAuthError, requests.RequestException)
_TRANSIENT_ERRORS = (
    exceptions.TooManyRequests,
    exceptions.ServerError,
    TransportError,
    requests.RequestException,
)
FIRST_WAIT_SECONDS = 1.0
# A user is waiting for a look-up or a cancellation. A poll must outlast an outage.
_REQUEST_SECONDS, _POLL_PATIENCE_SECONDS = 60, 3600
_log = logging.getLogger(__name__)


def google_credentials(cloud: GoogleCloudOptions) -> Credentials:
    """Return the credentials with which Beam submits a job under these options."""
    if cloud.no_auth:
        return AnonymousCredentials()
    try:
        credentials, _ = google.auth.default(cloud.gcp_oauth_scopes)
    except GoogleAuthError as error:
        raise UsageError(
            "Found no Google credentials. Run `gcloud auth application-default login`."
        ) from error
    if not cloud.impersonate_service_account:
        return credentials
    *delegates, account = cloud.impersonate_service_account.split(",")
    return impersonated_credentials.Credentials(
        credentials, account, cloud.gcp_oauth_scopes, delegates
    )


def _retry(seconds: float, *other_errors: type[Exception]) -> Retry:
    return Retry(
        if_exception_type(*_TRANSIENT_ERRORS, *other_errors),
        initial=FIRST_WAIT_SECONDS,
        timeout=seconds,
        on_error=lambda error: console.note(f"Asking Dataflow again after: {first_line(error)}"),
    )


class DataflowService:
    """The jobs of one project and region. A call that fails raises one of `SERVICE_ERRORS`."""

    def __init__(self, cloud: GoogleCloudOptions, credentials: Credentials):
        endpoint = {"api_endpoint": cloud.dataflow_endpoint}
        self._jobs = dataflow.JobsV1Beta3Client(
            credentials=credentials, transport="rest", client_options=endpoint
        )
        self._messages = dataflow.MessagesV1Beta3Client(
            credentials=credentials, transport="rest", client_options=endpoint
        )
        self._where = {"project_id": cloud.project, "location": cloud.region}
        self._seen: set[tuple[str, str]] = set()

    def find_active(self, name: str) -> dataflow.Job | None:
        """Return the job of this name that has not ended, if there is one."""
        request = self._where | {"filter": dataflow.ListJobsRequest.Filter.ACTIVE}
        jobs = self._jobs.list_jobs(
            request, retry=_retry(_REQUEST_SECONDS), timeout=_REQUEST_SECONDS
        )
        return next((job for job in jobs if job.name == name), None)

    def state(self, job_id: str) -> dataflow.JobState:
        # For a moment after its creation, a job may not be found.
        retry = _retry(_POLL_PATIENCE_SECONDS, exceptions.NotFound)
        request = self._where | {"job_id": job_id}
        return self._jobs.get_job(request, retry=retry, timeout=_REQUEST_SECONDS).current_state

    def new_warnings(self, job_id: str) -> list[dataflow.JobMessage]:
        """Return the job's warnings and errors whose text has not been returned before."""
        request = self._where | {
            "job_id": job_id,
            "minimum_importance": dataflow.JobMessageImportance.JOB_MESSAGE_WARNING,
        }
        messages = []
        try:
            for message in self._messages.list_job_messages(
                request, retry=_retry(_REQUEST_SECONDS), timeout=_REQUEST_SECONDS
            ):
                if (job_id, message.message_text) not in self._seen:
                    self._seen.add((job_id, message.message_text))
                    messages.append(message)
        except SERVICE_ERRORS:  # The job can be followed without them.
            _log.info("Could not list the messages of the Dataflow job.", exc_info=True)
        return messages

    def cancel(self, job_id: str) -> None:
        job = {"requested_state": dataflow.JobState.JOB_STATE_CANCELLED}
        request = self._where | {"job_id": job_id, "job": job}
        self._jobs.update_job(request, retry=_retry(_REQUEST_SECONDS), timeout=_REQUEST_SECONDS)
