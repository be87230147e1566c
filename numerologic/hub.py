"""One clear message for each way that loading from the Hugging Face Hub or a folder goes wrong."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from numerologic.errors import UsageError, first_line


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def explain(error: Exception, what: str, name: str) -> UsageError:
    """Why the `what` (model, tokenizer, data set) called `name` did not load."""
    if os.path.exists(name):
        return UsageError(f"{name} does not hold a usable {what}: {first_line(error)}")
    causes = list(_chain(error))
    kinds = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    statuses = {getattr(getattr(cause, "response", None), "status_code", None) for cause in causes}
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
    if kinds & {
        "TransportError",
        "ConnectionError",
        "OfflineModeIsEnabled",
        "LocalEntryNotFoundError",
    }:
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
        raise explain(error, what, name) from error
