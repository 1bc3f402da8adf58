"""Telling the user what is going on, on standard error."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Item = TypeVar("Item")
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    console.print(message)


def progress(items: Iterable[Item], description: str) -> Iterable[Item]:
    """Iterate with a progress bar, if there is a terminal to show it on."""
    return track(
        items, description, console=console, transient=True, disable=not console.is_terminal
    )
