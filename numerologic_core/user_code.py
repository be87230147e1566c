"""Taking a user's own class, from `file.py:Class` or as an instance, with clear refusals."""

import re
import runpy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from numerologic_core.errors import UsageError, did_you_mean, first_line


def is_location(text: str) -> bool:
    """Say whether a text is meant as `file.py:Class`, and not as a name."""
    return ":" in text or text.endswith(".py")


def split_location(location: str, kind: str, example: str) -> tuple[str, str]:
    """Return the file and the class of `file.py:Class`. `kind` is a noun such as `format`."""
    file, _, class_name = location.rpartition(":")
    if not file or not class_name.isidentifier():
        raise UsageError(
            f"Cannot read the {kind} {location}. Write the path of a Python file, a colon and the "
            f"name of a class in it, as in {example}."
        )
    return file, class_name


def instance_from_file(location: str, kind: str, example: str) -> object:
    """Run the file of `file.py:Class`, and return an instance of the class.

    Only a user's own words may come here, and never a name that is stored in a folder.
    """
    file, class_name = split_location(location, kind, example)
    if not (path := Path(file).expanduser()).is_file():
        raise UsageError(f"There is no file {file}, for the {kind} {location}. Check the path.")
    with trying(kind, location):
        names = runpy.run_path(str(path))
        classes = {name: value for name, value in names.items() if isinstance(value, type)}
        if class_name not in classes:
            hint = did_you_mean(class_name, classes)
            raise UsageError(f"{file} has no class {class_name}.{hint}")
        return classes[class_name]()


def refuse_class(instance: object, kind: str) -> None:
    """Refuse a class that was given in place of its instance."""
    if isinstance(instance, type):
        raise UsageError(
            f"Give an instance of the {kind}, {instance.__name__}(), and not its class."
        )


def name_of(instance: object) -> str:
    """Return an instance's `name`. Without one, `ScientificNotation` is `scientific-notation`."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", type(instance).__name__.strip("_"))
    return getattr(instance, "name", words.lower())


def unusable(kind: str, origin: str, problem: str) -> UsageError:
    """Return the error for a user's class that has some problem."""
    return UsageError(f"The {kind} {origin} cannot be used: {problem}.")


@contextmanager
def trying(kind: str, origin: str) -> Iterator[None]:
    """Turn whatever a user's code raises inside the block into a refusal that names it."""
    try:
        yield
    except UsageError:
        raise
    except (Exception, SystemExit) as error:  # Anything can go wrong in a user's code.
        cause = f"{type(error).__name__}: {first_line(error).rstrip('.')}"
        raise unusable(kind, origin, f"it raised {cause}") from error
