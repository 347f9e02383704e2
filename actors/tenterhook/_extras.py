"""Optional dependencies, and what to say when one is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from tenterhook_protocol._errors import TenterhookError


class MissingExtra(TenterhookError, ImportError):
    """A feature needs packages that are not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports that `extra` provides, so that a missing one gives the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{error.name} is not installed; in a clone of Tenterhook, run: pip install '.[{extra}]'",
            name=error.name,
        ) from error
