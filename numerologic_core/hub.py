"""One clear message for each way that loading from the Hugging Face Hub or a folder goes wrong."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from numerologic_core.errors import UsageError, causes, first_line

# The query of a URL on the Hub's CDN is a signature, with which anyone can download a gated file.
_URL_QUERY = re.compile(r"(https?://[^\s?]+)\?\S+")
_OFFLINE = {"TransportError", "ConnectionError", "OfflineModeIsEnabled", "LocalEntryNotFoundError"}


def http_status(error: BaseException) -> int | None:
    """Return the status of the HTTP response that `error` reports, if it reports one."""
    return getattr(getattr(error, "response", None), "status_code", None)


def hide_signatures(text: str) -> str:
    """Return `text` with the query of every URL cut off."""
    return _URL_QUERY.sub(r"\1?...", text)


def hide_signatures_in_error(error: BaseException) -> None:
    """Cut the signatures out of the messages of `error` and its causes, in place."""
    for cause in causes(error):
        cause.args = tuple(
            hide_signatures(argument) if isinstance(argument, str) else argument
            for argument in cause.args
        )


def hide_signatures_in_log(record: logging.LogRecord) -> bool:
    """Cut the signatures out of a log record, and keep it. This is a `logging` filter."""
    record.msg, record.args = hide_signatures(record.getMessage()), None
    return True


def explain(error: Exception, what: str, name: str) -> UsageError:
    """Return an error that says why the `what` (model, tokenizer, data set) did not load."""
    if os.path.exists(name):
        return UsageError(f"{name} does not hold a usable {what}: {first_line(error)}")
    chain = list(causes(error))
    kinds = {kind.__name__ for cause in chain for kind in type(cause).__mro__}
    statuses = set(map(http_status, chain))
    if 402 in statuses or "EgressLimitError" in kinds:
        return UsageError(
            f"The Hub refuses to send the {what} {name}, because your account's download allowance "
            "is spent (HTTP 402). Raise the allowance or wait until it renews, then repeat the "
            "command; or give the path of a local copy."
        )
    if "GatedRepoError" in kinds:
        return UsageError(
            f"The {what} {name} is gated. Accept its terms on its Hub page, then run "
            "`hf auth login` or set HF_TOKEN."
        )
    if "RevisionNotFoundError" in kinds:
        return UsageError(f"The {what} {name} has no such revision on the Hub.")
    if "HFValidationError" in kinds or name.startswith(("/", ".", "~")):
        return UsageError(f"There is no {what} folder at {name}. Check the path.")
    if "RepositoryNotFoundError" in kinds or statuses & {401, 403, 404}:
        return UsageError(
            f"The {what} {name} is not a local path, and the Hub does not have it or refuses it. "
            "Check the spelling; for a private or gated one, run `hf auth login` or set HF_TOKEN."
        )
    if kinds & _OFFLINE:
        return UsageError(
            f"Cannot reach the Hugging Face Hub to fetch the {what} {name}. "
            "Check the network and HF_HUB_OFFLINE, or give the path of a local copy."
        )
    return UsageError(f"Cannot load the {what} {name}: {first_line(error)}")


@contextmanager
def loading(what: str, name: str) -> Iterator[None]:
    """Turn whatever a loader raises inside the block into a `UsageError`."""
    try:
        yield
    except (UsageError, MemoryError):
        raise
    except Exception as error:  # The loaders raise a dozen unrelated types, bare Exception too.
        if type(error).__name__ == "OutOfMemoryError":  # torch's, which a worker cannot import.
            raise
        hide_signatures_in_error(error)
        raise explain(error, what, name) from error
