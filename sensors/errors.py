"""The one exception for input that the user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """Its message names the file, what was found, what was expected and the fix."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The sentence that follows "unknown ...": the nearest choice, or else all of them."""
    names = list(choices)
    nearest = get_close_matches(word.lower(), names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Expected one of: {', '.join(names)}."
