"""What is refused before a Dataflow job is submitted, since its workers would fail on it."""

import re

from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions
from huggingface_hub import HfApi
from huggingface_hub.errors import RepositoryNotFoundError

from numerologic_core import console, hub
from numerologic_core.artifacts.storage import Folder, is_url
from numerologic_core.errors import UsageError
from numerologic_core.options import option
from pipeline.job.beam import beam_option
from pipeline.job.dataflow.worker_image import IMAGE
from pipeline.sources.files.listing import repository_of

_REQUIRED = {
    "project": (re.compile(r"[a-z][a-z0-9.:-]*[a-z0-9]|[a-z]"), "my-project"),
    "region": (re.compile(r"[a-z]+-[a-z]+\d+"), "us-central1"),
    "sdk_container_image": (IMAGE, "us-central1-docker.pkg.dev/my-project/images/worker:1"),
}


def check_options(options: PipelineOptions) -> None:
    """Refuse a project, a region or an image whose name is missing or malformed."""
    given = options.get_all_options()
    for name, (pattern, example) in _REQUIRED.items():
        if not pattern.fullmatch(given[name] or ""):
            problem = f"cannot use --{name}={given[name]}" if given[name] else f"needs --{name}"
            remedy = beam_option(f"--{name}={example}")
            raise UsageError(f"Dataflow {problem}. Write for example {remedy}.")


def check_locations(cloud: GoogleCloudOptions, out: Folder) -> None:
    """Refuse an output or a temporary folder that is not in a GCS bucket within reach."""
    locations = {
        option("out"): out.location,
        "--temp_location": cloud.temp_location,
        "--staging_location": cloud.staging_location or cloud.temp_location,
    }
    for name, location in locations.items():
        if not location.startswith("gs://"):
            raise UsageError(
                f"Dataflow's workers cannot write to {location}. Give {name} a gs:// URL."
            )
    for location in set(locations.values()):
        Folder.at(location).check_reachable()


def check_source(source: str) -> None:
    """Refuse a source that needs this machine's disk or its Hub token, which workers lack."""
    if not is_url(source):
        raise UsageError(f"Dataflow's workers cannot read {source}. Copy it to a bucket.")
    if source.startswith("s3://"):
        console.note(
            f"Dataflow's workers do not get your AWS credentials. Unless the image has its own, "
            f"they cannot read {source}."
        )
    if repository := repository_of(source):
        with hub.loading("data set", repository):
            try:
                HfApi().auth_check(repository, repo_type="dataset", token=False)
            except RepositoryNotFoundError as error:  # Also the type of a gated one's refusal.
                raise UsageError(
                    f"Dataflow's workers cannot read {source}: it is gated or private, and they "
                    "have no Hub token. Copy it to a gs:// bucket, or use another runner."
                ) from error
