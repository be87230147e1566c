"""Data sets on the Hugging Face Hub: one listing at a pinned revision, and ranged reads."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

import httpx2
from huggingface_hub import HfApi, get_session, hf_hub_url
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from numerologic import hub
from numerologic.errors import RunError

T = TypeVar("T")
FIRST_WAIT, LONGEST_WAIT = 1.0, 60.0
# A user waits for the listing and should hear soon that the network is down. A read, with nobody
# watching, must outlast the Hub's five-minute rate-limit window.
_LISTING_TRIES, _READ_TRIES = 4, 12


def _patiently(call: Callable[[], T], tries: int) -> T:
    """Repeat a request after a 429, a server error or a dropped connection."""
    attempt = 0
    while True:
        try:
            return call()
        except httpx2.HTTPError as error:
            response = getattr(error, "response", None)
            limited = response is not None and response.status_code == 429
            passing = response is None or limited or response.status_code >= 500
            attempt += 1
            if not passing or attempt >= (_READ_TRIES if limited else tries):
                raise
            wait = min(FIRST_WAIT * 2 ** (attempt - 1), LONGEST_WAIT) * random.uniform(0.75, 1.25)
            asked = "" if response is None else response.headers.get("Retry-After", "")
            time.sleep(max(wait, min(int(asked), 600) if asked.isdigit() else 0))


def list_repository(
    repository: str, revision: str | None
) -> tuple[str, str | None, list[tuple[str, int, str]]]:
    """The commit that `revision` names, the licence, and each file's path, size and checksum."""
    api = HfApi()
    with hub.loading("data set", repository):
        info = _patiently(
            lambda: api.dataset_info(repository, revision=revision or "main", timeout=30),
            _LISTING_TRIES,
        )
        entries = _patiently(
            lambda: list(
                api.list_repo_tree(
                    repository, recursive=True, revision=info.sha, repo_type="dataset"
                )
            ),
            _LISTING_TRIES,
        )
    files = [
        (entry.path, entry.size, entry.lfs.sha256 if entry.lfs else entry.blob_id)
        for entry in entries
        if isinstance(entry, RepoFile)
    ]
    licence = info.card_data.license if info.card_data else None
    return str(info.sha), ", ".join(licence) if isinstance(licence, list) else licence, files


def range_reader(repository: str, revision: str, path: str, size: int) -> Callable[..., bytes]:
    """A function from `start` and `end` to those bytes of a file.

    `HfFileSystem` would list the file's whole folder first, in every worker, and would return
    wrong bytes from a server that ignores `Range`.
    """
    url = hf_hub_url(repository, path, repo_type="dataset", revision=revision)

    def once(start: int, end: int) -> bytes:
        headers = build_hf_headers()
        headers |= {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        with get_session().stream("GET", url, headers=headers, timeout=60) as response:
            hf_raise_for_status(response)
            if response.status_code != 206 and end - start != size:
                raise RunError(f"The server of {url} ignores Range requests. Check HF_ENDPOINT.")
            content = response.read()
        if len(content) != end - start:
            raise httpx2.ReadError(f"got {len(content)} of {end - start} bytes")
        return content

    def fetch(start: int, end: int) -> bytes:
        try:
            return _patiently(lambda: once(start, end), _READ_TRIES)
        except httpx2.HTTPError as error:
            if getattr(getattr(error, "response", None), "status_code", None) in (401, 403):
                raise hub.explain(error, "data set", repository) from error
            raise

    return fetch
