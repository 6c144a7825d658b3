"""Progress and notes, on standard error."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track as rich_track

T = TypeVar("T")

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True, emoji=False)


def track(items: Iterable[T], description: str, total: float | None = None) -> Iterable[T]:
    return rich_track(items, description, total, console=console, transient=True, disable=not console.is_terminal)
