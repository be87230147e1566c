"""Checking Dataflow's worker image in its registry: that it exists, and matches the launcher."""

import re
import sys
from typing import Any

import apache_beam
import requests
from google.auth.credentials import Credentials
from google.auth.exceptions import GoogleAuthError
from google.auth.transport.requests import AuthorizedSession

from numerologic_core import console
from numerologic_core.errors import UsageError, first_line

IMAGE = re.compile(
    r"(?:(?P<host>[\w-]+(?:\.[\w-]+)+(?::\d+)?)/)?(?P<name>[a-z0-9][a-z0-9._/-]*)"
    r"(?::(?P<tag>\w[\w.-]*))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?"
)
# docker/worker.Dockerfile sets these labels.
PYTHON_LABEL, BEAM_LABEL = "numerologic.python", "numerologic.beam"
_GOOGLE_REGISTRY = re.compile(r"(.+\.)?(pkg\.dev|gcr\.io)")
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.v2+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json"
)


def check_image(image: str, credentials: Credentials) -> None:
    """Refuse an image that is missing, or that was built for another Python or Beam.

    Dataflow would start its machines first, and can take an hour to give up on either.
    """
    python, beam = "{}.{}".format(*sys.version_info), apache_beam.__version__
    try:
        labels = _read_labels(image, credentials)
        image_python, image_beam = labels[PYTHON_LABEL], labels[BEAM_LABEL]
    except (requests.RequestException, GoogleAuthError, LookupError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        console.note(
            f"Could not check the image {image}: {reason}. It must have Python {python} and "
            f"Beam {beam}, as this launcher has."
        )
        return
    if image_python != python:
        raise UsageError(
            f"The image {image} was built for Python {image_python}, but this is Python {python}. "
            f"Launch with Python {image_python}, or rebuild it with --build-arg PYTHON={python}."
        )
    if image_beam != beam:
        raise UsageError(
            f"The image {image} was built for Beam {image_beam}, but this is Beam {beam}. From "
            "one clone of the project, run pip install --constraint requirements.lock '.[gcp]' "
            "and rebuild the image."
        )


def _read_labels(image: str, credentials: Credentials) -> dict[str, str]:
    match = IMAGE.fullmatch(image)
    if not match or not match["host"]:
        raise LookupError("its name has no registry")
    # Google's credentials go to Google's registries alone.
    is_google = _GOOGLE_REGISTRY.fullmatch(match["host"])
    session = AuthorizedSession(credentials) if is_google else requests.Session()

    def get(path: str) -> Any:
        url = f"https://{match['host']}/v2/{match['name']}/{path}"
        response = session.get(url, headers={"Accept": _MANIFEST_TYPES}, timeout=30)
        if response.status_code == 404:
            raise UsageError(
                f"There is no image {image}. Build and push docker/worker.Dockerfile first."
            )
        if not response.ok:
            raise LookupError(f"its registry answered {response.status_code}")
        return response.json()

    with session:
        manifest = get(f"manifests/{match['digest'] or match['tag'] or 'latest'}")
        if "manifests" in manifest:  # An index: an image for each platform, and attestations.
            images = [
                entry for entry in manifest["manifests"] if entry["platform"]["os"] == "linux"
            ]
            manifest = get(f"manifests/{images[0]['digest']}")
        return get(f"blobs/{manifest['config']['digest']}")["config"].get("Labels") or {}
