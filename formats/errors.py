"""The error for anything that a user wrote wrongly."""

from collections.abc import Iterable
from difflib import get_close_matches

Location = tuple[str | int, ...]


class InputError(ValueError):
    """Bad input. The message names the place, where there is one, and the cause."""


class FieldError(InputError):
    """Bad input at a location within a document, raised by code that does not know the file."""

    def __init__(self, location: Location, cause: str) -> None:
        super().__init__(location, cause)
        self.location = location
        self.cause = cause

    def __str__(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.location)
        place = "".join(steps).removeprefix(".")
        return f"{place}: {self.cause}" if place else self.cause

    def within(self, *outer: str | int) -> "FieldError":
        return FieldError((*outer, *self.location), self.cause)


def suggest(word: str, known: Iterable[str]) -> str:
    """A hint to append to an error about `word`; empty where nothing known is close."""
    by_lower_case = {name.lower(): name for name in known}
    close = get_close_matches(word.lower(), by_lower_case, n=1)
    return f"; did you mean {by_lower_case[close[0]]!r}?" if close else ""
