"""The two ways a command fails, and the wording that their messages share."""

import difflib
from collections.abc import Iterable, Iterator


class UsageError(ValueError):
    """A mistake that the user can fix. The message names the cause and the remedy. Exit code 2."""


class RunError(RuntimeError):
    """Work that started on good input and failed. Exit code 1."""


class StoppedError(RunError):
    """Work that was saved and ended early, because a signal asked for that."""


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """Return a sentence, after a space, that suggests the nearest known name, if one is near."""
    spellings = {each.lower(): each for each in known}
    close = difflib.get_close_matches(str(name).lower(), spellings, n=1)
    return f" Did you mean {spellings[close[0]]!r}?" if close else ""


def unknown(what: str, name: object, known: Iterable[str]) -> UsageError:
    """Return the error for a name that is not on a list, with the nearest one that is."""
    names = list(known)
    hint = did_you_mean(name, names)
    return UsageError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(names)}.")


def first_line(error: BaseException) -> str:
    """Shorten a library's error to a line that can be quoted in a message of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, and then each one that led to it."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def missing_extra(feature: str, library: str, extra: str) -> UsageError:
    """Return the error for a feature whose optional library is not installed."""
    return UsageError(
        f"{feature} needs {library}. In a clone of the project, run "
        f"pip install --constraint requirements.lock '.[{extra}]'."
    )
