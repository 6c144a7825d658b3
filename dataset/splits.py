"""A dataset's own division into train, val and test."""

from collections.abc import Collection, Sequence
from pathlib import Path

from ..core.errors import InputError
from . import names


def chosen_splits(root: Path, asked: Sequence[str], present: Collection[str | None]) -> list[str]:
    """The splits that the user asked for, by their usual names."""
    known = [split for split in names.SPLITS if split in present]
    for name in asked:
        if names.split_named(name) not in known:
            raise InputError(f"{root} has no split called {name}: it has {', '.join(known) or 'no splits'}")
    return [split for split in known if split in map(names.split_named, asked)]
