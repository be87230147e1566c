"""Data sets on the Hugging Face Hub: one listing at a pinned revision, and ranged reads."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TypeVar

import httpx2
import tenacity
from huggingface_hub import DatasetCardData, HfApi, get_session, hf_hub_url
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, parse_ratelimit_headers

from numerologic_core import console, hub
from numerologic_core.errors import RunError

T = TypeVar("T")
FIRST_WAIT, LONGEST_WAIT = 1.0, 60.0
_TIMEOUT, _MOST_REDIRECTS = 60, 5
# A user waits for the listing and should hear soon that the network is down. A read has nobody
# watching, so it goes on trying for about six minutes.
_LISTING_TRIES, _READ_TRIES = 4, 12

# These log the URL of every request, or the headers of every reply.
for _name in ("httpx2", "httpcore2.http11", "httpcore2.http2", get_session.__module__):
    logging.getLogger(_name).addFilter(hub.hide_signatures_in_log)


class _SignedUrlRefused(httpx2.HTTPError):
    """The CDN refused a signed URL, which has probably expired."""


def _is_transient(error: BaseException) -> bool:
    if not isinstance(error, httpx2.HTTPError):
        return False
    status = hub.http_status(error)
    return status is None or status in (408, 429) or status >= 500


def _requested_wait(error: httpx2.HTTPError) -> int | None:
    """Return the seconds that a 429 asks us to wait, or None for any other failure."""
    response = getattr(error, "response", None)
    if response is None or response.status_code != 429:
        return None
    limit = parse_ratelimit_headers(response.headers)
    if limit and limit.remaining == 0:
        return limit.reset_in_seconds
    retry_after = response.headers.get("Retry-After", "")
    return int(retry_after) if retry_after.isdecimal() else None


class _RateLimit:
    """Waits until the Hub's rate limit ends, and says so once for all threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._announced_until = 0.0

    def wait(self, seconds: int) -> None:
        with self._lock:
            if time.monotonic() >= self._announced_until:
                self._announced_until = time.monotonic() + max(seconds, FIRST_WAIT)
                console.note(
                    f"The Hub's rate limit is reached, so the build waits {seconds} s. "
                    "The limit is higher with a token (`hf auth login` or HF_TOKEN)."
                )
        # The header is in whole seconds, and the readers should not all return at once.
        time.sleep(seconds + random.uniform(0.5, 1.5) * FIRST_WAIT)


_RATE_LIMIT = _RateLimit()


def _with_retries(request: Callable[[], T], tries: int) -> T:
    """Repeat a request after a transient failure. Waiting for the rate limit spends no try."""

    def attempt() -> T:
        while True:
            try:
                return request()
            except httpx2.HTTPError as error:
                seconds = _requested_wait(error)
                if seconds is None:
                    raise
            _RATE_LIMIT.wait(seconds)

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient),
        stop=tenacity.stop_after_attempt(tries),
        wait=tenacity.wait_exponential(FIRST_WAIT, LONGEST_WAIT)
        + tenacity.wait_random(0, FIRST_WAIT),
        reraise=True,
    )
    return retrying(attempt)


@dataclass(frozen=True)
class Repository:
    """A data set repository at one commit."""

    commit: str
    card: DatasetCardData
    files: dict[str, RepoFile]  # By path.

    @property
    def licence(self) -> str | None:
        licence = self.card.license
        return ", ".join(licence) if isinstance(licence, list) else licence


def list_repository(name: str, revision: str | None) -> Repository:
    """Fetch the card and the list of files at the commit that `revision` names."""
    shared_file.cache_clear()  # A new build begins, and the signed URLs may be old.
    api = HfApi()
    with hub.loading("data set", name):
        fetch_info = partial(api.dataset_info, name, revision=revision or "main", timeout=_TIMEOUT)
        info = _with_retries(fetch_info, _LISTING_TRIES)
        tree = f"{api.endpoint}/api/datasets/{name}/tree/{info.sha}?recursive=true"
        files = {file.path: file for file in _list_tree(tree)}
    return Repository(str(info.sha), info.card_data or DatasetCardData(), files)


def _list_tree(url: str | None) -> Iterator[RepoFile]:
    """Yield the files of each page. `HfApi.list_repo_tree` would wait out a 429 in silence."""

    def get(page: str) -> httpx2.Response:
        response = get_session().get(page, headers=build_hf_headers(), timeout=_TIMEOUT)
        hf_raise_for_status(response)
        return response

    while url:
        response = _with_retries(partial(get, url), _LISTING_TRIES)
        yield from (RepoFile(**entry) for entry in response.json() if entry["type"] == "file")
        url = response.links.get("next", {}).get("url")


class HubFile:
    """One file of a repository, read by range.

    The Hub limits the requests to its own address, and answers them with a signed URL on its CDN.
    So the Hub is asked once, and every range comes from the CDN until that URL expires.
    `HfFileSystem` would ask the Hub for every range, would list the file's whole folder first, and
    would return wrong bytes from a server that ignores `Range`.
    """

    def __init__(self, repository: str, revision: str, path: str, size: int):
        self._repository, self._size = repository, size
        self._url = httpx2.URL(hf_hub_url(repository, path, repo_type="dataset", revision=revision))
        self._location: httpx2.URL | None = None

    def fetch(self, start: int, end: int) -> bytes:
        """Return the bytes from `start` up to `end`."""
        try:
            return _with_retries(partial(self._fetch_once, start, end), _READ_TRIES)
        except Exception as error:
            hub.hide_signatures_in_error(error)
            if hub.http_status(error) in (401, 402, 403):
                raise hub.explain(error, "data set", self._repository) from error
            raise

    def _locate(self) -> httpx2.URL:
        """Ask the Hub where the file's bytes are.

        `get_hf_file_metadata` asks for a Xet file's description instead, and gets no CDN URL.
        """
        url = self._url
        for _ in range(_MOST_REDIRECTS):  # A renamed repository redirects within the Hub.
            response = get_session().head(
                url, headers=build_hf_headers(), follow_redirects=False, timeout=_TIMEOUT
            )
            hf_raise_for_status(response)
            if response.next_request is None:
                return url
            url = response.next_request.url
            if url.origin != self._url.origin:
                return url
        raise RunError(f"The server of {self._url} redirects without end. Check HF_ENDPOINT.")

    def _fetch_once(self, start: int, end: int) -> bytes:
        if self._location is None:
            self._location = self._locate()
        location = self._location
        on_hub = location.origin == self._url.origin  # Small files are served by the Hub itself.
        headers = build_hf_headers(token=None if on_hub else False)
        headers |= {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        with get_session().stream("GET", location, headers=headers, timeout=_TIMEOUT) as response:
            if on_hub:
                hf_raise_for_status(response)
            elif response.is_client_error and response.status_code not in (402, 408, 429):
                self._location = None
                raise _SignedUrlRefused(
                    f"the Hub's download server {location.host} answered {response.status_code}. "
                    "Check that no proxy or firewall blocks it."
                )
            else:
                response.raise_for_status()  # The Hub's own would quote the body, and a signature.
            if response.status_code != 206 and end - start != self._size:
                raise RunError(
                    f"The server of {self._url} ignores Range requests. Check HF_ENDPOINT."
                )
            content = response.read()
        if len(content) != end - start:
            raise httpx2.ReadError(f"got {len(content)} of {end - start} bytes")
        return content


@lru_cache(maxsize=1024)
def shared_file(repository: str, revision: str, path: str, size: int) -> HubFile:
    """Return this process's `HubFile`, so that opening a file again does not ask the Hub again."""
    return HubFile(repository, revision, path, size)
